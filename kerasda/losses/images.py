"""Losses on images `[n, height, width, channels]`."""

from keras import ops

from kerasda.types import Tensor


def masked_pairwise_error(original: Tensor, translated: Tensor, mask: Tensor) -> Tensor:
    """Computes the mean over images of `||e||^2 / k - (sum e)^2 / k^2`.

    `e` is the masked difference and `k` the number of values in an image. A change of brightness
    that is the same everywhere costs nothing.
    """
    error = ops.cast((original - translated) * mask, "float32")
    return ops.mean(ops.var(error, axis=(1, 2, 3)))


def total_variation(images: Tensor) -> Tensor:
    """Adds the mean absolute differences between vertical and between horizontal neighbours."""
    images = ops.cast(images, "float32")
    return ops.mean(ops.abs(images[:, 1:] - images[:, :-1])) + ops.mean(
        ops.abs(images[:, :, 1:] - images[:, :, :-1])
    )
