import keras
import numpy as np
import pytest
import tensorflow as tf

from kerasda.engine import fused_adam, updates
from kerasda.methods import DANN
from tests.shifts import shapes, small_backbone

GRADIENTS = np.random.default_rng(0).normal(size=(5, 2, 3)).astype("f")
FACTORS = (1.0, 0.1)
OPTIONS = [
    {},
    {"learning_rate": keras.optimizers.schedules.ExponentialDecay(0.1, 2, 0.5), "epsilon": 0.1},
    {"amsgrad": True, "beta_2": 0.5},
    {"clipnorm": 0.1},
    {"weight_decay": 0.5},
    {"gradient_accumulation_steps": 2},
]


def trained(apply, options, constraint=None):
    optimizer = keras.optimizers.Adam(**{"learning_rate": 0.1} | options)
    weights = [keras.Variable(np.ones(3, "f")) for _ in FACTORS]
    weights[0].constraint = constraint
    optimizer.build(weights)
    for gradients in GRADIENTS:
        apply(optimizer, [*map(tf.constant, gradients)], weights, FACTORS)
    return np.concatenate([np.ravel(each) for each in (*weights, *optimizer.variables)])


def as_keras_does(optimizer, gradients, weights, factors):
    before = [weight.numpy() for weight in weights]
    optimizer.apply(gradients, weights)
    for weight, old, factor in zip(weights, before, factors, strict=True):
        weight.assign(old + factor * (weight - old))


@pytest.mark.parametrize("options", OPTIONS)
def test_weights_and_moments_are_those_of_keras(options):
    ours, theirs = (trained(apply, options) for apply in (updates.apply_scaled, as_keras_does))
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def test_a_constraint_still_holds():
    weight = trained(updates.apply_scaled, {}, keras.constraints.UnitNorm())[:3]
    assert np.linalg.norm(weight) == pytest.approx(1)


def test_only_dense_gradients_are_fused():
    optimizer, weight = keras.optimizers.Adam(), keras.Variable(np.ones(3, "f"))
    optimizer.build([weight])
    assert fused_adam.fits(optimizer, [tf.ones(3)], [weight])
    assert not fused_adam.fits(optimizer, [tf.IndexedSlices(tf.ones(1), [0])], [weight])


@pytest.mark.parametrize(
    ("order", "has_gradient"), [([0, 1], [0, 1]), ([1, 0], [0, 1]), ([1], [1])]
)
def test_a_weight_keeps_its_own_moments(order, has_gradient):
    optimizer, weights = keras.optimizers.Adam(), [keras.Variable([1.0]) for _ in range(2)]
    optimizer.build(weights)
    gradients = [tf.ones(1) if each else None for each in has_gradient]
    updates.apply_scaled(optimizer, gradients, [weights[at] for at in order], [1.0] * len(order))
    moved = [bool(each.numpy() != 1) for each in weights]
    assert moved == [at == order[-1] for at in range(2)]
    assert [bool(each.numpy() != 0) for each in optimizer.variables[2::2]] == moved


def test_a_default_fit_is_fused(monkeypatch):
    monkeypatch.setattr(keras.optimizers.Adam, "update_step", None)
    model, (images, labels) = DANN(small_backbone()), shapes(12, 0)
    model.compile(run_eagerly=True)
    model.fit((images, labels), target=images, epochs=1, steps_per_epoch=2, verbose=0)
    assert model.optimizer.iterations == 2
