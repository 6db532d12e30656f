"""Seconds for each way of calling kerasda, on few and on many images. Needs an idle machine."""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from benchmarks.records import write_table
from kerasda.methods import DANN
from kerasda_export import export

SIZES = (200, 20_000)
BATCH_SIZE = 64
COMMANDS = (
    "--help",
    "predict bundle/model.int8.onnx images",
    "predict bundle/model.int8.tflite images",
    "predict bundle/model.keras images",
    "predict bundle/model.int8.tflite images.npz",
    "evaluate bundle/model.int8.tflite images",
    "export bundle/model.keras --calibration images --out again",
)


class Batched(keras.utils.PyDataset):
    def __init__(self, *arrays: np.ndarray) -> None:
        super().__init__()
        self.arrays = arrays

    def __len__(self) -> int:
        return -(-len(self.arrays[0]) // BATCH_SIZE)

    def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
        return tuple(x[BATCH_SIZE * index : BATCH_SIZE * (index + 1)] for x in self.arrays)


def every_kind(count: int) -> dict[str, Any]:
    """Noisy grey levels, a class each. Files go into the working directory."""
    labels = np.arange(count) % 10
    noise = np.random.default_rng(0).integers(0, 64, (count, 32, 32, 3))
    images = (noise + 20 * labels[:, None, None, None]).astype(np.uint8)
    paths = [Path("images", str(label), f"{at}.png") for at, label in enumerate(labels)]
    for path, image in zip(paths, images, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    Path("images.csv").write_text("".join(f"{path},{path.parent.name}\n" for path in paths))
    np.savez("images.npz", x=images, y=labels)
    return {
        "arrays": (images, labels),
        "tf.data": tf.data.Dataset.from_tensor_slices((images, labels)).batch(BATCH_SIZE),
        "a PyDataset": Batched(images, labels),
        "a .npz file": "images.npz",
        "a folder": "images",
        "a CSV list": "images.csv",
        "a zip archive": shutil.make_archive("images", "zip", "images"),
    }


def seconds(work: Callable[..., Any], *args: Any, **kwargs: Any) -> float:
    start = time.perf_counter()
    work(*args, **kwargs)
    return time.perf_counter() - start


def measure(count: int) -> dict[str, float]:
    times, kinds = {}, every_kind(count)
    for kind, data in kinds.items():
        model = DANN("digits_cnn", seed=0)
        model.compile()
        times[f"`fit` from {kind}"] = seconds(model.fit, data, target=data, epochs=1, verbose=0)
    model.fit(kinds["arrays"], target=kinds["arrays"], epochs=1, steps_per_epoch=100, verbose=0)
    times["`predict` on arrays"] = seconds(model.predict, kinds["arrays"][0], verbose=0)
    times["`evaluate` on arrays"] = seconds(model.evaluate, kinds["arrays"], verbose=0)
    times["`export`"] = seconds(export, model, "bundle", "images")
    run = partial(subprocess.run, stdout=subprocess.DEVNULL, check=True)
    program = Path(sys.executable).with_name("kerasda")
    return times | {f"`kerasda {x}`": seconds(run, [program, *x.split()]) for x in COMMANDS}


def main() -> None:
    columns = []
    for count in SIZES:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            columns.append(measure(count))
    rows = [[name, *(f"{times[name]:.1f}" for times in columns)] for name in columns[0]]
    write_table("interfaces", ["seconds", *(f"{count:,} images" for count in SIZES)], rows)


if __name__ == "__main__":
    main()
