"""Segmenters on images that their run never saw, and their latency. Needs `KERASDA_DATA`.

Runs whatever `results/segmentation.jsonl` lacks, then writes the table in `docs/segmentation.md`.
"""

import argparse
import os
import shutil
import time
from itertools import product
from pathlib import Path
from typing import Any

import keras
import numpy as np

import kerasda
from benchmarks.peers import stock_converters
from benchmarks.records import COMMIT, Records, write_table
from benchmarks.tasks import split
from kerasda.data import Domain, load
from kerasda.recipe.features import cache_folder
from kerasda_apps.evaluation import evaluate
from kerasda_export import export
from kerasda_runtime import Classifier

TASKS = {
    "day→dusk": ("camvid/day", "camvid/dusk_train", "camvid/dusk_test"),
    "drive→chase": ("retina/drive", "retina/chase_train", "retina/chase_test"),
    "day→day": ("camvid/day",),
    "drive→drive": ("retina/drive",),
}
METHODS = ("recipe", "source_only", "advent", "fda", "dacs")


def domains_of(task: str) -> list[Domain]:
    """Returns the source, the target that is adapted to, and the images that are scored."""
    domains = [load(Path(os.environ["KERASDA_DATA"], name)) for name in TASKS[task]]
    if len(domains) == 1:
        scored, rest = split(domains[0], 0.2)
        return [rest, rest, scored]
    return domains


def run(task: str, method: str) -> dict[str, Any]:
    source, target, scored = domains_of(task)
    folder = cache_folder() / "benchmark" / f"{task} {method}"
    shutil.rmtree(folder, ignore_errors=True)
    start = time.process_time()
    model = kerasda.adapt(source, target, method=None if method == "recipe" else method, verbose=2)
    files = export(model, folder, target)["files"]
    results: dict[str, Any] = {"cpu minutes": round((time.process_time() - start) / 60, 1)}
    for name in ("model.int8.tflite", "model.int8.onnx", "model.float.tflite"):
        scores = evaluate(Classifier(folder / name, threads=1), scored)
        # Of two classes, the second is the one that matters.
        score = scores["mean_iou"] if len(scores["dice"]) > 2 else [*scores["dice"].values()][-1]
        results[name] = round(100 * score, 1)
    results |= {"size": model.built_shape[1:3], "verdict": model.account.verdict}
    return results | {"megabytes": round(files["model.int8.tflite"]["size_bytes"] / 1e6, 2)}


def deeplab(size: tuple[int, int], num_classes: int) -> keras.Model:
    """Builds the mobile DeepLabV3: MobileNetV2 at an output stride of 16, and a two-branch head."""
    trunk = keras.applications.MobileNetV2((*size, 3), include_top=False, weights=None)

    def dilated(layer: keras.Layer) -> keras.Layer:
        config = layer.get_config()
        if layer.name == "block_13_pad":
            return keras.layers.Identity(name=layer.name)
        if layer.name == "block_13_depthwise":
            config |= {"strides": 1, "padding": "same"}
        elif layer.name in (f"block_{number}_depthwise" for number in (14, 15, 16)):
            config["dilation_rate"] = 2
        return type(layer).from_config(config)

    trunk = keras.models.clone_model(trunk, clone_function=dilated)
    x = trunk.get_layer("block_16_project_BN").output
    pooled = keras.layers.GlobalAveragePooling2D(keepdims=True)(x)
    pooled = keras.layers.Resizing(*x.shape[1:3])(
        keras.layers.Conv2D(256, 1, activation="relu")(pooled)
    )
    x = keras.layers.Concatenate()([pooled, keras.layers.Conv2D(256, 1, activation="relu")(x)])
    x = keras.layers.Conv2D(num_classes, 1)(keras.layers.Conv2D(256, 1, activation="relu")(x))
    return keras.Model(trunk.input, keras.layers.Softmax()(keras.layers.Resizing(*size)(x)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--methods", nargs="*", default=METHODS)
    parser.add_argument("--latency", action="store_true", help="time the recipe's files instead")
    arguments = parser.parse_args()
    records = Records("segmentation")
    for task, method in product(arguments.tasks, arguments.methods):
        if arguments.latency and method == "recipe":
            path = cache_folder() / "benchmark" / f"{task} recipe" / "model.int8.tflite"
            ours = Classifier(path)
            times = stock_converters.beside(path, deeplab(ours.size, len(ours.class_names)))
            print(f"{task}: {times[0]:.1f} ms, and {times[1]:.1f} ms for DeepLabV3")
        elif not arguments.latency and not records.find(task=task, method=method):
            records.add(task=task, method=method, commit=COMMIT, results=run(task, method))
    keys = [
        "model.int8.tflite",
        "model.int8.onnx",
        "model.float.tflite",
        "megabytes",
        "cpu minutes",
    ]
    found = sorted(records.find(), key=lambda x: (x["task"], METHODS.index(x["method"])))
    rows = [
        [x["task"], x["method"], "{}x{}".format(*np.flip(x["results"]["size"]))]
        + [str(x["results"][key]) for key in keys]
        for x in found
    ]
    header = ["task", "method", "size", "int8 TFLite", "int8 ONNX", "float", "MB", "CPU minutes"]
    write_table("segmentation", header, rows)


if __name__ == "__main__":
    main()
