"""Changes biases and kernels to make up for rounding."""

from dataclasses import replace

import keras
import numpy as np
import tensorflow as tf

from kerasda.engine.seeding import seeded
from kerasda.layers import RandomView
from kerasda.types import Tensor
from kerasda_export.int8.lowering import Filter
from kerasda_export.int8.network import Hook, IntegerNetwork, exactly

BIAS_IMAGES = 48
STEPS = 150
BATCH_SIZE = 8
RATE = 1e-4  # Of a channel's typical weight.


def correct_biases(network: IntegerNetwork, pixels: np.ndarray) -> None:
    """Gives each channel its float mean again, a filter at a time from the input on."""
    wanted = {}

    def mean(x: Tensor) -> np.ndarray:
        return np.asarray(tf.reduce_mean(x, range(x.ndim - 1)))

    def record(each: Filter, x: Tensor) -> Tensor:
        wanted[each] = mean(y := each(x))
        return y

    def correct(each: Filter, x: Tensor) -> Tensor:
        y = network.with_rounded_kernel(each, x)
        error = mean(y) - wanted[each]
        each.correction = each.correction - error
        return y - error

    network.run(pixels[:BIAS_IMAGES], record)
    network.run(pixels[:BIAS_IMAGES], correct, network.with_rounded_values)


def distil(network: IntegerNetwork, pixels: np.ndarray) -> None:
    """Trains the rounded network to give the float one's logits, on varied views of the images."""
    changes = {
        each: [keras.Variable(0 * x) for x in (each.kernel, each.bias)] for each in network.filters
    }
    variables = keras.tree.flatten(list(changes.values()))
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(RATE, STEPS))
    optimizer.build(variables)
    with seeded(0):
        view = RandomView(zoom=0.25, shift=0.1, flip=True)

    def changed(each: Filter) -> Filter:
        """Moves each channel in proportion to its own weights."""
        unit = np.sqrt(np.mean(np.square(each.kernel), each.input_axes, keepdims=True))
        kernel, bias = changes[each]
        return replace(
            each, kernel=kernel * unit + each.kernel, bias=bias * unit.ravel() + each.bias
        )

    def logits(x: Tensor, on_filter: Hook, on_limit: Hook) -> Tensor:
        outputs = []

        def record(each: Filter, x: Tensor) -> Tensor:
            outputs.append(on_filter(each, x))
            return outputs[-1]

        network.run(x, record, on_limit)
        return outputs[-1]

    @tf.function(autograph=False)
    def step(batch: Tensor) -> None:
        x = view(tf.cast(batch, "float32"), training=True)
        wanted = logits(x, exactly, exactly)
        with tf.GradientTape() as tape:
            actual = logits(
                x,
                lambda each, x: network.with_rounded_kernel(changed(each), x),
                network.with_rounded_values,
            )
            loss = tf.reduce_mean(tf.square(actual - wanted))
        pairs = zip(tape.gradient(loss, variables), variables, strict=True)
        optimizer.apply_gradients([pair for pair in pairs if pair[0] is not None])

    for rows in np.random.default_rng(0).integers(len(pixels), size=(STEPS, BATCH_SIZE)):
        step(tf.constant(pixels[rows]))
    for each in changes:
        trained = changed(each)
        each.kernel, each.bias = np.asarray(trained.kernel), np.asarray(trained.bias)
