"""MobileNetV2, V3 and V4, with layers named after the keys of timm's weights.

Strided layers pad as `"same"`, which edge runtimes do at no cost. That is exactly the original
padding at sizes of 32n + 1 pixels; at others it samples the same filters one pixel further on.
"""

import itertools
from typing import NamedTuple

from keras import layers

from kerasda.backbones.blocks import convolve, end_block, normalize
from kerasda.types import Tensor


class Stage(NamedTuple):
    filters: int
    size: int
    strides: int
    activation: str
    expanded: tuple[int, ...]  # The inner width of each block.
    squeezed: tuple[int, ...] = ()  # The width of each block's squeeze-and-excite, if any.


V2 = [
    Stage(16, 3, 1, "relu6", (32,)),
    Stage(24, 3, 2, "relu6", (96, 144)),
    Stage(32, 3, 2, "relu6", (144, 192, 192)),
    Stage(64, 3, 2, "relu6", (192, 384, 384, 384)),
    Stage(96, 3, 1, "relu6", (384, 576, 576)),
    Stage(160, 3, 2, "relu6", (576, 960, 960)),
    Stage(320, 3, 1, "relu6", (960,)),
]
V3_SMALL = [
    Stage(16, 3, 2, "relu", (16,), (8,)),
    Stage(24, 3, 2, "relu", (72, 88)),
    Stage(40, 5, 2, "hard_silu", (96, 240, 240), (24, 64, 64)),
    Stage(48, 5, 1, "hard_silu", (120, 144), (32, 40)),
    Stage(96, 5, 2, "hard_silu", (288, 576, 576), (72, 144, 144)),
]
V3_LARGE = [
    Stage(16, 3, 1, "relu", (16,)),
    Stage(24, 3, 2, "relu", (64, 72)),
    Stage(40, 5, 2, "relu", (72, 120, 120), (24, 32, 32)),
    Stage(80, 3, 2, "hard_silu", (240, 200, 184, 184)),
    Stage(112, 3, 1, "hard_silu", (480, 672), (120, 168)),
    Stage(160, 5, 2, "hard_silu", (672, 960, 960), (168, 240, 240)),
]
# A universal inverted bottleneck has a depthwise kernel before its expansion and one after it, of
# size 0 where it is left out. Each row holds those two sizes and the expanded width.
V4_SMALL = {
    96: [(5, 5, 192), (0, 3, 192), (0, 3, 192), (0, 3, 192), (0, 3, 192), (3, 0, 384)],
    128: [(3, 3, 576), (5, 5, 512), (0, 5, 512), (0, 5, 384), (0, 3, 512), (0, 3, 512)],
}


def mobilenet_v2(x: Tensor) -> Tensor:
    x = normalize(convolve(x, "conv_stem", 32, 3, strides=2), "bn1", "relu6")
    x = normalize(convolve(_stages(x, V2), "conv_head", 1280), "bn2", "relu6")
    return layers.GlobalAveragePooling2D(name="pool")(x)


def mobilenet_v3(x: Tensor, stages: list[Stage], features: int) -> Tensor:
    x = normalize(convolve(x, "conv_stem", 16, 3, strides=2), "bn1", "hard_silu")
    x = _stages(x, stages)
    name = f"blocks.{len(stages)}.0"
    x = normalize(convolve(x, f"{name}.conv", 6 * x.shape[-1]), f"{name}.bn1", "hard_silu")
    x = layers.GlobalAveragePooling2D(keepdims=True, name="pool")(x)
    x = layers.Conv2D(features, 1, activation="hard_silu", name="conv_head")(x)
    return layers.Flatten(name="flatten")(x)


def mobilenet_v4_small(x: Tensor) -> Tensor:
    x = normalize(convolve(x, "conv_stem", 32, 3, strides=2), "bn1", "relu")
    for row, (wide, narrow) in enumerate([(32, 32), (96, 64)]):
        x = convolve(x, f"blocks.{row}.0.conv", wide, 3, strides=2)
        x = convolve(normalize(x, f"blocks.{row}.0.bn1", "relu"), f"blocks.{row}.1.conv", narrow)
        x = end_block(normalize(x, f"blocks.{row}.1.bn1", "relu"), row + 1)
    numbers = itertools.count(3)
    for row, (filters, blocks) in enumerate(V4_SMALL.items(), start=2):
        for index, sizes in enumerate(blocks):
            x = _universal(x, f"blocks.{row}.{index}", filters, 1 if index else 2, *sizes)
            x = end_block(x, next(numbers))
    x = normalize(convolve(x, "blocks.4.0.conv", 960), "blocks.4.0.bn1", "relu")
    x = layers.GlobalAveragePooling2D(keepdims=True, name="pool")(x)
    x = normalize(convolve(x, "conv_head", 1280), "norm_head", "relu")
    return layers.Flatten(name="flatten")(x)


def _universal(
    inputs: Tensor, name: str, filters: int, strides: int, before: int, after: int, width: int
) -> Tensor:
    def depthwise(x: Tensor, part: str, size: int, strides: int, activation: str | None) -> Tensor:
        x = layers.DepthwiseConv2D(size, strides, "same", use_bias=False, name=f"{part}.conv")(x)
        return normalize(x, f"{part}.bn", activation)

    x = depthwise(inputs, f"{name}.dw_start", before, 1, None) if before else inputs
    x = normalize(convolve(x, f"{name}.pw_exp.conv", width), f"{name}.pw_exp.bn", "relu")
    x = depthwise(x, f"{name}.dw_mid", after, strides, "relu") if after else x
    x = normalize(convolve(x, f"{name}.pw_proj.conv", filters), f"{name}.pw_proj.bn")
    return layers.Add(name=f"{name}.add")([inputs, x]) if x.shape == inputs.shape else x


def _stages(x: Tensor, stages: list[Stage]) -> Tensor:
    places = [(row, i) for row, stage in enumerate(stages) for i in range(len(stage.expanded))]
    for number, (row, index) in enumerate(places, start=1):
        x = end_block(_inverted_residual(x, f"blocks.{row}.{index}", stages[row], index), number)
    return x


def _inverted_residual(inputs: Tensor, name: str, stage: Stage, index: int) -> Tensor:
    x, width = inputs, stage.expanded[index]
    norms = (f"{name}.bn{number}" for number in (1, 2, 3))
    expands = width != inputs.shape[-1]
    if expands:
        x = normalize(convolve(x, f"{name}.conv_pw", width), next(norms), stage.activation)
    x = layers.DepthwiseConv2D(
        stage.size, 1 if index else stage.strides, "same", use_bias=False, name=f"{name}.conv_dw"
    )(x)
    x = normalize(x, next(norms), stage.activation)
    if stage.squeezed:
        x = _squeeze_and_excite(x, f"{name}.se", stage.squeezed[index])
    x = convolve(x, f"{name}.conv_pwl" if expands else f"{name}.conv_pw", stage.filters)
    x = normalize(x, next(norms))
    return layers.Add(name=f"{name}.add")([inputs, x]) if x.shape == inputs.shape else x


def _squeeze_and_excite(x: Tensor, name: str, units: int) -> Tensor:
    gate = layers.GlobalAveragePooling2D(keepdims=True, name=f"{name}.pool")(x)
    gate = layers.Conv2D(units, 1, activation="relu", name=f"{name}.conv_reduce")(gate)
    expand = layers.Conv2D(x.shape[-1], 1, activation="hard_sigmoid", name=f"{name}.conv_expand")
    return layers.Multiply(name=f"{name}.gate")([x, expand(gate)])
