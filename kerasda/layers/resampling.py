"""Resamples images linearly, in float32. Positions along an axis lie in -0.5..0.5."""

from keras import ops

from kerasda.types import Tensor


def pixel_centres(size: int) -> Tensor:
    return (ops.arange(size, dtype="float32") + 0.5) / size - 0.5


def interpolation(positions: Tensor, size: int) -> Tensor:
    """Returns each pixel's weight at each position. A matrix product is faster than gathering."""
    pixels = _in_pixels(positions, size)
    return ops.relu(1 - ops.abs(pixels[..., None] - ops.arange(size, dtype="float32")))


def sample_rows(images: Tensor, positions: Tensor) -> Tensor:
    """Samples each row at positions `[N, H, W]` of its own, whose matrices would fill memory."""
    count, height, width, channels = ops.shape(images)
    pixels = _in_pixels(positions, width)
    left = ops.floor(pixels)
    starts = ops.reshape(ops.arange(count * height) * width, (count, height, 1))
    flat = ops.reshape(images, (-1, channels))
    first, second = (
        ops.take(flat, starts + ops.cast(column, "int32"), axis=0)
        for column in (left, ops.minimum(left + 1, width - 1))
    )
    return first + (pixels - left)[..., None] * (second - first)


def _in_pixels(positions: Tensor, size: int) -> Tensor:
    return ops.clip((positions + 0.5) * size - 0.5, 0, size - 1)
