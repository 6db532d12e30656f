"""Linear resampling as matrix products: faster than gathering, on a CPU and a GPU alike."""

from keras import ops

from kerasda.types import Tensor


def pixel_centres(size: int, dtype: str) -> Tensor:
    """Along one axis, in -0.5..0.5."""
    return (ops.arange(size, dtype=dtype) + 0.5) / size - 0.5


def interpolation(positions: Tensor, size: int) -> Tensor:
    """The weight of each of `size` pixels at each position."""
    pixels = ops.clip((positions + 0.5) * size - 0.5, 0, size - 1)
    return ops.relu(1 - ops.abs(pixels[..., None] - ops.arange(size, dtype=positions.dtype)))
