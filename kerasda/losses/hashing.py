"""The losses of domain adaptive hashing, on relaxed codes `[n, bits]` in -1..1.

The paper sums over pairs and images. These are means, so their weights suit any batch size.
"""

from keras import ops

from kerasda.losses.common import as_rows, gram
from kerasda.losses.predictions import entropy
from kerasda.types import Tensor


def hash_pairwise(
    codes: Tensor,
    labels: Tensor,
    scale: float = 0.5,
    similar_weight: float = 10.0,
    weights: Tensor = None,
) -> Tensor:
    """Computes the weighted mean over pairs of `softplus(a) - s a`.

    `a` is `scale` times the codes' dot product. `s` is 1 for a pair of one class, which weighs
    `similar_weight`, and 0 for any other, which weighs 1. Any `weights` of its two rows
    multiply that.
    """
    agreement = scale * gram(as_rows(codes))
    similar = ops.cast(labels[:, None] == labels[None, :], "float32")
    importance = 1 + (similar_weight - 1) * similar
    errors = importance * (ops.softplus(agreement) - similar * agreement)
    return ops.sum(errors if weights is None else errors * gram(weights[:, None])) / ops.sum(
        importance
    )


def hash_quantization(codes: Tensor) -> Tensor:
    """Computes the mean squared distance of the entries from their signs."""
    return ops.mean(ops.square(1 - ops.abs(as_rows(codes))))


def hash_entropy(
    source_codes: Tensor, labels: Tensor, target_codes: Tensor, classes: int, scale: float = 1.0
) -> Tensor:
    """Computes the mean entropy of the classes that each target code is drawn to.

    A class's probability is the softmax over all source codes of `scale` times the dot product,
    summed over the source codes of that class.
    """
    attention = ops.softmax(scale * gram(as_rows(target_codes), as_rows(source_codes)))
    return ops.mean(entropy(ops.matmul(attention, ops.one_hot(labels, classes))))
