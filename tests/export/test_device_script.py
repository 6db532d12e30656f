"""A bundle reads new frames as its calibration images were read."""

import os
import subprocess
import sys

import cv2
import keras
import numpy as np
import pytest
from PIL import Image

from kerasda.data import Domain
from kerasda_export import export
from kerasda_runtime import Classifier, Preprocessing
from tests.data.files import write, write_video

PREPROCESSING = Preprocessing(region=(16, 0, 16, 16), pixel_range=(29_000, 31_000))
NAMES = ["冷", "warm"]
OLD_PYTHON = os.environ.get("KERASDA_DEVICE_PYTHON")


def frame(left, right, dtype="uint16"):
    return np.repeat([[left, right]], 16, axis=1).repeat(16, axis=0).astype(dtype)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    """Its model calls an image warm if that is brighter than mid-grey."""
    layers = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2)]
    model = keras.Sequential([keras.Input((4, 8, 3)), *layers])
    model.set_weights([np.array([[-3, 3]] * 3), np.array([4.5, -4.5])])
    greys = np.arange(0, 256, 8, dtype=np.uint8)[:, None, None, None] * np.ones((4, 8, 3), np.uint8)
    calibration = Domain(greys, preprocessing=PREPROCESSING)
    path = tmp_path_factory.mktemp("bundle")
    export(model, path, calibration, class_names=NAMES, input_range=(0, 1))
    return path


def script(bundle, *arguments):
    return [sys.executable, bundle / "predict.py", bundle / "model.int8.onnx", *arguments]


@pytest.mark.parametrize("name", ["model.int8.tflite", "model.float.tflite", "model.int8.onnx"])
def test_each_file_remembers_the_region_and_the_range(name, bundle):
    classifier = Classifier(bundle / name)
    assert classifier.preprocessing == PREPROCESSING
    assert classifier.classify(frame(31_000, 29_800))[0] == NAMES[0]
    assert classifier.classify(frame(29_000, 30_200))[0] == NAMES[1]


def test_the_keras_file_remembers_them_and_still_opens(bundle):
    assert Preprocessing.attached_to(bundle / "model.keras") == PREPROCESSING
    assert keras.saving.load_model(bundle / "model.keras").input_shape == (None, 4, 8, 3)


def test_images_and_video_on_a_windows_terminal(bundle, tmp_path):
    write(tmp_path, {"a.tif": frame(31_000, 29_800), "b.mp4": "no video", "notes.txt": ""})
    write_video(tmp_path / "c.mkv", [frame(0, 29_800)] * 5 + [frame(0, 30_200)] * 5)
    result = subprocess.run(
        script(bundle, ".", "--every", "0.5"),
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
    )
    rows = [line.split(",") for line in result.stdout.splitlines()]
    assert [(path, label, time) for path, label, _, time in rows] == [
        ("path", "label", "time"),
        ("a.tif", r"\u51b7", ""),
        ("c.mkv", r"\u51b7", "0.000"),
        ("c.mkv", "warm", "0.500"),
    ]
    assert result.returncode == 1
    assert "error: b.mp4" in result.stderr
    assert "notes.txt" in result.stderr


def test_a_closed_pipe_ends_the_script_quietly(bundle, tmp_path):
    write(tmp_path, {"a.tif": frame(0, 0)})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(script(bundle, tmp_path), **pipes) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.skipif(not OLD_PYTHON, reason="KERASDA_DEVICE_PYTHON names no interpreter")
def test_the_oldest_packages_read_images_as_the_newest_do(bundle, tmp_path):
    deep = frame(31_000, 30_100)
    write(tmp_path, {"deep.png": deep, "deep.tif": deep, "float.tif": np.float32(deep)})
    cv2.imwrite(tmp_path / "deep colour.png", np.dstack([deep] * 3))
    Image.new("LA", (32, 16), (0, 128)).save(tmp_path / "clear.png")
    Image.new("P", (32, 16)).save(tmp_path / "clear.gif", transparency=0)
    Image.new("CMYK", (32, 16), (0, 0, 0, 140)).save(tmp_path / "print.jpg")
    _, *arguments = script(bundle)
    newest, oldest = (
        subprocess.check_output([python, *arguments, tmp_path])
        for python in (sys.executable, OLD_PYTHON)
    )
    assert oldest == newest
    assert len(newest.splitlines()) == 8
    subprocess.run([OLD_PYTHON, *arguments, "--check"], check=True)
