"""MobileNetV2 and V3, with layers named after the keys of timm's weights.

Strided layers pad as `"same"`, which edge runtimes do at no cost. That is exactly the original
padding at sizes of 32n + 1 pixels; at others it samples the same filters one pixel further on.
"""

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
