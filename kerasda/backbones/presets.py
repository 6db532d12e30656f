"""The named backbones, as plain data, and how to make one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import keras

from kerasda.backbones import mobilenet, pretrained
from kerasda.backbones.conv_m import conv_m
from kerasda.backbones.digits_cnn import digits_cnn
from kerasda.backbones.dinov2 import dinov2
from kerasda.backbones.resnet import resnet
from kerasda.graph import require_supported_keras
from kerasda.types import Tensor

MODEL_PREFIX = "kerasda_"
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Preset:
    architecture: Callable[..., Tensor]
    repository: str | None = None  # On the Hugging Face Hub.
    image_size: int = 224
    compact: bool = True  # Whether its int8 export must succeed.


PRESETS = {
    "digits_cnn": Preset(digits_cnn, image_size=32),
    "conv_m": Preset(conv_m),
    "mobilenet_v2": Preset(mobilenet.mobilenet_v2, "timm/mobilenetv2_100.ra_in1k"),
    "mobilenet_v3_small": Preset(
        partial(mobilenet.mobilenet_v3, stages=mobilenet.V3_SMALL, features=1024),
        "timm/mobilenetv3_small_100.lamb_in1k",
    ),
    "mobilenet_v3_large": Preset(
        partial(mobilenet.mobilenet_v3, stages=mobilenet.V3_LARGE, features=1280),
        "timm/mobilenetv3_large_100.ra_in1k",
    ),
    "resnet18": Preset(
        partial(resnet, depths=(2, 2, 2, 2), bottleneck=False), "timm/resnet18.a1_in1k"
    ),
    "resnet50": Preset(
        partial(resnet, depths=(3, 4, 6, 3), bottleneck=True),
        "timm/resnet50.tv_in1k",
        compact=False,
    ),
    "dinov2_small": Preset(partial(dinov2, width=384), "facebook/dinov2-small", compact=False),
    "dinov2_base": Preset(partial(dinov2, width=768), "facebook/dinov2-base", compact=False),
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
        [1 / (255 * deviation) for deviation in IMAGENET_DEVIATION],
        [-mean / scale for mean, scale in zip(IMAGENET_MEAN, IMAGENET_DEVIATION, strict=True)],
        name="scaling",
    )(pixels)
    backbone = keras.Model(pixels, preset.architecture(scaled, **options), name=MODEL_PREFIX + name)
    if preset.repository:
        pretrained.load(backbone, pretrained.locate(preset.repository, weights))
    default_blocks = 0 if preset.repository else "all"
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
