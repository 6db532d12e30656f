"""What every method must do."""

import functools

import keras
import numpy as np
import pytest
from keras import layers

from kerasda.methods import METHODS, AdaBN, DAH, SourceOnly
from kerasda_export import export
from kerasda_runtime import Classifier
from tests.shifts import CLASSES, accuracy, same_weights, shapes, small_backbone

SOURCE, TARGET, UNSEEN = shapes(240, 0), shapes(240, 1, True), shapes(300, 2, True)
FEW = tuple(array[:9] for array in TARGET)


def train(method, jit_compile="auto", steps=60, **data):
    # Without batch normalization, which would adapt by itself, only a method's own terms can help.
    backbone = small_backbone(normalized=method is AdaBN)
    head = keras.Sequential([layers.Dense(16, "relu"), layers.Dense(3, "softmax")])
    model = method(backbone, head=None if method is DAH else head, class_names=CLASSES, seed=0)
    model.compile(jit_compile=jit_compile)
    length = {"epochs": 4, "steps_per_epoch": steps, "batch_size": 24}
    return model, model.fit(SOURCE, target=TARGET[0], verbose=0, **length, **data)


@functools.cache
def baseline():
    return accuracy(train(SourceOnly)[0], *UNSEEN)


@pytest.mark.parametrize("name", METHODS)
def test_adapts_with_xla_then_saves_resumes_and_exports(name, tmp_path):
    data = {"target_labelled": FEW} if name == "so_hot" else {}
    model, history = train(METHODS[name], jit_compile=True, **data)
    assert model.jit_compile
    terms = [values for key, values in history.history.items() if key.endswith("_loss")]
    np.testing.assert_allclose(np.sum(terms, axis=0), history.history["loss"], rtol=1e-3, atol=1e-4)
    assert accuracy(model, *SOURCE) > 0.9 or name in ("adda", "adabn", "shot", "two_stream")
    if name != "source_only":
        assert accuracy(model, *UNSEEN) > baseline() + 0.1

    report = export(model, tmp_path, TARGET[0])
    for file in report["files"]:
        predicted = Classifier(tmp_path / file).predict(UNSEEN[0]).argmax(axis=1)
        assert np.mean(predicted == np.argmax(model(UNSEEN[0]), axis=1)) > 0.93
    # The discriminator alone would be 280 kB.
    assert report["files"]["model.float.tflite"]["size_bytes"] < 25_000

    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert type(loaded) is type(model)
    assert loaded.class_names == CLASSES
    assert same_weights(loaded, model)
    assert loaded.optimizers.keys() == model.optimizers.keys()
    for objective, optimizer in model.optimizers.items():
        for saved, restored in zip(
            optimizer.variables, loaded.optimizers[objective].variables, strict=True
        ):
            np.testing.assert_array_equal(saved, restored)


@pytest.mark.parametrize("name", METHODS)
def test_uses_target_labelled_but_no_other_target_label(name):
    def fit(target_labels, few_labels):
        model = METHODS[name](small_backbone(), 3, bottleneck_units=8, seed=0)
        model.compile(run_eagerly=True)
        model.fit(
            SOURCE,
            target=(TARGET[0], target_labels),
            target_labelled=(FEW[0], few_labels),
            epochs=1,
            steps_per_epoch=2,
            batch_size=8,
            verbose=0,
        )
        return model

    model = fit(TARGET[1], FEW[1])
    assert same_weights(model, fit((TARGET[1] + 1) % 3, FEW[1]))
    assert not same_weights(model, fit(TARGET[1], (FEW[1] + 1) % 3))
