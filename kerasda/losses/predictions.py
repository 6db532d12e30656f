"""Losses on class predictions `[n, classes]`, which need no labels."""

from keras import ops

from kerasda.losses.common import EPSILON, as_rows, gram
from kerasda.types import Tensor


def entropy(probabilities: Tensor) -> Tensor:
    """Computes `-sum_k p_k log p_k` over the last axis."""
    probabilities = ops.cast(probabilities, "float32")
    return -ops.sum(probabilities * ops.log(probabilities + EPSILON), axis=-1)


def certainty_weights(probabilities: Tensor) -> Tensor:
    """Computes `1 + exp(-entropy)` for each row, held constant."""
    return ops.stop_gradient(1 + ops.exp(-entropy(probabilities)))


def share_divergence(probabilities: Tensor, shares: Tensor) -> Tensor:
    """Computes `KL(mean p || shares)`. With even shares that is `log K - H(mean p)`."""
    mean = ops.mean(as_rows(probabilities), axis=0)
    return -entropy(mean) - ops.sum(mean * ops.log(shares + 1e-4))


def soft_crossentropy(wanted: Tensor, logits: Tensor, temperature: float = 1.0) -> Tensor:
    """Computes the mean of `-sum_k wanted_k log softmax(logits / temperature)_k`."""
    return -ops.mean(ops.sum(wanted * ops.log_softmax(as_rows(logits) / temperature), axis=1))


def class_confusion(logits: Tensor, temperature: float = 2.5) -> Tensor:
    """Computes the off-diagonal share of the row-normalized class correlation `Y^T diag(w) Y`.

    `Y` is `softmax(logits / temperature)` and `w` its `certainty_weights`.
    """
    probabilities = ops.softmax(as_rows(logits) / temperature)
    weighted = probabilities * certainty_weights(probabilities)[:, None]
    correlation = gram(ops.transpose(weighted), ops.transpose(probabilities))
    correlation /= ops.sum(correlation, axis=1, keepdims=True) + EPSILON
    classes = logits.shape[1]
    return ops.sum(correlation * (1 - ops.eye(classes))) / classes


def classifier_discrepancy(first: Tensor, second: Tensor) -> Tensor:
    """Computes the mean absolute difference between two classifiers' probabilities."""
    return ops.mean(ops.abs(as_rows(first) - as_rows(second)))
