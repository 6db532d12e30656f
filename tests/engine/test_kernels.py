import keras
import numpy as np
import pytest
from keras import layers

from kerasda.graph import kernels
from kerasda.methods import DANN
from tests.shifts import shapes

X, Y = shapes(24, 0)


def backbone():
    """Frozen and learning layers of every kind that has a faster kernel."""
    keras.utils.set_random_seed(0)
    random = {"beta_initializer": "normal", "moving_mean_initializer": "normal"}
    x = layers.Rescaling(1 / 255)(inputs := keras.Input((8, 8, 3)))
    for learns in (False, True):
        x = layers.Conv2D(6, 3, padding="same", bias_initializer="normal", trainable=learns)(x)
        x = layers.ReLU()(layers.BatchNormalization(trainable=False, **random)(x))
        x = layers.DepthwiseConv2D(3, 2, "same", 2, use_bias=False, trainable=learns)(x)
        x = layers.BatchNormalization(scale=False, trainable=learns, **random)(x)
        shared = layers.Conv2D(4, 1, activation="tanh" if learns else None, trainable=learns)(x)
        x = shared + layers.BatchNormalization(momentum=0.5, trainable=learns, **random)(shared)
    return keras.Model(inputs, layers.Flatten()(x))


def trained():
    model = DANN(backbone(), 3, dropout=0.0, seed=0)
    model.compile("sgd")
    model.fit(X, Y, target=X[::-1], epochs=2, batch_size=8, verbose=0)
    return model


def test_losses_weights_and_predictions_are_those_of_keras_own_layers(monkeypatch):
    used, substitute = set(), kernels.substitute

    def watch(*arguments):
        calls = substitute(*arguments)
        used.update(getattr(call.layer, "func", None) for call in calls)
        return calls

    monkeypatch.setattr(kernels, "substitute", watch)
    fast = trained()
    np.testing.assert_allclose(fast.predict(X, verbose=0), fast(X), atol=1e-5)
    assert used >= {kernels._normalize, kernels._convolve_folded, kernels._multiply}
    monkeypatch.setattr(kernels, "substitute", lambda calls, _: calls)
    plain = trained()
    assert fast.history.history["loss"] == pytest.approx(plain.history.history["loss"], rel=1e-5)
    for actual, expected in zip(fast.weights, plain.weights, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)
