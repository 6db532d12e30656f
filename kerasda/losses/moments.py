"""Distances between the centred moments of two domains."""

from keras import ops

from kerasda.losses.common import as_rows, gram
from kerasda.types import Tensor


def coral(source: Tensor, target: Tensor) -> Tensor:
    """Computes `||Cov(source) - Cov(target)||_F^2 / (4 d^2)` for rows `[n, d]` and `[m, d]`."""

    def covariance(rows: Tensor) -> Tensor:
        centred = rows - ops.mean(rows, axis=0)
        return gram(ops.transpose(centred)) / ops.maximum(ops.shape(rows)[0] - 1, 1.0)

    return ops.mean(ops.square(covariance(as_rows(source)) - covariance(as_rows(target)))) / 4


def scatter_distance(source: Tensor, target: Tensor, order: int = 2) -> Tensor:
    """Computes the mean over classes of `||S_source - S_target||_F^2`, from `[classes, images, d]`.

    `S` is a class's mean `order`-fold outer product of centred features. Dot products give the
    distance, so the tensors are never built.
    """
    source, target = (ops.cast(x, "float32") for x in (source, target))
    source, target = (x - ops.mean(x, axis=1, keepdims=True) for x in (source, target))
    return (
        ops.mean(gram(source) ** order)
        + ops.mean(gram(target) ** order)
        - 2 * ops.mean(gram(source, target) ** order)
    )
