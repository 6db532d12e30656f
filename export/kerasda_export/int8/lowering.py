"""Rewrites a Keras model's calls as what integer runtimes compute: filters, and limited ranges.

Layers that are not known here stay as they are, and the converters calibrate those.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import activations, layers, ops

from kerasda.graph import Call
from kerasda.graph.kernels import frozen_affine
from kerasda.layers import ConvM
from kerasda.types import Tensor

CLAMPS = {activations.relu: (0, np.inf), activations.relu6: (0, 6)}
REQUANTIZING = (layers.Add, layers.Multiply, layers.GlobalAveragePooling2D)


@dataclass(eq=False)
class Filter:
    """A convolution or a dense layer, with any batch normalization folded in."""

    apply: Callable[[Tensor, Tensor], Tensor]
    kernel: Tensor
    bias: Tensor
    is_depthwise: bool = False
    correction: Any = 0.0  # What is added to the bias once the kernel is rounded.

    def __call__(self, x: Tensor) -> Tensor:
        return tf.nn.bias_add(self.apply(x, self.kernel), self.bias)

    @property
    def input_axes(self) -> tuple[int, ...]:
        """Returns the axes of the kernel that an output channel sums over."""
        return (0, 1) if self.is_depthwise else tuple(range(len(self.kernel.shape) - 1))

    def scale_outputs(self, factors: Any) -> None:
        shape = self.kernel.shape[2:] if self.is_depthwise else -1
        self.kernel = self.kernel * np.reshape(factors, shape)
        self.bias = self.bias * factors

    def scale_inputs(self, factors: np.ndarray) -> None:
        self.kernel = self.kernel * factors[:, None]


@dataclass(eq=False)
class Limit:
    """A tensor that is stored in 8 bits. Its range also does the work of a ReLU.

    Attributes:
        clamp: What the float model cuts it to.
        floor: For each channel, the value below which nothing later can tell a difference.
        is_fixed: Whether the range follows from a formula, and not from calibration.
        is_marked: Whether converters are told the range. After a concatenation, that would
            requantize each part, which XNNPACK refuses for a part that is nearly dead.
        range: What its 256 levels span, once chosen.
        peaks: Each channel's largest magnitude on the images that chose the range.
    """

    clamp: tuple[float, float] = (-np.inf, np.inf)
    floor: Any = -np.inf
    is_fixed: bool = False
    is_marked: bool = True
    range: tuple[float, float] = (-np.inf, np.inf)
    peaks: Any = None

    def __call__(self, x: Tensor) -> Tensor:
        if np.isinf(self.clamp[1]):
            return tf.nn.relu(x) if self.clamp[0] == 0 else x
        return tf.clip_by_value(x, *self.clamp)


@dataclass(eq=False)
class Slope:
    """A factor for each channel. Runtimes store them all in the same 256 levels."""

    factors: np.ndarray
    is_depthwise = True

    def __call__(self, x: Tensor) -> Tensor:
        return x * self.factors

    def scale_inputs(self, factors: np.ndarray) -> None:
        self.factors = self.factors * factors


@dataclass(eq=False)
class Module:
    """A `ConvM` whose channels can be rescaled. The converters calibrate its inside."""

    layer: ConvM
    weights: list[list[np.ndarray]]
    is_depthwise = False

    def __call__(self, x: Tensor) -> Tensor:
        return self.layer.convolve(x, self.weights)

    def scale_outputs(self, factors: np.ndarray) -> None:
        parts = np.split(factors, np.cumsum([last.shape[-1] for *_, last in self.weights])[:-1])
        pairs = zip(self.weights, parts, strict=True)
        self.weights = [[*others, last * part] for (*others, last), part in pairs]

    def scale_inputs(self, factors: np.ndarray) -> None:
        self.weights = [[first * factors[:, None], *others] for first, *others in self.weights]


@dataclass
class Flatten:
    width: int

    def __call__(self, x: Tensor) -> Tensor:
        return tf.reshape(x, (-1, self.width))


def lower(calls: list[Call]) -> list[Call]:
    """Returns equivalent calls for inference."""
    lowered = [each for call in _without_idle_layers(calls) for each in _split(call)]
    lowered = [each for call in _merged(lowered, _fold_norm) for each in _norm_as_filter(call)]
    for merge in (_lower_activation, _fold_scaling):
        lowered = _merged(lowered, merge)
    return _limited(lowered)


def consumers(calls: list[Call], tensor: Tensor) -> list[Call]:
    return [call for call in calls if any(x is tensor for x in call.inputs)]


def _without_idle_layers(calls: list[Call]) -> list[Call]:
    """Drops casts, dropout and the like, which would hide which layers follow each other."""
    same: dict[int, Tensor] = {}
    kept = []
    for call in calls:
        args, kwargs = keras.tree.map_structure(lambda x: same.get(id(x), x), call[1:3])
        is_cast = isinstance(call.layer, partial) and args[0].dtype == call.output.dtype
        is_idle = is_cast or type(call.layer) in (layers.Dropout, layers.Identity)
        if is_idle:
            same[id(call.output)] = args[0]
        else:
            kept.append(call._replace(args=args, kwargs=kwargs))
    return kept


def _split(call: Call) -> list[Call]:
    """Splits a layer with a kernel into a `Filter` and its activation."""
    layer = call.layer
    if getattr(layer, "data_format", "channels_last") != "channels_last":
        return [call]
    if type(layer) is layers.Flatten:  # Keras' own computes its shape at run time.
        return [call._replace(layer=Flatten(call.output.shape[1]), kwargs={})]
    if type(layer) is ConvM:
        kernels = [[np.array(kernel) for kernel in branch] for branch in layer.kernels]
        return [_call(Module(layer, kernels), call.inputs[0], call.output)]
    if type(layer) is layers.Dense and call.output.ndim == 2:
        apply = ops.matmul
    elif (
        type(layer) in (layers.Conv2D, layers.DepthwiseConv2D) and getattr(layer, "groups", 1) == 1
    ):
        apply = partial(
            ops.conv if type(layer) is layers.Conv2D else ops.depthwise_conv,
            strides=layer.strides,
            padding=layer.padding,
            dilation_rate=layer.dilation_rate,
        )
    else:
        return [call]
    bias = np.array(layer.bias) if layer.use_bias else np.zeros(call.output.shape[-1], np.float32)
    lowered = Filter(apply, np.array(layer.kernel), bias, type(layer) is layers.DepthwiseConv2D)
    if layer.activation is activations.linear:
        return [_call(lowered, call.inputs[0], call.output)]
    first = _call(lowered, call.inputs[0], _like(call.output))
    return [first, _call(layers.Activation(layer.activation), first.output, call.output)]


def _merged(calls: list[Call], merge: Callable[[Call, Call], list[Call] | None]) -> list[Call]:
    """Offers `merge` each call with its only reader, and puts what it returns in their place."""
    merged, absorbed = [], set()
    for call in calls:
        if id(call) not in absorbed:
            readers = consumers(calls, call.output)
            both = merge(call, readers[0]) if len(readers) == 1 else None
            merged += both or [call]
            absorbed |= {id(readers[0])} if both else set()
    return merged


def _fold_scaling(first: Call, second: Call) -> list[Call] | None:
    """Moves a scale into the next filter. The offset stays, as zero padding comes after it."""
    scaling, target = first.layer, second.layer
    if type(scaling) is not layers.Rescaling or not isinstance(target, Filter):
        return None
    # Runtimes are slow to broadcast three numbers, so the offset is as long as a row.
    scale, offset = (
        np.broadcast_to(np.float32(x), first.output.shape[2:] or first.output.shape[1:])
        for x in (scaling.scale, scaling.offset)
    )
    if first.output.ndim != 4 or not scale.all() or np.ptp(scale, axis=0).any():
        return None
    target.scale_inputs(scale[0])
    if not offset.any():
        return [_call(target, first.inputs[0], second.output)]
    return [_call(partial(tf.add, y=offset / scale), first.inputs[0], first.output), second]


def _fold_norm(first: Call, second: Call) -> list[Call] | None:
    target, norm = first.layer, second.layer
    if not isinstance(target, Filter) or type(norm) is not layers.BatchNormalization:
        return None
    if norm.axis not in (-1, second.output.ndim - 1):
        return None
    scale, offset = map(np.array, frozen_affine(norm))
    target.scale_outputs(scale)
    target.bias = target.bias + offset
    return [first._replace(output=second.output)]


def _norm_as_filter(call: Call) -> list[Call]:
    """Makes a filter of batch normalization, whose factors would else share one 8-bit scale."""
    if type(call.layer) is not layers.BatchNormalization or call.output.ndim != 4:
        return [call]
    # TFLite's converter gets a 1x1 depthwise kernel wrong.
    kernel = np.zeros((3, 3, call.output.shape[-1], 1), np.float32)
    kernel[1, 1] = 1
    apply = partial(ops.depthwise_conv, padding="same")
    identity = Filter(apply, kernel, kernel[0, 0, :, 0], is_depthwise=True)
    return _fold_norm(_call(identity, call.inputs[0], call.output), call) or [call]


def _lower_activation(first: Call, second: Call) -> list[Call] | None:
    source, layer = first.layer, second.layer
    function = layer.activation if type(layer) is layers.Activation else None
    clamp = CLAMPS.get(function)
    if type(layer) is layers.ReLU and not (layer.negative_slope or layer.threshold):
        clamp = (0, layer.max_value or np.inf)
    if clamp and isinstance(source, (Filter, *REQUANTIZING)):
        return [first, _call(Limit(clamp), first.output, second.output)]
    if not isinstance(source, Filter):
        return None
    if function is activations.hard_sigmoid:
        source.bias = source.bias + 3
        source.scale_outputs(np.full_like(source.bias, 1 / 6))
        return [first, _call(_gate(), first.output, second.output)]
    if function is activations.hard_silu:
        return [first, *_hard_swish(first.output, second.output)]
    return None


def _hard_swish(given: Tensor, output: Tensor) -> list[Call]:
    """Spells out `x * clip(x / 6 + 1 / 2, 0, 1)`, as integer hard-swish kernels are slow."""
    ones = np.ones(given.shape[-1], np.float32)
    calls = [_call(Limit(floor=-3 * ones), given, x := _like(given))]
    slope = [Slope(ones / 6), Limit(range=(-0.505, 0.505), is_fixed=True)]
    for operation in (*slope, partial(tf.add, y=0.5), _gate()):
        calls.append(_call(operation, calls[-1].output, _like(given)))
    return [*calls, Call(layers.Multiply(), ([x, calls[-1].output],), {}, output)]


def _gate() -> Limit:
    return Limit(clamp=(0, 1), range=(0, 1), is_fixed=True)


def _limited(calls: list[Call]) -> list[Call]:
    """Gives a `Limit` to each tensor whose range is ours to choose, and has none yet."""
    limited = []
    for call in calls:
        readers = [each.layer for each in consumers(calls, call.output)]
        is_free = isinstance(call.layer, (Filter, Module, *REQUANTIZING))
        if is_free and not any(isinstance(each, Limit | layers.Concatenate) for each in readers):
            inner = _like(call.output)
            limit = Limit(is_marked=not isinstance(call.layer, Module))
            limited += [call._replace(output=inner), _call(limit, inner, call.output)]
        else:
            limited.append(call)
    return limited


def _call(operation: Any, given: Tensor, output: Tensor) -> Call:
    return Call(operation, (given,), {}, output)


def _like(tensor: Tensor) -> Tensor:
    return keras.KerasTensor(tensor.shape, tensor.dtype)
