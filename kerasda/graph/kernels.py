"""Faster ways to compute some of Keras' layers, with the same results and gradients.

They stand in only for float32 layers of exactly these classes, and never in an exported graph.
"""

import math
from collections import Counter
from functools import partial
from typing import Any

import keras
import tensorflow as tf
from keras import layers, ops

from kerasda.graph.calls import Call
from kerasda.types import Tensor


def substitute(calls: list[Call], wanted: list[Tensor]) -> list[Call]:
    """Returns equivalent calls that make fewer passes over their activations."""
    uses = Counter(map(id, [*wanted, *(x for call in calls for x in call.inputs)]))
    faster: list[Call] = []
    for call in calls:
        layer, output = call.layer, call.output
        if not _is_image_norm(call):
            faster.append(call)
        elif call.kwargs["training"] and layer.trainable:
            faster.append(Call(partial(_normalize, layer), tuple(call.inputs), {}, output))
        elif faster[-1:] and _folds(faster[-1], call) and uses[id(call.inputs[0])] == 1:
            before = faster.pop()
            folded = partial(_convolve_folded, before.layer, layer)
            faster.append(Call(folded, tuple(before.inputs), {}, output))
        else:
            faster.append(call)
    return [
        Call(partial(_multiply, call.layer), tuple(call.inputs), {}, call.output)
        if _is_pointwise(call)
        else call
        for call in faster
    ]


def _is_plain(layer: Any, *classes: type[keras.Layer]) -> bool:
    return (
        type(layer) in classes
        and layer.dtype_policy.name == "float32"
        and layer.activity_regularizer is None
        and getattr(layer, "data_format", "channels_last") == "channels_last"
    )


def _is_image_norm(call: Call) -> bool:
    layer = call.layer
    return (
        _is_plain(layer, layers.BatchNormalization)
        and [(x.ndim, x.dtype) for x in call.inputs] == [(4, "float32")]
        and layer.axis in (-1, 3)
        and layer.epsilon >= 1e-5  # The fused operation would raise a smaller one.
        and not (layer.synchronized or getattr(layer, "renorm", False))
    )


def _folds(convolution: Call, norm: Call) -> bool:
    return (
        _is_plain(convolution.layer, layers.Conv2D, layers.DepthwiseConv2D)
        and convolution.output is norm.inputs[0]
        and convolution.layer.activation is keras.activations.linear
    )


def _is_pointwise(call: Call) -> bool:
    layer = call.layer
    if not _is_plain(layer, layers.Conv2D):
        return False
    return {*layer.kernel_size, *layer.strides, layer.groups} == {1}


def _normalize(layer: layers.BatchNormalization, x: Tensor) -> Tensor:
    """Takes one operation each way, where Keras makes about twenty passes over `x`."""
    y, mean, unbiased = tf.compat.v1.nn.fused_batch_norm(x, *_affine(layer), epsilon=layer.epsilon)
    bias = ops.cast(1 - 1 / math.prod(ops.shape(x)[:-1]), "float32")
    for moving, value in ((layer.moving_mean, mean), (layer.moving_variance, unbiased * bias)):
        moving.assign(moving.value * layer.momentum + value * (1 - layer.momentum))
    return y


def _convolve_folded(layer: Any, norm: layers.BatchNormalization, x: Tensor) -> Tensor:
    """Fixed statistics go into the kernel and a bias, which TensorFlow fuses with an activation."""
    scale, offset = frozen_affine(norm)
    bias = offset + scale * layer.bias if layer.use_bias else offset
    is_depthwise = isinstance(layer, layers.DepthwiseConv2D)
    kernel = layer.kernel * (ops.reshape(scale, layer.kernel.shape[2:]) if is_depthwise else scale)
    convolve = ops.depthwise_conv if is_depthwise else ops.conv
    x = ops.cast(x, "float32")
    y = convolve(x, kernel, layer.strides, layer.padding, "channels_last", layer.dilation_rate)
    return tf.nn.bias_add(y, bias)


def _multiply(layer: layers.Conv2D, x: Tensor) -> Tensor:
    """Convolves by a matrix product, whose gradients a CPU computes up to twice as fast."""
    rows = ops.reshape(ops.cast(x, "float32"), (-1, x.shape[-1]))
    y = rows @ ops.reshape(layer.kernel, (-1, layer.filters))
    y = tf.nn.bias_add(y, layer.bias.value) if layer.use_bias else y
    return layer.activation(ops.reshape(y, (*ops.shape(x)[:-1], layer.filters)))


def frozen_affine(layer: layers.BatchNormalization) -> tuple[Tensor, Tensor]:
    """Computes the factor and the offset of each channel, outside of training."""
    scale, offset = _affine(layer)
    scale /= ops.sqrt(layer.moving_variance + layer.epsilon)
    return scale, offset - scale * layer.moving_mean


def _affine(layer: layers.BatchNormalization) -> tuple[Tensor, Tensor]:
    shape = layer.moving_mean.shape
    return (
        ops.convert_to_tensor(layer.gamma) if layer.scale else ops.ones(shape),
        ops.convert_to_tensor(layer.beta) if layer.center else ops.zeros(shape),
    )
