"""Turns any backbone into one that returns a fine map of features, for segmentation."""

import keras
from keras import layers

from kerasda import graph
from kerasda.backbones.blocks import convolve, normalize
from kerasda.types import Shape, Tensor

PREFIX = "decoder."  # The names of the decoder's layers start with this.
WIDTHS = {2: 16, 4: 32, 8: 48}  # These are by stride. Fine maps must be narrow to be fast.
COARSE_WIDTH = 96


def with_decoder(backbone: keras.Model, input_shape: Shape) -> keras.Model:
    """Adds a feature pyramid over all of the backbone's scales, in layers that quantize well."""
    pixels = keras.Input(input_shape[1:], name="pixels")
    x = None
    for level, features in enumerate(reversed(feature_maps(backbone, pixels))):
        stride, name = input_shape[1] / features.shape[1], f"{PREFIX}{level}"
        width = next((each for at, each in WIDTHS.items() if stride <= at), COARSE_WIDTH)
        y = normalize(convolve(features, f"{name}.lateral", width), f"{name}.lateral_norm")
        if x is not None:
            coarse = normalize(convolve(x, f"{name}.narrow", width), f"{name}.narrow_norm")
            y = layers.Add(name=f"{name}.add")([y, enlarge(coarse, y.shape[1:3], f"{name}.up")])
        y = layers.ReLU(name=f"{name}.relu")(y)
        y = layers.DepthwiseConv2D(3, padding="same", use_bias=False, name=f"{name}.smooth")(y)
        x = normalize(y, f"{name}.smooth_norm", "relu")
    return keras.Model(pixels, x, name=backbone.name)


def weights_of(backbone: keras.Model) -> list[keras.Variable]:
    """Lists the weights of a backbone's decoder, if it has one. They start untrained."""
    parts = getattr(backbone, "layers", [])
    return [weight for part in parts if part.name.startswith(PREFIX) for weight in part.weights]


def feature_maps(backbone: keras.Model, pixels: Tensor) -> list[Tensor]:
    """Applies a backbone, and returns its last map at each scale, the finest first.

    The end of a block is preferred, since it is narrow. A transformer's tokens become one map.
    """
    calls = graph.trace(backbone, start := keras.Input(pixels.shape[1:]))
    found: dict[tuple[int, ...], tuple[bool, Tensor]] = {}
    size, has_weights = pixels.shape[1:3], False
    for layer, _, _, output in calls:
        has_weights |= bool(getattr(layer, "weights", None))
        shape: Shape = getattr(output, "shape", ())
        is_map = len(shape) == 4 and 1 < shape[1] <= size[0] and shape[2] <= size[1]
        size = shape[1:3] if is_map else size
        are_tokens = len(shape) == 3 and shape[1] - size[0] * size[1] in (0, 1)
        ends_block = (
            getattr(layer, "name", "").startswith("block_") and type(layer) is layers.Identity
        )
        if has_weights and (is_map or are_tokens) and ends_block >= found.get(size, (False,))[0]:
            found[size] = ends_block, output
    if not found:
        raise ValueError("Segmentation needs a backbone with feature maps, and this one has none")
    wanted = [output for _, output in found.values()]
    needed = {id(call.output) for call in graph.between(calls, start, wanted, training=False)}
    outputs = graph.replay([x for x in calls if id(x.output) in needed], start, pixels, wanted)
    return [x if x.ndim == 4 else _as_map(x, size) for size, x in zip(found, outputs, strict=True)]


def enlarge(x: Tensor, size: Shape, name: str) -> Tensor:
    """Resizes bilinearly. A whole factor is named where there is one, so that crops fit too."""
    factors = size[0] // x.shape[1], size[1] // x.shape[2]
    if (factors[0] * x.shape[1], factors[1] * x.shape[2]) != tuple(size):
        return layers.Resizing(*size, name=name)(x)
    if factors == (1, 1):
        return x
    return layers.UpSampling2D(factors, interpolation="bilinear", name=name)(x)


def _as_map(tokens: Tensor, size: Shape) -> Tensor:
    patches = layers.Cropping1D((tokens.shape[1] - size[0] * size[1], 0))(tokens)
    return layers.Reshape((*size, tokens.shape[2]))(patches)
