from keras import layers

from kerasda.backbones.blocks import convolve, end_block, normalize
from kerasda.types import Tensor


def digits_cnn(x: Tensor, width: float = 1.0) -> Tensor:
    """Stacks three strided convolutions, for images of up to about 64 pixels a side."""
    for number, (filters, size) in enumerate([(16, 5), (48, 3), (96, 3)], start=1):
        x = convolve(x, f"conv{number}", round(filters * width), size, strides=2)
        x = end_block(normalize(x, f"bn{number}", "relu"), number)
    return layers.Flatten(name="flatten")(x)
