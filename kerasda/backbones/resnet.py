"""ResNet v1.5, with layers named after the keys of timm's weights."""

from keras import layers

from kerasda.backbones.blocks import convolve, end_block, normalize
from kerasda.types import Tensor


def resnet(x: Tensor, depths: tuple[int, ...], bottleneck: bool) -> Tensor:
    x = normalize(_padded(x, "conv1", 64, 7, strides=2), "bn1", "relu")
    x = layers.MaxPooling2D(3, 2, name="maxpool")(layers.ZeroPadding2D(1, name="maxpool_pad")(x))
    places = [(stage, index) for stage, depth in enumerate(depths) for index in range(depth)]
    for number, (stage, index) in enumerate(places, start=1):
        filters, strides = 64 * 2**stage, 2 if stage and not index else 1
        convolutions = (
            [(filters, 1, 1), (filters, 3, strides), (4 * filters, 1, 1)]
            if bottleneck
            else [(filters, 3, strides), (filters, 3, 1)]
        )
        x = end_block(_residual(x, f"layer{stage + 1}.{index}", convolutions, strides), number)
    return layers.GlobalAveragePooling2D(name="pool")(x)


def _residual(
    inputs: Tensor, name: str, convolutions: list[tuple[int, int, int]], strides: int
) -> Tensor:
    x = inputs
    for number, settings in enumerate(convolutions, start=1):
        x = _padded(x, f"{name}.conv{number}", *settings)
        x = normalize(x, f"{name}.bn{number}", "relu" if number < len(convolutions) else None)
    if x.shape != inputs.shape:
        inputs = convolve(inputs, f"{name}.downsample.0", x.shape[-1], strides=strides)
        inputs = normalize(inputs, f"{name}.downsample.1")
    return layers.ReLU(name=f"{name}.relu")(layers.Add(name=f"{name}.add")([inputs, x]))


def _padded(x: Tensor, name: str, filters: int, size: int, strides: int) -> Tensor:
    """Pads both sides alike as PyTorch does, which `"same"` does not when it strides."""
    if strides == 1:
        return convolve(x, name, filters, size)
    x = layers.ZeroPadding2D(size // 2, name=f"{name}_pad")(x)
    return layers.Conv2D(filters, size, strides, use_bias=False, name=name)(x)
