"""Compares our int8 files with the stock converters'. Needs `KERASDA_DATA` and the `test` extra.

`accuracy` makes and scores the files, and `latency` then times them, which needs an idle machine.
"""

import argparse
import shutil
import subprocess
import sys
import time
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

import kerasda
from benchmarks.peers import stock_converters
from benchmarks.records import Records, write_table
from benchmarks.tasks import domains_of
from kerasda.recipe.features import cache_folder
from kerasda_apps.evaluation import evaluate
from kerasda_export import export
from kerasda_export.description import inference_graph
from kerasda_runtime import Classifier

PRETRAINED = {
    "mobilenet_v2": 224,
    "mobilenet_v3_small": 160,
    "mobilenet_v3_large": 160,
    "resnet18": 160,
}
# A head on a frozen trunk is often unsure, which makes it a hard case for int8.
MODELS = [
    *((name, "office31", task) for task in ("A→W", "D→A") for name in PRETRAINED),
    *((name, "digits", task) for name in ("digits_cnn", "conv_m") for task in ("M→U", "U→M")),
]
SUFFIXES = {"TFLite": "tflite", "ONNX": "onnx"}
KINDS = {"float": "model.float", "stock": "stock.int8", "ours": "model.int8"}
MOST_IMAGES = 1000
PHOTOS = 2000
PLAIN_LOOP = """
import pathlib, sys, numpy, onnxruntime
from PIL import Image
session = onnxruntime.InferenceSession(sys.argv[1])
size = session.get_inputs()[0].shape[1:3]
for path in sorted(pathlib.Path(sys.argv[2]).iterdir()):
    image = Image.open(path).convert("RGB").resize(size, Image.Resampling.BILINEAR)
    print(path, session.run(None, {"pixels": numpy.asarray(image)[None]})[0].argmax())
"""


def folder_of(name: str, task: str) -> Path:
    return cache_folder() / "benchmark" / f"{name} {task}"


def score(name: str, benchmark: str, task: str) -> dict[str, Any]:
    source, target, scored = domains_of(benchmark, task)
    if name in PRETRAINED:
        source, scored = source.sample(MOST_IMAGES), scored.sample(MOST_IMAGES)
    options: dict[str, Any] = {"method": "source_only", "backbone": name}
    if name in PRETRAINED:
        options["image_size"] = PRETRAINED[name]
    if name == "conv_m":
        options |= {"method": "dann", "steps": 300, "batch_size": 16}
    model = kerasda.adapt(source, target, verbose=0, **options)
    shutil.rmtree(folder := folder_of(name, task), ignore_errors=True)
    report = export(model, folder, target)
    graph = inference_graph(model)
    stock_converters.write_int8(graph, target.sample(128).pixels(graph.size), folder)
    files = [
        "model.float.tflite",
        *(f"{x}.int8.{y}" for x in ("stock", "model") for y in SUFFIXES.values()),
    ]
    accuracy = {each: evaluate(Classifier(folder / each), scored)["accuracy"] for each in files}
    repairs = [step["repair"] for step in report["repairs"]["model.int8.tflite"] if step["kept"]]
    return {"accuracy": {key: round(100 * x, 2) for key, x in accuracy.items()}, "repairs": repairs}


def time_files(folder: Path) -> dict[str, Any]:
    """Times the files in turn, five times over."""
    paths = [folder / f"{stem}.{suffix}" for suffix in SUFFIXES.values() for stem in KINDS.values()]
    classifiers = [Classifier(path, threads=1) for path in paths]
    times = np.median([[each.latency_ms(0.1) for each in classifiers] for _ in range(5)], axis=0)
    return {
        path.name: {"ms": round(ms, 3), "MB": path.stat().st_size / 1e6}
        for path, ms in zip(paths, times, strict=True)
    }


def time_folder(task: str) -> dict[str, list[float]]:
    """Times whole commands on copies of a domain's photos, in seconds."""
    bundle, photos = folder_of("mobilenet_v2", "A→W"), folder_of("photos", task)
    photos.mkdir(exist_ok=True)
    for index, path in zip(range(PHOTOS), cycle(domains_of("office31", task)[1].input_names)):
        shutil.copyfile(path, photos / f"{index}.jpg")
    times: dict[str, list[float]] = {"plain loop": [], "predict.py": []}
    for _ in range(3):
        for name, script in zip(
            times, (["-c", PLAIN_LOOP], [str(bundle / "predict.py")]), strict=True
        ):
            start = time.perf_counter()
            subprocess.check_output([sys.executable, *script, bundle / "model.int8.onnx", photos])
            times[name].append(round(time.perf_counter() - start, 2))
    shutil.rmtree(photos)
    return times


def write_tables(records: Records) -> None:
    pairs = [(kind, each) for each in SUFFIXES for kind in KINDS]
    rows = []
    for row in records.find(measured="accuracy"):
        exact = row["accuracy"]["model.float.tflite"]
        changes = [
            row["accuracy"][f"{KINDS[kind]}.{SUFFIXES[each]}"] - exact
            for kind, each in pairs
            if kind != "float"
        ]
        rows.append((row["model"], row["task"], exact, changes, row["repairs"][-1]))
    cells = [
        [name, task, f"{exact:.1f}", *(f"{x:+.1f}" for x in changes), last]
        for name, task, exact, changes, last in sorted(rows)
    ]
    cells.append(
        ["**mean**", "", "", *(f"{x:+.1f}" for x in np.mean([row[3] for row in rows], 0)), ""]
    )
    columns = [f"{each}, {kind}" for kind, each in pairs if kind != "float"]
    write_table("int8 accuracy", ["model", "task", "float", *columns, "last repair"], cells)

    cells = []
    for row in records.find(measured="latency"):
        files = {
            (kind, each): row["files"][f"{KINDS[kind]}.{SUFFIXES[each]}"] for kind, each in pairs
        }
        share = max(files["ours", each]["MB"] / files["float", each]["MB"] for each in SUFFIXES)
        size = max(files["ours", each]["MB"] for each in SUFFIXES)
        cells.append(
            [
                row["model"],
                *(f"{x['ms']:.2f}" for x in files.values()),
                f"{size:.2f}",
                f"{share:.0%}",
            ]
        )
    write_table(
        "int8 latency", ["model", *(f"{y}, {x}" for x, y in pairs), "MB", "of float"], cells
    )

    cells = []
    for row in records.find(measured="folder"):
        plain, ours = (np.median(times) for times in row["seconds"].values())
        cells.append([row["photos"], f"{plain:.1f}", f"{ours:.1f}", f"**{plain / ours:.1f}**"])
    write_table("folder", ["photos", "plain loop, s", "predict.py, s", "times as fast"], cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measured", choices=["accuracy", "latency"])
    parser.add_argument("--models", nargs="*", help="default: all")
    arguments = parser.parse_args()
    records = Records("export")
    for name, benchmark, task in MODELS:
        key = {"measured": arguments.measured, "model": name}
        if name not in (arguments.models or [name]):
            continue
        if arguments.measured == "accuracy" and not records.find(**key, task=task):
            records.add(**key, task=task, **score(name, benchmark, task))
        elif arguments.measured == "latency" and not records.find(**key):
            records.add(**key, files=time_files(folder_of(name, task)))
    for photos, task in (("amazon", "D→A"), ("webcam", "A→W"), ("dslr", "A→D")):
        if arguments.measured == "latency" and not records.find(photos=photos):
            records.add(measured="folder", photos=photos, seconds=time_folder(task))
    write_tables(records)


if __name__ == "__main__":
    main()
