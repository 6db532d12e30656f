"""Every release must open the bundles in this folder, so they are never made again."""

import tarfile
import zipfile
from io import BytesIO
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest

from kerasda.data import Domain
from kerasda.methods import DANN, MDD
from kerasda.selection import presence
from kerasda_runtime import Classifier, check
from tests.shifts import CLASSES, shapes, small_backbone

VERSION_1 = Path(__file__).with_name("version_1")


def test_a_saved_model_opens_whole_and_trains_on():
    model = keras.saving.load_model(VERSION_1 / "model.keras")
    with np.load(VERSION_1 / "sample.npz") as sample:
        np.testing.assert_allclose(model(sample["pixels"]), sample["model.float.onnx"], atol=1e-4)
    assert (model.class_names, len(model.account.history["loss"])) == (CLASSES, 2)
    model.fit(shapes(30, 0), target=shapes(30, 1)[0], epochs=1, verbose=0)
    assert int(model.optimizer.iterations) == 21


@pytest.mark.parametrize("name", ["model.int8.tflite", "model.int8.onnx"])
def test_exported_files_open(name):
    classifier = Classifier(VERSION_1 / name)
    assert classifier.class_names == CLASSES
    assert check(classifier, VERSION_1 / name)


WITH_PARTS = """adda cdan conv_m dah dann distillation domain_confusion drcn dtn mcd mdd
    neighbourhood pixel_da rman rtn shot two_stream""".split()  # noqa: SIM905
SOURCE, (TARGET, TARGET_LABELS) = shapes(24, 0), shapes(24, 1, "hazy")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Each method after two epochs in version 0.1.0, with its outputs then and after a third."""
    with tarfile.open(VERSION_1 / "methods.tar.xz") as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("version_1"), filter="data")
    return folder, dict(np.load(folder / "outputs.npz"))


@pytest.mark.parametrize("name", WITH_PARTS)
def test_every_methods_parts_open_and_train_on_as_they_did(name, saved, tmp_path, monkeypatch):
    folder, outputs = saved
    model = keras.saving.load_model(folder / f"{name}.keras")
    np.testing.assert_allclose(model(TARGET[:4]), outputs[f"{name} saved"], atol=1e-5)
    model.save(tmp_path / "again.keras")
    model = keras.saving.load_model(tmp_path / "again.keras")
    if name == "mcd":
        model.balance_weight = 0  # Version 0.1.0 lacked that term.
    if name == "shot":
        model.encoder_rate = 0.03  # It had this rate on a frozen backbone too.
        monkeypatch.setattr(presence, "FEWEST_RARE", 1)  # It took no class for absent.
    answers = {
        "teacher_probabilities": np.eye(3, dtype="f")[TARGET_LABELS],
        "teacher_features": np.float32(TARGET.reshape(24, -1)[:, :5]),
    }
    target = Domain(TARGET, columns=answers)
    model.fit(SOURCE, target=target, epochs=3, initial_epoch=2, batch_size=8, verbose=0)
    assert model.history.history["loss"] == pytest.approx(outputs[f"{name} loss"], rel=1e-3)
    np.testing.assert_allclose(model(TARGET[:4]), outputs[f"{name} resumed"], atol=1e-4)


def test_a_file_of_weights_alone_opens(saved):
    folder, outputs = saved
    model = keras.saving.load_model(folder / "two_stream.keras")
    model.set_weights([0 * weight for weight in model.get_weights()])
    model.load_weights(folder / "two_stream.weights.h5")
    np.testing.assert_allclose(model(TARGET[:4]), outputs["two_stream saved"], atol=1e-5)


def test_parts_are_saved_by_name(tmp_path):
    model = MDD(small_backbone(), 3, warmup=0.5)
    model.compile(run_eagerly=True)
    model.fit(SOURCE, target=TARGET, steps=2, verbose=0)
    model.save(tmp_path / "model.keras")
    weights = h5py.File(BytesIO(zipfile.ZipFile(tmp_path / "model.keras").read("model.weights.h5")))
    assert {"backbone", "head", "rival", "schedule", "optimizer_for_warmup"} <= set(weights)
    assert not {"layers", "optimizers"} & set(weights)


def test_a_model_from_a_later_release_is_refused():
    config = DANN("digits_cnn").get_config() | {"format_version": 3}
    with pytest.raises(ValueError, match="upgrade kerasda"):
        DANN.from_config(config)
