"""A lowered network that runs in float, as int8 would, or as each converter must see it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasda import graph
from kerasda.types import Tensor
from kerasda_export.inference import InferenceGraph
from kerasda_export.int8.lowering import Filter, Limit, Module, Slope, lower
from kerasda_export.profiles import Quantization

FLOAT_SCOPE = "float_stem"  # In the names of the nodes that converters must leave in float.

Hook = Callable[[Any, Tensor], Tensor]
"""What runs in place of a `Filter` or a `Limit`, given that and its input."""
State = list[tuple[Any, dict[str, Any]]]


def exactly(operation: Filter | Limit, x: Tensor) -> Tensor:
    return operation(x)


def rounded(limit: Limit, x: Tensor) -> Tensor:
    """Rounds to 256 levels. TFLite's converter takes its range from this operation."""
    return tf.quantization.fake_quant_with_min_max_args(x, *limit.range)


def clipped(limit: Limit, x: Tensor) -> Tensor:
    """Clips to the range. ONNX Runtime's quantizer takes its range from this operation."""
    lowest, highest = map(np.float32, limit.range)
    return tf.raw_ops.ClipByValue(t=x, clip_value_min=lowest, clip_value_max=highest)


class IntegerNetwork:
    """A copy of a graph's weights, for the repairs to change.

    Args:
        source: The float graph.
        quantization: How the simulation rounds.
    """

    def __init__(self, source: InferenceGraph, quantization: Quantization) -> None:
        self.quantization = quantization
        self.stem_length = 0  # How many of the first calls stay in float.
        pixels, self.start = (keras.Input((*source.size, 3)) for _ in range(2))
        calls = graph.trace(keras.Model(pixels, source.function(pixels)), self.start)
        self.calls = lower(graph.between(calls, self.start, calls[-1].output, training=False))
        self.filters = [call.layer for call in self.calls if isinstance(call.layer, Filter)]
        self.limits = [call.layer for call in self.calls if isinstance(call.layer, Limit)]

    def run(self, pixels: Tensor, on_filter: Hook = exactly, on_limit: Hook = exactly) -> Tensor:
        """Runs the network. The hooks see only the part after the float stem."""
        hooks = {Filter: on_filter, Limit: on_limit}
        stem, rest = self.calls[: self.stem_length], self.calls[self.stem_length :]
        rest = [
            call._replace(layer=partial(hooks[type(call.layer)], call.layer))
            if type(call.layer) in hooks
            else call
            for call in rest
        ]
        handed_over = stem[-1].output if stem else self.start
        with tf.name_scope(FLOAT_SCOPE):
            x = graph.replay(stem, self.start, tf.cast(pixels, "float32"), handed_over)
        return graph.replay(rest, handed_over, x, rest[-1].output)

    def stem_lengths(self) -> list[int]:
        """Returns the places where a single tensor goes on, about to be stored in 8 bits."""
        last_use = {id(x): at for at, call in enumerate(self.calls) for x in call.inputs}
        reach = np.maximum.accumulate([last_use.get(id(call.output), 0) for call in self.calls])
        return [
            at
            for at, call in enumerate(self.calls[1:], start=1)
            if isinstance(call.layer, Limit) and max(reach[at - 1], last_use[id(self.start)]) == at
        ]

    def simulate(self, pixels: Tensor) -> Tensor:
        """Runs the network with weights and activations as int8 has them."""
        return self.run(pixels, self.with_rounded_kernel, self.with_rounded_values)

    def with_rounded_values(self, limit: Limit, x: Tensor) -> Tensor:
        if not self.quantization.symmetric:
            return rounded(limit, x)
        peak = max(map(abs, limit.range))
        x = tf.clip_by_value(x, *limit.range)
        return tf.quantization.fake_quant_with_min_max_args(x, -peak, peak, narrow_range=True)

    def with_rounded_kernel(self, each: Filter, x: Tensor) -> Tensor:
        return self._rounded(each)(x)

    def with_constant_kernel(self, each: Filter, x: Tensor) -> Tensor:
        """Applies a filter whose kernel is rounded outside of the graph that is being traced."""
        with tf.init_scope():
            constant = self._rounded(each)
            constant.kernel = np.asarray(constant.kernel)
        return constant(x)

    def _rounded(self, each: Filter) -> Filter:
        """Rounds a kernel as a converter will, and passes gradients straight through."""
        kernel = each.kernel
        largest = 127 if each.is_depthwise else self.quantization.largest_weight
        step = tf.reduce_max(tf.abs(kernel), each.input_axes, keepdims=True) / largest + 1e-30
        error = tf.stop_gradient(tf.round(kernel / step) * step - kernel)
        return Filter(each.apply, kernel + error, each.bias + each.correction)

    def state(self) -> State:
        """Returns what `restore` needs to undo a repair."""
        ours = [
            call.layer
            for call in self.calls
            if isinstance(call.layer, Filter | Limit | Module | Slope)
        ]
        return [(each, dict(vars(each))) for each in (self, *ours)]

    def restore(self, state: State) -> None:
        for each, fields in state:
            each.__dict__.update(fields)
