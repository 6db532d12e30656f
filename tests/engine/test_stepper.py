import numpy as np
import pytest
import tensorflow as tf
from keras import losses

from kerasda.engine import stepper
from kerasda.methods import DANN
from tests.shifts import blobs, dense_backbone, shapes, small_backbone


@pytest.fixture
def compiled(monkeypatch):
    """Makes every fit count as long, and lists whether each step was then compiled."""
    choices, choose = [], stepper._compiled_if_dense

    def watch(step, batch):
        choices.append((chosen := choose(step, batch)) is not step)
        return chosen

    monkeypatch.setattr(stepper, "FEWEST_STEPS_TO_COMPILE", 0)
    monkeypatch.setattr(stepper, "_compiled_if_dense", watch)
    return choices


def trained(backbone, data, **options):
    model = DANN(backbone, dropout=0.0, bottleneck_units=8, seed=0)
    model.compile("sgd", **options)
    model.fit(data, target=data[0][::-1], epochs=2, batch_size=8, verbose=0)
    return model


def test_a_long_dense_fit_is_compiled_and_reaches_the_same_weights(compiled):
    fast = trained(dense_backbone(), blobs(24, 0))
    plain = trained(dense_backbone(), blobs(24, 0), jit_compile=False)
    assert compiled == [True]
    for actual, expected in zip(fast.weights, plain.weights, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_convolutions_and_what_xla_lacks_stay_in_a_plain_graph(compiled):
    def sparse_loss_through_text(labels, outputs):
        weight = tf.strings.to_number(tf.strings.as_string(labels + 1))
        return weight * losses.sparse_categorical_crossentropy(labels, outputs)

    trained(small_backbone(), shapes(24, 0))
    trained(dense_backbone(), blobs(24, 0), loss=sparse_loss_through_text)
    assert compiled == [False, False]
