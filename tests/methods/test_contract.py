"""What every method must do."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from kerasda.methods import DAH, DTN, METHODS, AdaBN, SourceOnly
from kerasda_export import export
from kerasda_runtime import Classifier
from tests.shifts import CLASSES, SHIFTS, accuracy, same_weights, shapes, small_backbone

SOURCE, TARGET = shapes(480, 0), shapes(480, 1, "hazy")
CLASSIFIERS = [name for name, method in METHODS.items() if not method.needs_masks]
FEW = tuple(array[:9] for array in TARGET)


@keras.saving.register_keras_serializable("tests")
def in_xla(labels, outputs):
    """A metric that is 1 in a step that was traced for XLA, and 0 in any other."""
    return tf.fill(
        tf.shape(outputs)[:1], float(tf.__internal__.get_enclosing_xla_context() is not None)
    )


def shuffling(arrays):
    """A dataset whose rows come in another order each epoch."""
    return tf.data.Dataset.from_tensor_slices(arrays).shuffle(480, seed=0)


def train(method, shift):
    """The trained model, and its accuracy on shifted images that it has not seen."""
    # Without batch normalization, which would adapt by itself, only a method's own terms can help.
    backbone = small_backbone(normalized=method is AdaBN)
    head = keras.Sequential([layers.Dense(16, "relu"), layers.Dense(3, "softmax")])
    options = {"bottleneck_units": 16, "bits": 16} if method is DAH else {"head": head}
    model = method(backbone, class_names=CLASSES, seed=0, **options)
    model.compile(jit_compile=True, metrics=["accuracy", in_xla])
    images, labels = shapes(480, 1, shift)
    few = (images[:9], labels[:9]) if "target_labelled" in method.requires else None
    length = {"epochs": 4, "steps_per_epoch": 100, "batch_size": 32}
    source, target = shuffling(SOURCE), shuffling(images)
    model.fit(source, target=target, target_labelled=few, verbose=0, **length)
    return model, accuracy(model, *shapes(300, 2, shift))


def test_dtn_undoes_a_shift():
    assert any(train(DTN, x)[1] > train(SourceOnly, x)[1] + 0.1 for x in SHIFTS)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_trains_with_xla_then_saves_and_exports(name, tmp_path):
    (model, _), (images, _) = train(METHODS[name], "burnt in"), shapes(300, 2, "burnt in")
    history = model.history
    assert history.history["in_xla"][0] == 1
    if "domain_loss" in history.history:
        assert 0.1 < history.history["discriminator_accuracy"][-1] <= 1
    terms = [values for key, values in history.history.items() if key.endswith("_loss")]
    np.testing.assert_allclose(np.sum(terms, axis=0), history.history["loss"], rtol=1e-3, atol=1e-4)

    report = export(model, tmp_path, images)
    for file in report["files"]:
        predicted = Classifier(tmp_path / file).predict(images).argmax(axis=1)
        assert np.mean(predicted == np.argmax(model(images), axis=1)) > 0.93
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


@pytest.mark.parametrize("name", CLASSIFIERS)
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
