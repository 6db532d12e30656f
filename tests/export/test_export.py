import json
import subprocess
import sys

import keras
import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter
from keras import layers

from benchmarks.peers.with_mediapipe import classify
from kerasda.methods import DAH, SourceOnly
from kerasda_export import ExportError, export, folder, tflite
from kerasda_export.description import describe
from kerasda_export.int8.lowering import Limit
from kerasda_export.int8.network import rounded
from kerasda_runtime import Classifier
from tests.limits import full_disk
from tests.shifts import CLASSES, save_folder, shapes, small_backbone

IMAGES, LABELS = shapes(120, 0)
FILES = [f"model.{kind}.{suffix}" for kind in ("float", "int8") for suffix in ("tflite", "onnx")]
NAMES = ["<script>alert(1)</script>", "=1+1", "café, large"]


def trained(method=SourceOnly, **options):
    model = method(small_backbone(), class_names=NAMES, bottleneck_units=16, seed=0, **options)
    model.compile()
    model.fit(IMAGES, LABELS, target=IMAGES, epochs=1, steps_per_epoch=100, verbose=0)
    return model


@pytest.fixture(scope="module")
def model():
    return trained()


@pytest.fixture(scope="module")
def bundle(model, tmp_path_factory):
    export(model, path := tmp_path_factory.mktemp("bundle"), IMAGES)
    return path


def test_the_bundle(bundle):
    others = ["model.keras", "labels.txt", "predict.py", "report.json", "report.html", "sample.npz"]
    assert sorted(path.name for path in bundle.iterdir()) == sorted(FILES + others)
    assert (bundle / "labels.txt").read_text("utf-8").splitlines() == NAMES
    measured = json.loads((bundle / "report.json").read_text())["files"]
    for name in FILES:
        classifier = Classifier(bundle / name)
        assert classifier.class_names == NAMES
        assert np.mean(classifier.predict(IMAGES).argmax(axis=1) == LABELS) > 0.97
        assert measured[name]["size_bytes"] == (bundle / name).stat().st_size


def test_int8_files_compute_in_integers(bundle):
    interpreter = Interpreter(str(bundle / "model.int8.tflite"))
    floats = [x for x in interpreter.get_tensor_details() if x["dtype"] == np.float32]
    assert [x["index"] for x in floats] == [interpreter.get_output_details()[0]["index"]]
    weights = onnx.load(bundle / "model.int8.onnx").graph.initializer
    kinds = {x.data_type for x in weights if len(x.dims) > 1 and np.prod(x.dims) > 16}
    assert kinds == {onnx.TensorProto.INT8, onnx.TensorProto.UINT8}  # Kernels, and the offset.


def test_dark_calibration_images_keep_the_input_raw(model, tmp_path):
    dark = IMAGES // 4
    export(model, tmp_path, dark)
    (pixels,) = Interpreter(str(tmp_path / "model.int8.tflite")).get_input_details()
    assert (pixels["dtype"], pixels["quantization"]) == (np.uint8, (1.0, 0))
    for name in FILES:
        assert np.abs(Classifier(tmp_path / name).predict(dark) - model(dark)).mean() < 0.03


def test_a_generative_methods_images_stay_out_of_the_saved_model(model, tmp_path, monkeypatch):
    monkeypatch.setattr(model.account, "translations", "cGljdHVyZQ==")
    describe(model, IMAGES).save_model(tmp_path / "model.keras")
    assert keras.saving.load_model(tmp_path / "model.keras").account.translations is None
    assert model.account.translations == "cGljdHVyZQ=="


def test_names_stay_text_in_the_page(bundle):
    page = (bundle / "report.html").read_text("utf-8")
    assert "&lt;script&gt;" in page
    assert "<script>" not in page


@pytest.mark.parametrize("name", ["model.int8.tflite", "model.int8.onnx"])
def test_predict_py_runs_without_tensorflow_and_survives_a_bad_file(name, bundle, tmp_path):
    save_folder(tmp_path, IMAGES[np.argsort(LABELS)[::40]])
    (tmp_path / "0000 broken.png").write_text("no image")
    script = [sys.executable, "-X", "importtime", bundle / "predict.py", bundle / name]
    result = subprocess.run([*script, tmp_path], capture_output=True, text=True)
    labels = [line.split(",", 1)[1].rsplit(",", 1)[0] for line in result.stdout.splitlines()]
    assert labels == ["label", NAMES[0], "'=1+1", '"café, large"']
    assert result.returncode == 1
    assert "0000 broken.png: not an image" in result.stderr
    assert not {"tensorflow", "keras", "kerasda"} & set(result.stderr.split())
    assert "export: 100%" in subprocess.check_output([*script, "--check"], text=True)


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
def test_a_plain_grey_model_with_augmentation_and_logits(policy, tmp_path):
    keras.utils.set_random_seed(0)
    grey = np.float32(IMAGES.mean(axis=-1, keepdims=True) / 255)
    stack = [layers.RandomFlip("horizontal"), layers.Flatten(), layers.Dense(3, dtype=policy)]
    plain = keras.Sequential([keras.Input((8, 8, 1)), *stack])
    plain.compile(
        keras.optimizers.Adam(0.05), keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    )
    plain.fit(grey, LABELS, epochs=5, verbose=0)
    with pytest.raises(ValueError, match="--input-range"):
        export(plain, tmp_path, IMAGES, class_names=CLASSES)
    export(plain, tmp_path, IMAGES, class_names=CLASSES, input_range=(0, 1))
    for name in FILES:
        probabilities = Classifier(tmp_path / name).predict(IMAGES)
        np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=0.02)
        assert np.mean(probabilities.argmax(axis=1) == LABELS) > 0.97


def test_a_plain_model_with_layers_that_are_not_lowered(tmp_path):
    class Block(keras.Model):
        def __init__(self):
            super().__init__()
            self.convolution = layers.Conv2D(8, 1, activation="swish")

        def call(self, x):
            return self.convolution(x)

    keras.utils.set_random_seed(0)
    x = layers.Normalization(mean=110.0, variance=2000.0)(pixels := keras.Input((8, 8, 3)))
    x, shared = layers.SeparableConv2D(8, 3, padding="same")(x), layers.Conv2D(8, 1)
    x = layers.Concatenate()([shared(x), shared(layers.LeakyReLU()(x)), Block()(x)])
    x = layers.AveragePooling2D(2)(layers.ReLU()(layers.BatchNormalization(momentum=0.5)(x)))
    gate = layers.Dense(24, "sigmoid")(layers.GlobalAveragePooling2D()(x))
    x = layers.Flatten()(x * layers.Reshape((1, 1, 24))(gate))
    plain = keras.Model(pixels, layers.Dense(1, "sigmoid")(x))
    plain.compile(keras.optimizers.Adam(0.02), "binary_crossentropy")
    plain.fit(IMAGES, LABELS == 1, epochs=10, verbose=0)
    export(plain, tmp_path, IMAGES, input_range=(0, 255))
    for name in FILES:
        assert (
            np.mean(Classifier(tmp_path / name).predict(IMAGES).argmax(1) == (LABELS == 1)) > 0.97
        )


@pytest.mark.parametrize("name", ["model.int8.tflite", "model.float.tflite"])
def test_mediapipe_returns_class_names(name, bundle, tmp_path):
    photos = sorted(save_folder(tmp_path, IMAGES[:40].repeat(40, 1).repeat(30, 2)).iterdir())
    assert classify(bundle / name, photos) == [NAMES[label] for label in LABELS[:40]]


def test_dah_exports_its_codes(tmp_path):
    hashing = trained(DAH, bits=16)
    export(hashing, tmp_path, IMAGES, codes=True)
    for name in FILES:
        codes = Classifier(tmp_path / name.replace("model", "codes")).predict(IMAGES) >= 0
        assert np.mean(codes == hashing.encode(IMAGES)) > 0.97


def test_a_file_that_disagrees_is_an_error_and_leaves_nothing(model, tmp_path, monkeypatch):
    monkeypatch.setattr(tflite, "rounded", lambda limit, x: rounded(Limit(range=(0, 1e4)), x))
    with pytest.raises(ExportError, match=r"model\.int8\.tflite agrees .* on only"):
        export(model, tmp_path / "out", IMAGES)
    assert not list(tmp_path.iterdir())


def test_a_full_disk_is_an_error_and_leaves_nothing(model, tmp_path):
    with full_disk(30_000), pytest.raises(OSError, match="too large"):
        export(model, tmp_path / "out", IMAGES)
    assert not list(tmp_path.iterdir())


def test_nothing_is_overwritten(model, tmp_path):
    (tmp_path / "labels.txt").write_text("mine")
    with pytest.raises(FileExistsError, match=r"already holds labels\.txt"):
        export(model, tmp_path, IMAGES)
    assert (tmp_path / "labels.txt").read_text() == "mine"


def test_two_runs_cannot_share_a_folder(tmp_path):
    code = (
        "import filelock, sys\n"
        "with filelock.FileLock(sys.argv[1]): print(flush=True); sys.stdin.read()"
    )
    command = [sys.executable, "-c", code, tmp_path / folder.LOCK_FILE]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with pytest.raises(FileExistsError, match="Another run"), folder.claim(tmp_path):
            pass
