"""The examples under apps/ and in the manual run as they are written."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf
import tensorflow_datasets as tfds

from kerasda.methods import METHODS, Method
from kerasda_export import export
from tests.apps.test_cli import call
from tests.shifts import CLASSES, fill_in, save_folder, save_scenes, scenes, shapes

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
        return runpy.run_path(ROOT / "apps/examples" / name), capsys.readouterr().out

    return run


def test_two_tfds_datasets_then_onnx_inference(run, tmp_path):
    features = {"image": tfds.features.Image(shape=(8, 8, 3))}
    features["label"] = tfds.features.ClassLabel(names=CLASSES)
    tfds.core.add_data_dir(tmp_path)
    for seed, name in enumerate(["lab", "field"]):
        rows = dict(zip(features, shapes(900, seed), strict=True))
        splits = dict.fromkeys(["train", "test"], tf.data.Dataset.from_tensor_slices(rows))
        builder = tfds.dataset_builders.store_as_tfds_dataset(
            name, "1.0.0", tfds.features.FeaturesDict(features), splits, data_dir=tmp_path
        )
        assert builder.info.splits["test"].num_examples == 900
    variables, _ = run("two_tfds_datasets.py", "lab", "field")

    images, labels = shapes(60, 2)
    export(variables["model"], tmp_path / "bundle", images, class_names=CLASSES)
    image = save_folder(tmp_path / "camera", images) / "0000.png"
    _, output = run("onnx_inference.py", tmp_path / "bundle/model.int8.onnx", image)
    assert output.split()[0] == CLASSES[labels[0]]


def test_custom_backbone(run):
    variables, _ = run("custom_backbone.py")
    history = variables["model"].account.history
    assert history["task_loss"][-1] < history["task_loss"][0] / 2


def test_regression(run):
    _, output = run("regression.py")
    source_only, adapted = (float(line.split()[-1]) for line in output.splitlines())
    assert adapted < source_only / 2


@pytest.mark.parametrize(
    "page", ["README.md", "docs/python.md", "docs/devices.md", "docs/architecture.md"]
)
def test_the_manuals_python(page, tmp_path, monkeypatch, needs_weights):
    needs_weights("mobilenet_v2")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Method, "steps_for", lambda *_: 60)
    monkeypatch.setitem(METHODS, "minimum_entropy", None)  # So that it is taken out again.
    save_folder(tmp_path / "labelled", *shapes(30, 0))
    save_folder(tmp_path / "camera", shapes(30, 1)[0])
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    exec("\n".join(blocks), variables := {"__name__": "manual"})
    assert variables["model"].class_names == CLASSES


def test_the_manuals_commands(tmp_path, monkeypatch, needs_weights):
    needs_weights("mobilenet_v2")
    monkeypatch.chdir(tmp_path)
    save_folder(tmp_path / "labelled", *shapes(30, 0))
    save_folder(tmp_path / "camera", shapes(30, 1)[0])
    save_folder(tmp_path / "new_camera", shapes(30, 3)[0])
    save_folder(tmp_path / "labelled_camera", *shapes(9, 2))
    for seed, name in enumerate(["day", "dusk", "dusk_masked"]):
        save_scenes(tmp_path / name, *scenes(3, seed))
    pages = [
        ROOT / "README.md",
        *sorted((ROOT / "docs").glob("*.md"), key=lambda x: x.stem != "guide"),
    ]
    text = "".join(page.read_text("utf-8") for page in pages)
    lines = dict.fromkeys("".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines())
    assert len(lines) > 4
    for program, *arguments in map(shlex.split, lines):
        if program == "python":
            subprocess.run([sys.executable, *arguments], check=True)
            continue
        shortened = ["--steps", "40"] if arguments[0] in ("adapt", "compare") else []
        if arguments[0] == "adapt" and "--source" in arguments:
            shortened += ["--backbone", "digits_cnn"]
        assert call(*arguments, *shortened).exit_code == 0
        if arguments[0] == "pick":
            fill_in(Path(arguments[-1], "labels.csv"), [CLASSES[x] for x in shapes(30, 1)[1]])
