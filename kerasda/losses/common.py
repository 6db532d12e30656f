"""Steps that several losses share."""

from keras import ops

from kerasda.types import Tensor

EPSILON = 1e-8


def as_rows(x: Tensor) -> Tensor:
    """Returns one float32 vector an input. Feature maps and tokens are averaged over positions."""
    x = ops.cast(x, "float32")
    return ops.mean(x, axis=tuple(range(1, ops.ndim(x) - 1))) if ops.ndim(x) > 2 else x


def gram(x: Tensor, y: Tensor | None = None) -> Tensor:
    """Computes the dot product of each row of `x` with each row of `y`, by default `x` itself."""
    return ops.matmul(x, ops.swapaxes(x if y is None else y, -1, -2))


def unit_scale(source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Divides both domains' rows by the one number that makes their mean variance 1.

    Each domain's variance is about its own mean, or moving the two apart would shrink both.
    """
    source, target = as_rows(source), as_rows(target)
    scale = ops.rsqrt(ops.mean(ops.var(source, axis=0) + ops.var(target, axis=0)) / 2 + EPSILON)
    return source * scale, target * scale


def unit_length(x: Tensor) -> Tensor:
    x = as_rows(x)
    return x * ops.rsqrt(ops.sum(ops.square(x), axis=1, keepdims=True) + EPSILON)
