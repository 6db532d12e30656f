"""From a folder with masks to a segmenter's files, through the command line."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import mediapipe
import numpy as np
import pytest
from mediapipe.tasks.python import vision
from PIL import Image

from tests.apps.test_cli import call
from tests.shifts import save_folder, save_scenes, scenes

IMAGES, MASKS = scenes(6, 2, tint=45, side=40)


@pytest.fixture(scope="module", autouse=True)
def bundle(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("segmenter"))
        save_scenes(Path("source"), *scenes(3, 0, side=40))  # Too few to try a teacher on.
        save_scenes(Path("target"), *scenes(12, 1, tint=45, side=40))
        save_scenes(Path("test"), IMAGES, MASKS)
        options = ["--backbone", "digits_cnn", "--steps", 300, "--out", "bundle"]
        output = call("adapt", "--source", "source", "--target", "target", *options).stdout
        assert "Check it before you ship it." in output
        yield


@pytest.mark.parametrize("name", ["model.int8.tflite", "model.int8.onnx", "model.keras"])
def test_evaluate_scores_the_masks_that_predict_writes(name):
    scores = json.loads(call("evaluate", f"bundle/{name}", "test", "--json").stdout)
    assert scores["mean_iou"] > 0.75
    lines = call(
        "predict", f"bundle/{name}", "test", "--masks", f"{name}-masks"
    ).stdout.splitlines()
    assert lines[0] == "path,ground,bar,block"
    files = [Image.open(f"{name}-masks/{index:04}.png") for index in range(6)]
    assert {(each.mode, each.size) for each in files} == {("P", (40, 40))}
    is_block, is_true = ((each == 2)[MASKS != 255] for each in (np.array(files), MASKS))
    assert scores["iou"]["block"] == pytest.approx(
        np.sum(is_block & is_true) / np.sum(is_block | is_true)
    )
    assert float(lines[1].split(",")[3]) == pytest.approx(
        np.mean(np.array(files[0]) == 2), abs=1e-4
    )


def test_the_devices_script_overwrites_no_mask():
    save_folder(Path("twice"), IMAGES[:1])
    script = [sys.executable, "bundle/predict.py", "bundle/model.int8.onnx"]
    subprocess.run([*script, "--check"], check=True)
    subprocess.run([*script, "twice", "test/images", "--masks", "written"], check=True)
    assert len([*Path("written").iterdir()]) == 7
    result = subprocess.run(
        [*script, "twice", "--masks", "test/masks"], capture_output=True, text=True
    )
    assert "needs a new or empty folder" in result.stderr


def test_mediapipe_segments_with_the_labels():
    with vision.ImageSegmenter.create_from_model_path("bundle/model.int8.tflite") as segmenter:
        result = segmenter.segment(mediapipe.Image(mediapipe.ImageFormat.SRGB, IMAGES[0]))
        masks = np.array([np.squeeze(each.numpy_view()) for each in result.confidence_masks])
        assert segmenter.labels == ["ground", "bar", "block"]
    assert np.mean(masks.argmax(axis=0) == MASKS[0]) > 0.85


def test_only_the_report_shows_the_targets_images():
    assert Path("bundle/report.html").read_text().count("An image under its mask") == 8
    assert b"base64" not in zipfile.ZipFile("bundle/model.keras").read("assets/account.json")
