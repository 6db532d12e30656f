"""The named backbones, as plain data, and how to make one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import keras

from kerasda.backbones import mobilenet, pretrained, siglip
from kerasda.backbones.conv_m import conv_m
from kerasda.backbones.digits_cnn import digits_cnn
from kerasda.backbones.dinov2 import dinov2
from kerasda.backbones.pretrained import Published
from kerasda.backbones.resnet import resnet
from kerasda.graph import require_supported_keras
from kerasda.types import Tensor

MODEL_PREFIX = "kerasda_"


@dataclass(frozen=True)
class Preset:
    """All that is known about a named backbone.

    Attributes:
        architecture: Maps a tensor of normalized images to one of features.
        published: Where its pretrained weights are, if it has any.
        image_size: The default side of its input.
        compact: Whether it is meant for a device, so that its int8 export must succeed.
        student_sides: The sides that the recipe tries for it, the most accurate first.
        student_blocks: How many of its last blocks learn when it is the recipe's student.
        is_transformer: Whether it is one, in which case a CPU runs it faster with int8 weights.
        mean: What is subtracted from each channel of an image in 0..1.
        deviation: What each channel is then divided by.
    """

    architecture: Callable[..., Tensor]
    published: Published | None = None
    image_size: int = 224
    compact: bool = True
    student_sides: tuple[int, ...] = (160, 128, 96, 64)
    student_blocks: int = 7
    is_transformer: bool = False
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    deviation: tuple[float, ...] = (0.229, 0.224, 0.225)


PRESETS = {
    "digits_cnn": Preset(digits_cnn, image_size=32),
    "conv_m": Preset(conv_m),
    "mobilenet_v2": Preset(
        mobilenet.mobilenet_v2,
        Published("timm/mobilenetv2_100.ra_in1k", "5afa12513b048c79b9147a5d210e9bdc50035481"),
        student_sides=(192, 144, 112),
    ),
    "mobilenet_v3_small": Preset(
        partial(mobilenet.mobilenet_v3, stages=mobilenet.V3_SMALL, features=1024),
        Published(
            "timm/mobilenetv3_small_100.lamb_in1k", "76b303ec28c466e9df37f4745dfb7aef20ab87ae"
        ),
    ),
    "mobilenet_v3_large": Preset(
        partial(mobilenet.mobilenet_v3, stages=mobilenet.V3_LARGE, features=1280),
        Published("timm/mobilenetv3_large_100.ra_in1k", "96f46a1c52932f27492dff66c72378eb99b443a7"),
        student_sides=(224, 160),
    ),
    "mobilenet_v4_small": Preset(
        mobilenet.mobilenet_v4_small,
        Published(
            "timm/mobilenetv4_conv_small.e2400_r224_in1k",
            "331fb803779522b685cf942e15f914fb6741c1eb",
        ),
        student_sides=(192, 160, 128),
    ),
    "resnet18": Preset(
        partial(resnet, depths=(2, 2, 2, 2), bottleneck=False),
        Published("timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf"),
    ),
    "resnet50": Preset(
        partial(resnet, depths=(3, 4, 6, 3), bottleneck=True),
        Published(
            "timm/resnet50.tv_in1k", "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa", "BSD-3-Clause"
        ),
        compact=False,
    ),
    "dinov2_small": Preset(
        partial(dinov2, width=384),
        Published("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
        compact=False,
        is_transformer=True,
    ),
    "dinov2_base": Preset(
        partial(dinov2, width=768),
        Published("facebook/dinov2-base", "f9e44c814b77203eaa57a6bdbbd535f21ede1415"),
        compact=False,
        is_transformer=True,
    ),
    "siglip2_base": Preset(
        siglip.image_tower,
        Published("google/siglip2-base-patch16-224", "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"),
        compact=False,
        is_transformer=True,
        mean=(0.5, 0.5, 0.5),
        deviation=(0.5, 0.5, 0.5),
    ),
}


def create(
    name: str,
    image_size: int | tuple[int, int] | None = None,
    trainable_blocks: int | str | None = None,
    weights: str | Path | None = None,
    **options: Any,
) -> keras.Model:
    """Makes a named backbone, with its pretrained weights if it has any.

    Its blocks end in layers named `block_1`, `block_2` and so on.

    Args:
        name: One of `PRESETS`.
        image_size: A side, or a height and a width. Defaults to the preset's.
        trainable_blocks: How many of the last blocks learn: 0 freezes the whole backbone and
            `"all"` none of it. By default a pretrained backbone is frozen.
        weights: A folder that holds `model.safetensors`, to use in place of the Hugging Face Hub.
        **options: The architecture's own, such as the `width` of `conv_m` and `digits_cnn`.

    Example:

    >>> create("conv_m", image_size=32, width=0.25).output_shape
    (None, 176)
    """
    require_supported_keras()
    preset = preset_named(name)
    size = image_size or preset.image_size
    pixels = keras.Input((size, size, 3) if isinstance(size, int) else (*size, 3), name="pixels")
    scaled = keras.layers.Rescaling(
        [1 / (255 * deviation) for deviation in preset.deviation],
        [-mean / scale for mean, scale in zip(preset.mean, preset.deviation, strict=True)],
        name="scaling",
    )(pixels)
    backbone = keras.Model(pixels, preset.architecture(scaled, **options), name=MODEL_PREFIX + name)
    if preset.published:
        pretrained.load(backbone, preset.published.locate(weights))
    default_blocks = 0 if preset.published else "all"
    _freeze(backbone, default_blocks if trainable_blocks is None else trainable_blocks)
    return backbone


def resolve(backbone: str | keras.Model, **options: Any) -> keras.Model:
    """Creates a named backbone, or checks one that is the user's own."""
    if isinstance(backbone, str):
        return create(backbone, **options)
    if not isinstance(backbone, keras.Layer):
        raise TypeError(f"`backbone` must be a name or a Keras model. Received: {backbone!r}")
    if given := [name for name, value in options.items() if value is not None]:
        raise ValueError(f"`{given[0]}` is only for a backbone that is given by name")
    for side in ("input", "output") if isinstance(backbone, keras.Function) else ():
        if keras.tree.is_nested(held := getattr(backbone, side)) and (
            isinstance(held, dict) or len(held) > 1
        ):
            raise ValueError(f"`backbone` must have one {side}, not a dictionary or a list of them")
    return backbone


def preset_named(name: str) -> Preset:
    if name not in PRESETS:
        raise ValueError(f"Unknown backbone {name!r}. Choose from: {', '.join(PRESETS)}")
    return PRESETS[name]


def preset_of(backbone: keras.Model) -> Preset | None:
    """Returns the preset that made a backbone, or `None` for a user's own."""
    is_ours = backbone.name.startswith(MODEL_PREFIX)
    return PRESETS.get(backbone.name.removeprefix(MODEL_PREFIX)) if is_ours else None


def _freeze(backbone: keras.Model, trainable_blocks: int | str) -> None:
    if trainable_blocks == "all":
        return
    if not isinstance(trainable_blocks, int) or trainable_blocks < 0:
        raise ValueError(
            f'`trainable_blocks` must be a count or "all". Received: {trainable_blocks!r}'
        )
    ends = [at + 1 for at, layer in enumerate(backbone.layers) if layer.name.startswith("block_")]
    if trainable_blocks == 0:
        backbone.trainable = False
    elif trainable_blocks < len(ends):
        for layer in backbone.layers[: ends[-1 - trainable_blocks]]:
            layer.trainable = False
