"""Losses on images `[n, height, width, channels]`."""

from keras import ops

from kerasda.types import Tensor


def masked_pairwise_error(original: Tensor, translated: Tensor, mask: Tensor) -> Tensor:
    """The mean over images of `||e||^2 / k - (sum e)^2 / k^2`.

    `e` is the masked difference and `k` the number of values in an image. A change of brightness
    that is the same everywhere costs nothing.
    """
    error = ops.cast((original - translated) * mask, "float32")
    return ops.mean(ops.var(error, axis=(1, 2, 3)))


def total_variation(images: Tensor) -> Tensor:
    """The mean absolute difference between vertical, plus between horizontal, neighbours."""
    images = ops.cast(images, "float32")
    return ops.mean(ops.abs(images[:, 1:] - images[:, :-1])) + ops.mean(
        ops.abs(images[:, :, 1:] - images[:, :, :-1])
    )
