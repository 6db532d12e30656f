"""Losses on the logits of a discriminator or a rival classifier."""

from keras import ops

from kerasda.losses.common import as_rows
from kerasda.types import Tensor


def domain_crossentropy(
    source_logits: Tensor,
    target_logits: Tensor,
    source_weights: Tensor = None,
    target_weights: Tensor = None,
) -> Tensor:
    """Computes binary cross-entropy with the source as class 1. Each domain counts for half.

    The logits are `[n, 1]` and `[m, 1]`; weights, if any, are `[n]` and `[m]` and are normalized
    within each domain.
    """

    def average(losses: Tensor, weights: Tensor) -> Tensor:
        losses = ops.mean(losses, axis=1)
        return ops.mean(losses) if weights is None else ops.sum(losses * weights) / ops.sum(weights)

    return (
        average(ops.softplus(-as_rows(source_logits)), source_weights)
        + average(ops.softplus(as_rows(target_logits)), target_weights)
    ) / 2


def domain_confusion(source_logits: Tensor, target_logits: Tensor) -> Tensor:
    """Computes cross-entropy against even odds for every input. Its least value is `log 2`."""
    return (
        domain_crossentropy(source_logits, target_logits)
        + domain_crossentropy(target_logits, source_logits)
    ) / 2


def margin_disparity(
    source_logits: Tensor,
    source_rival_logits: Tensor,
    target_logits: Tensor,
    target_rival_logits: Tensor,
    margin: float = 4.0,
) -> Tensor:
    """Rewards a rival classifier for agreeing with the main one on the source, not the target.

    With `p` the rival's probability for the main classifier's choice:
    `margin * mean_source(-log p) + mean_target(-log(1 - p))`.
    """

    def log_agreement(logits: Tensor, rival_logits: Tensor) -> Tensor:
        choice = ops.one_hot(ops.argmax(logits, axis=1), logits.shape[1])
        return ops.sum(choice * ops.log_softmax(as_rows(rival_logits)), axis=1)

    on_source = log_agreement(source_logits, source_rival_logits)
    on_target = log_agreement(target_logits, target_rival_logits)
    return -margin * ops.mean(on_source) - ops.mean(ops.log(1 - ops.exp(on_target) + 1e-6))
