"""Outputs keep their meaning, in the files and in what the device's script prints."""

import csv
import io
import json
import shutil
import sys

import keras
import numpy as np
import pytest
from keras import layers

import kerasda_runtime
from kerasda.methods import SourceOnly
from kerasda_export import export
from kerasda_export.description import inference_graph, saved_options
from kerasda_runtime import Classifier
from tests.shifts import save_folder

COLOURS = ["red", "=green", "blue"]
FILES = [f"model.{kind}.{suffix}" for kind in ("float", "int8") for suffix in ("tflite", "onnx")]


def plain(colours):
    return np.uint8(colours)[:, None, None].repeat(8, 1).repeat(8, 2)


IMAGES = plain(np.random.default_rng(0).integers(0, 256, (200, 3)))


def colour_meter(activation=None, outputs=3, loss=None):
    """Each logit says how far one channel is above mid-grey."""
    stack = [layers.GlobalAveragePooling2D(), layers.Dense(outputs, activation)]
    model = keras.Sequential([keras.Input((8, 8, 3)), layers.Rescaling(1 / 255), *stack])
    model.set_weights([8 * np.eye(3, outputs), np.full(outputs, -4)])
    model.compile(loss=loss)
    return model


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    root = tmp_path_factory.mktemp("bundles")
    export(colour_meter("softmax"), root / "classification", IMAGES, class_names=COLOURS)
    export(colour_meter("sigmoid"), root / "multi_label", IMAGES, class_names=COLOURS)
    head = keras.Sequential([keras.Input((3,)), layers.Identity()])
    regressor = SourceOnly(colour_meter(), head=head)
    regressor.compile(keras.optimizers.SGD(0.0), "mean_squared_error")
    regressor.fit(IMAGES, IMAGES[:, 0, 0] / 32 - 4, epochs=1, steps_per_epoch=1, verbose=0)
    export(regressor, root / "regression", IMAGES // 2 + 64, class_names=COLOURS)
    save_folder(root / "camera", plain([(255, 200, 0), (20, 10, 0)]))
    return root


@pytest.fixture
def script(bundles, monkeypatch, capsys):
    def run(model, *arguments):
        monkeypatch.chdir(bundles / "camera")
        monkeypatch.setattr(sys, "argv", ["predict.py", str(bundles / model), *arguments])
        return kerasda_runtime.main(), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("activation", "outputs", "loss", "given", "task", "expected"),
    [
        ("softmax", 3, "mse", None, "classification", [0.881, 0.119, 0]),
        (None, 3, None, None, "classification", [0.881, 0.119, 0]),
        (None, 1, "binary_crossentropy", None, "classification", [0.018, 0.982]),
        ("sigmoid", 3, None, None, "multi_label", [0.982, 0.881, 0.018]),
        (
            None,
            3,
            keras.losses.BinaryCrossentropy(True),
            None,
            "multi_label",
            [0.982, 0.881, 0.018],
        ),
        (None, 3, "mse", None, "regression", [4, 2, -4]),
        (None, 1, keras.losses.Huber(), None, "regression", [4]),
        (None, 3, None, "regression", "regression", [4, 2, -4]),
        ("sigmoid", 1, None, "regression", "regression", [0.982]),
    ],
)
def test_the_task_of_a_plain_model(activation, outputs, loss, given, task, expected):
    graph = inference_graph(colour_meter(activation, outputs, loss), task=given)
    assert graph.task.name == task
    np.testing.assert_allclose(graph.run(plain([(255, 191, 0)]))[0], expected, atol=0.01)


@pytest.mark.parametrize("name", FILES)
def test_sigmoids_and_values_are_exported_as_they_are(name, bundles):
    multi_label, regression = (
        Classifier(bundles / x / name) for x in ("multi_label", "regression")
    )
    assert (multi_label.task, regression.task) == ("multi_label", "regression")
    np.testing.assert_allclose(
        multi_label.predict(IMAGES), colour_meter("sigmoid")(IMAGES), atol=0.03
    )
    inside = IMAGES // 2 + 64
    np.testing.assert_allclose(regression.predict(inside), colour_meter()(inside), atol=0.08)
    with pytest.raises(ValueError, match="no labels"):
        regression.classify(IMAGES[0])


def test_float_pixels_are_refused_rather_than_cast(bundles):
    with pytest.raises(ValueError, match="must be uint8"):
        Classifier(bundles / "classification" / "model.int8.onnx").predict(IMAGES / 255)


def test_the_keras_file_remembers_how_it_was_exported(bundles):
    options = saved_options(bundles / "multi_label" / "model.keras")
    assert options == {"class_names": COLOURS, "input_range": [0, 255], "task": "multi_label"}


@pytest.mark.parametrize(
    ("task", "options", "first", "second"),
    [
        ("classification", [], ["red"], ["red"]),
        ("classification", ["--top", "2"], ["red", "=green"], ["red", "=green"]),
        ("classification", ["--top", "9", "--threshold", "0.6"], ["red"], ["unknown"]),
        ("multi_label", [], ["red", "=green"], [""]),
        ("multi_label", ["--threshold", "0.95"], ["red"], [""]),
    ],
)
def test_which_labels_are_printed(task, options, first, second, script):
    _, text, _ = script(f"{task}/model.int8.onnx", ".", *options)
    rows = [(row["path"], row["label"]) for row in csv.DictReader(io.StringIO(text))]
    expected = [("0000.png", x) for x in first] + [("0001.png", x) for x in second]
    assert rows == [(path, label.replace("=", "'=")) for path, label in expected]
    _, text, _ = script(f"{task}/model.int8.onnx", ".", "--json", *options)
    records = [json.loads(line) for line in text.splitlines()]
    assert [each["label"] for each in records[0]["top"]] == first
    assert (records[1]["label"] or "") == second[0]


def test_values_are_printed_under_their_names(script):
    header, row, _ = script("regression/model.float.onnx", ".")[1].splitlines()
    assert header == "path,red,'=green,blue"
    assert list(map(float, row.split(",")[1:])) == pytest.approx([4, 2.275, -4], abs=0.01)


@pytest.mark.parametrize(
    ("task", "option", "message"),
    [
        ("classification", "--top=0", "--top must be at least 1"),
        ("classification", "--threshold=80", "--threshold must be from 0 to 1"),
        ("regression", "--top=2", "which regression lacks"),
    ],
)
def test_bad_options_are_named(task, option, message, script):
    code, output, error = script(f"{task}/model.float.onnx", ".", option)
    assert (code, output) == (1, "")
    assert message in error


def test_the_check_fails_where_images_are_decoded_wrongly(script, monkeypatch):
    assert script("classification/model.int8.onnx", "--check")[0] == 0
    monkeypatch.setattr(kerasda_runtime, "TRANSPOSITIONS", {})
    code, output, _ = script("classification/model.int8.onnx", "--check")
    assert (code, "FAILED" in output) == (1, True)


def test_the_check_fails_for_another_model(script, bundles, tmp_path):
    shutil.copy(bundles / "multi_label" / "model.int8.onnx", tmp_path)
    shutil.copy(bundles / "regression" / "sample.npz", tmp_path)
    code, output, _ = script(tmp_path / "model.int8.onnx", "--check")
    assert (code, "FAILED" in output) == (1, True)


def test_only_the_page_holds_the_users_images(bundles):
    with np.load(bundles / "classification" / "sample.npz") as sample:
        assert np.ptp(sample["pixels"], axis=(1, 2)).min() > 0  # The user's are of one colour.
    page = (bundles / "classification" / "report.html").read_text("utf-8")
    assert "only file of the bundle that holds your images" in page
