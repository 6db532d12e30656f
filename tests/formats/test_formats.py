"""Every release must open the bundles in this folder, so they are never made again."""

from pathlib import Path

import keras
import numpy as np
import pytest

from kerasda.methods import DANN
from kerasda_runtime import Classifier, check
from tests.shifts import CLASSES, shapes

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


def test_a_model_from_a_later_release_is_refused():
    config = DANN("digits_cnn").get_config() | {"format_version": 2}
    with pytest.raises(ValueError, match="upgrade kerasda"):
        DANN.from_config(config)
