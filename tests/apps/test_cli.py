import importlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from typer.testing import CliRunner

from kerasda_apps.adaptation import WORK_FOLDER
from kerasda_apps.cli import app
from kerasda_apps.devices import announce_device
from tests.cluster import run_workers
from tests.data.files import write, write_video
from tests.shifts import CLASSES, save_folder, shapes

KERASDA = shutil.which("kerasda", path=Path(sys.executable).parent)
ADAPT = ["adapt", "--source", "source", "--target", "target", "--image-size", "16"]
SHORT = ["--method", "dann", "--steps", "200", "--batch-size", "16"]


def call(*arguments):
    """In this process, which spares TensorFlow's start-up."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def run(*arguments):
    return subprocess.run([KERASDA, *arguments], capture_output=True, text=True)


@pytest.fixture(scope="module", autouse=True)
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("work")
    save_folder(root / "source", *shapes(90, 0))
    save_folder(root / "target", shapes(60, 1)[0])
    save_folder(root / "labelled", *shapes(30, 2))
    save_folder(root / "other", *shapes(6, 2), names=["bar", "block", "ring"])
    save_folder(root / "typos", *shapes(6, 2), names=["bar", "blokc", "pole"])
    save_folder(root / "single", *shapes(6, 2), names=["bar"] * 3)
    (save_folder(root / "broken", shapes(6, 1)[0]) / "bad.jpg").write_text("no image")
    (root / "empty").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        yield


@pytest.fixture(scope="module")
def bundle():
    output = call(*ADAPT, *SHORT, "--out", "bundle").stdout
    device, output = output.split("\n", 1)
    assert device.startswith("Training on ")
    assert output.startswith("source: 90 images, read as class folders\n  classes (3): bar (30), ")
    assert "target: 60 images" in output
    assert re.search(r"Expect it to be right on \d+ of 100 new images", output)
    assert "Next: kerasda" in output
    return Path("bundle")


@pytest.mark.parametrize("name", ["model.keras", "model.int8.tflite", "model.int8.onnx"])
def test_predict_and_evaluate(name, bundle):
    header, *rows = call("predict", bundle / name, "labelled").stdout.splitlines()
    assert header == "path,label,confidence"
    right = [Path(path).parent.name == label for path, label, _ in (r.split(",") for r in rows)]
    scores = json.loads(call("evaluate", bundle / name, "labelled", "--json").stdout)
    assert scores["accuracy"] == np.mean(right) > 0.9
    assert np.sum(scores["confusion_matrix"], axis=1).tolist() == [10, 10, 10]


def test_export_again(bundle):
    call("export", bundle / "model.keras", "--calibration", "target", "--out", "again")
    assert Path("again/labels.txt").read_text().split() == CLASSES
    assert "accuracy 100.00% on 30" in call("evaluate", "again/model.int8.onnx", "labelled").stdout


def test_a_plain_model_of_mixed_precision_is_told_its_range_once():
    stack = [keras.layers.Flatten(), keras.layers.Dense(3, "softmax", dtype="mixed_float16")]
    plain, (images, labels) = keras.Sequential([keras.Input((8, 8, 3)), *stack]), shapes(300, 0)
    plain.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    plain.fit(images / 255, labels, epochs=5, verbose=0)
    plain.save("plain.keras")
    Path("names.txt").write_text("\n".join(CLASSES))
    with pytest.raises(ValueError, match="--input-range"):
        call("predict", "plain.keras", "labelled/pole")
    unit = ["--input-range", 0, 1]
    lines = call("predict", "plain.keras", "labelled/pole", *unit, "--top", 2, "--json").stdout
    assert {(x["label"], len(x["top"])) for x in map(json.loads, lines.splitlines())} == {("2", 2)}
    options = ["--calibration", "target", "--labels", "names.txt", "--for", "tensorrt", *unit]
    output = call("export", "plain.keras", "--out", "plain", *options).stdout
    assert re.search(r"model\.tensorrt\.onnx .*not run in TensorRT", output)
    assert "accuracy 100.00%" in call("evaluate", "plain/model.keras", "labelled").stdout


def test_a_gpu_that_tensorflow_cannot_use_is_explained(monkeypatch, capsys):
    log = (
        b"I0000 port.cc:153] oneDNN is on.\nE0000 cuda_platform.cc:51] failed call to cuInit: 803\n"
    )
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("tensorflow.config.list_physical_devices", lambda kind: [])
    monkeypatch.setattr(shutil, "which", str)
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: SimpleNamespace(stderr=log))
    with pytest.warns(UserWarning, match=r"finds no GPU.*installed\? failed call to cuInit: 803$"):
        announce_device()
    assert capsys.readouterr().out.startswith("Training on the CPU")


def test_a_failed_export_keeps_the_trained_model(monkeypatch):
    monkeypatch.setattr("kerasda_export.verification.FLOAT_TOLERANCE", -1)
    with pytest.raises(OSError, match=r"differs from the Keras model.*The trained model is"):
        call(*ADAPT, "--method", "source_only", "--steps", "2", "--out", "failed")
    assert (
        keras.saving.load_model(Path("failed", WORK_FOLDER, "model.keras")).class_names == CLASSES
    )


def test_a_model_that_holds_code_is_not_opened():
    layers = [keras.Input((8, 8, 3)), keras.layers.Lambda(lambda x: x[:, 0, 0])]
    keras.Sequential(layers).save("lambda.keras")
    with pytest.raises(ValueError, match=r"Cannot open lambda\.keras"):
        call("predict", "lambda.keras", "target")


def test_two_workers_share_the_recipe_and_write_one_bundle(needs_weights):
    needs_weights("mobilenet_v3_small")
    command = [KERASDA, *ADAPT, *SHORT[2:], "--teacher", "mobilenet_v3_small", "--max-size-mb", "1"]
    outputs = run_workers(lambda index: [*command, "--out", f"worker-{index}"])
    assert ["Next: kerasda" in output for output in outputs] == [True, False]
    assert not Path("worker-1").exists()
    scores = json.loads(call("evaluate", "worker-0/model.int8.onnx", "labelled", "--json").stdout)
    assert scores["accuracy"] > 0.9


def test_the_model_is_chosen_to_fit_a_budget():
    call(*ADAPT[:-2], *SHORT, "--max-size-mb", "0.4", "--float16", "--out", "fitted")
    report = json.loads(Path("fitted/report.json").read_text())
    assert report["input_shape"] == [24, 24, 3]
    assert "digits_cnn at 32 pixels would take" in report["choices"][0]
    sizes = {name: file["size_bytes"] for name, file in report["files"].items()}
    for suffix in ("tflite", "onnx"):
        assert sizes[f"model.int8.{suffix}"] < 0.4e6
        assert sizes[f"model.float16.{suffix}"] < 0.55 * sizes[f"model.float.{suffix}"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--source nowhere --target target", "nowhere: no such file or folder"),
        ("--source source --target empty", "empty: no images"),
        ("--source target --target target", "target needs labels.*not in class folders"),
        ("--source single --target target", "single has a single class, 'bar'"),
        ("--source source --target target --target-labelled typos", "'blokc', .* typo of 'block'"),
        (
            "--source source --target target --target-labelled other --method dann",
            "other has .*'ring'",
        ),
        ("--from nowhere --target target", "nowhere is not a bundle"),
        ("--source source --target broken", "bad.jpg: not an image"),
        ("--source source --target target --method dnan", "Unknown method 'dnan'.*dann"),
        ("--source source --target target --backbone vgg", "Unknown backbone 'vgg'"),
        (
            f"{' '.join(ADAPT[1:])} --max-latency-ms 1 --device-slowdown 1e6",
            "No model fits the budget.*digits_cnn at 16 pixels would take about .* ms, not 1",
        ),
        (
            f"{' '.join(ADAPT[1:])} --max-ram-kb 2",
            "No model fits the budget.*would take about .* KB of RAM, not 2",
        ),
        ("--source source --target target --for coral", "Unknown profile 'coral'"),
        ("--source source --target target --method so_hot", "needs `target_labelled`"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(arguments, message):
    with pytest.raises((OSError, ValueError), match=message):
        call("adapt", *arguments.split(), "--out", "refused")
    assert not Path("refused").exists()


def test_an_error_is_one_line_without_tensorflows_noise():
    result = run(*ADAPT, "--out", "source")
    assert (result.returncode, result.stdout) == (1, "")
    assert re.fullmatch(r"error: source already holds bar; .*\n", result.stderr)


@pytest.mark.parametrize(
    "arguments",
    [
        "--help",
        "inspect source",
        "predict bundle/model.int8.onnx target list.txt arrays.npz",
        "evaluate bundle/model.int8.tflite list.txt",
    ],
)
def test_light_commands_do_not_import_tensorflow(arguments, bundle, monkeypatch):
    np.savez("arrays.npz", *shapes(3, 0))
    Path("list.txt").write_text("".join(f"{x} bar\n" for x in Path("source/bar").iterdir()))
    monkeypatch.setenv("KERASDA_DEBUG", "1")
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    result = run(*arguments.split())
    assert result.returncode == 0
    assert "typer" in result.stderr
    assert not {"tensorflow", "keras", "sklearn"} & set(result.stderr.split())


def test_inspect_on_a_windows_terminal(monkeypatch):
    write(Path("pets"), ["猫/1.png", "猫/2.png", "dog/1.png", "stray.png"])
    write(Path("pets"), {"dog/2.png": "no image"})
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    assert r"classes (2): dog (1), \u732b (2)" in run("inspect", "pets").stdout
    assert (
        json.loads(run("inspect", "pets", "--json").stdout).items()
        >= {
            "task": "classification",
            "images": 4,
            "classes": {"dog": 1, "猫": 2},
            "unlabelled": 1,
            "left_out": [{"path": "pets/dog/2.png", "reason": "not an image"}],
        }.items()
    )


@pytest.mark.parametrize("arguments", ["predict bundle/model.int8.onnx target", "inspect source"])
def test_a_closed_pipe_ends_a_command_quietly(arguments, bundle):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([KERASDA, *arguments.split()], **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_predict_gives_a_time_for_each_frame(bundle):
    images, labels = shapes(4, 3, side=32)
    write_video(Path("clip.mp4"), images, rate=2)
    lines = call("predict", bundle / "model.int8.onnx", "clip.mp4").stdout.splitlines()
    assert lines[0] == "path,label,confidence,time"
    assert [line.split(",")[1::2] for line in lines[1:]] == [
        [CLASSES[label], f"{index / 2:.3f}"] for index, label in enumerate(labels)
    ]


def test_every_command_reads_frames_with_the_bundles_region_and_range():
    images, labels = shapes(30, 4)
    frames = np.full((30, 12, 40), 500, np.uint16)
    frames[:, 2:10, 20:28] = 4 * images.mean(axis=-1)
    save_folder(Path("camera"), frames, labels)
    region = ["--region", 20, 2, 8, 8]
    call(*ADAPT[:4], "camera", *ADAPT[5:], *SHORT, *region, "--out", "cropped")
    call("export", "cropped/model.keras", "--calibration", "camera", "--out", "cropped again")
    stored = json.loads(Path("cropped again/report.json").read_text())["preprocessing"]
    assert stored == {"region": region[1:], "pixel_range": [0, 1023]}
    for model in ("cropped/model.keras", "cropped again/model.int8.tflite"):
        assert json.loads(call("evaluate", model, "camera", "--json").stdout)["accuracy"] > 0.9
        assert call("predict", model, "camera/pole").stdout.count(",pole,") >= 9


@pytest.mark.parametrize(
    ("values", "size"), [("16", 16), ("16 24", (16, 24)), ("16x24", (16, 24)), ("16 4", None)]
)
def test_the_image_size_is_a_side_or_a_height_and_a_width(values, size, monkeypatch):
    received = {}
    monkeypatch.setattr(
        "kerasda_apps.adaptation.adapt_and_export", lambda *_, **options: received.update(options)
    )
    result = call(*ADAPT[:-1], *values.split(), "--steps", "9", "--out", "sized")
    assert (received.get("image_size"), result.exit_code) == (size, 0 if size else 2)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ("--seed 1", "--seed"),
        ("--float16", "--float16"),
        ("--target single", "--target"),
        ("--region 0 0 4 4", "--region"),
    ],
)
def test_resuming_a_finished_run_with_other_arguments_is_refused(change, name, bundle):
    command = [*ADAPT, *SHORT, "--out", bundle, "--resume"]
    assert "Next: kerasda" in call(*command).stdout
    with pytest.raises(ValueError, match=f"finished and had a different .*{name}"):
        call(*command, *change.split())


def test_only_the_method_option_imports_a_models_class(monkeypatch):
    monkeypatch.setattr(sys, "path", [os.getcwd(), *sys.path])
    Path("own.py").write_text("import kerasda\nclass Own(kerasda.methods.SourceOnly): pass\n")
    model = importlib.import_module("own").Own("digits_cnn", class_names=CLASSES)
    model.compile()
    model.fit(*shapes(30, 0), epochs=1, steps_per_epoch=1, verbose=0)
    model.save("own.keras")
    del sys.modules["own"]
    del keras.saving.get_custom_objects()[keras.saving.get_registered_name(type(model))]
    with pytest.raises(ValueError, match=r"pass --method package\.module:Class"):
        call("predict", "own.keras", "target")
    assert "own" not in sys.modules
    assert "on 30 images" in call("evaluate", "own.keras", "labelled", "--method", "own:Own").stdout
