"""Maximum mean discrepancies between source rows `[n, d]` and target rows `[m, d]`."""

import functools
from collections.abc import Sequence

from keras import ops

from kerasda.losses.common import EPSILON, as_rows, gram
from kerasda.types import Tensor

BANDWIDTHS = (0.25, 0.5, 1.0, 2.0, 4.0)


def linear_mmd(source: Tensor, target: Tensor) -> Tensor:
    """Computes `||mean(source) - mean(target)||^2`."""
    return ops.sum(ops.square(ops.mean(as_rows(source), 0) - ops.mean(as_rows(target), 0)))


def mmd(source: Tensor, target: Tensor, bandwidths: Sequence[float] = BANDWIDTHS) -> Tensor:
    """Computes the unbiased squared MMD under a sum of Gaussian kernels. It can be negative.

    `k(a, b) = sum_u exp(-||a - b||^2 / (u m))` over `bandwidths` `u`, where `m`, held constant, is
    the mean squared distance between two different rows of both domains together.
    """
    return joint_mmd([source], [target], [bandwidths])


def joint_mmd(
    sources: Sequence[Tensor], targets: Sequence[Tensor], bandwidths: Sequence[Sequence[float]]
) -> Tensor:
    """Computes `mmd` under the product of one kernel a layer, each with its own `bandwidths`."""
    kernels = map(_gaussian_kernel, map(_joint_gram, sources, targets), bandwidths)
    return _estimate(functools.reduce(ops.multiply, kernels), ops.shape(sources[0])[0])


def tensor_mmd(
    sources: Sequence[Tensor], targets: Sequence[Tensor], bandwidths: Sequence[float] = BANDWIDTHS
) -> Tensor:
    """Computes `mmd` on each input's outer product of several layers, which is never built."""
    products = functools.reduce(ops.multiply, map(_joint_gram, sources, targets))
    return _estimate(_gaussian_kernel(products, bandwidths), ops.shape(sources[0])[0])


def _joint_gram(source: Tensor, target: Tensor) -> Tensor:
    return gram(ops.concatenate([as_rows(source), as_rows(target)]))


def _gaussian_kernel(products: Tensor, bandwidths: Sequence[float]) -> Tensor:
    rows = ops.shape(products)[0]
    norms = ops.sum(products * ops.eye(rows), axis=1)
    distances = ops.relu(norms[:, None] + norms[None, :] - 2 * products)
    scale = ops.stop_gradient(ops.sum(distances) / ops.cast(rows * (rows - 1), "float32"))
    return sum(ops.exp(-distances / (width * scale + EPSILON)) for width in bandwidths)


def _estimate(kernel: Tensor, source_rows: Tensor) -> Tensor:
    def off_diagonal_mean(block: Tensor) -> Tensor:
        mask = 1 - ops.eye(ops.shape(block)[0])
        return ops.sum(block * mask) / ops.maximum(ops.sum(mask), 1)

    return (
        off_diagonal_mean(kernel[:source_rows, :source_rows])
        + off_diagonal_mean(kernel[source_rows:, source_rows:])
        - 2 * ops.mean(kernel[:source_rows, source_rows:])
    )
