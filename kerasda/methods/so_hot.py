from collections.abc import Iterator
from typing import Any

import numpy as np
from keras import ops

from kerasda import losses
from kerasda.data import sampling
from kerasda.engine.feed import Feed, Stream
from kerasda.losses.common import unit_length
from kerasda.methods.base import Method
from kerasda.types import Batch, Terms


class SoHoT(Method):
    """Second- and higher-order scatter alignment (Koniusz et al., 2017), from a few target labels.

    `L = task + mean_classes(mean_weight * ||mu_s - mu_t||^2 + weight * mean_r ||S_s^r - S_t^r||^2)`

    `mu` and `S^r` are a class's mean and order-`r` scatter of unit-length bottleneck features.
    Each step aligns up to ten classes. Unlike in the paper, the domains share one stream and the
    classes have no learned weights.

    Args:
        weight: The factor on the scatter term.
        mean_weight: The factor on the term on the means.
        order: The highest `r`; the lowest is 2.
        per_class: How many inputs of each class a batch takes from each domain.
        *args, **kwargs: See `Method`.
    """

    needs_classes = True
    requires = ("source", "target_labelled")
    adapts_on = ("source", "target_labelled", "paired_source")

    def __init__(
        self,
        *args: Any,
        weight: float = 1.0,
        mean_weight: float = 1.0,
        order: int = 3,
        per_class: int = 3,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        if min(order, per_class) < 2:
            raise ValueError(
                f"`order` and `per_class` must be at least 2. Received: {order} and {per_class}"
            )
        self.weight = weight
        self.mean_weight = mean_weight
        self.order = order
        self.per_class = per_class

    def prepare(self, feed: Feed) -> Feed:
        source, target = feed["source"].columns, feed["target_labelled"].columns
        classes = np.intersect1d(source["labels"], target["labels"])
        # The source's own stream stays, for the classes that have no target labels.
        return feed | {
            role: Stream(
                rows, sampling.balanced(rows["labels"], classes, self.per_class, 10, [self.seed])
            )
            for role, rows in (("paired_source", source), ("target_labelled", target))
        }

    def objective_terms(self, batch: Batch) -> Iterator[tuple[str, Terms]]:
        batch = self.network(batch)
        source, target = (
            ops.reshape(features, (-1, self.per_class, features.shape[-1]))
            for role in ("paired_source", "target_labelled")
            for features in [unit_length(batch[role]["bottleneck"])]
        )
        gaps = ops.mean(source, axis=1) - ops.mean(target, axis=1)
        orders = range(2, self.order + 1)
        scatter = sum(losses.scatter_distance(source, target, r) for r in orders) / len(orders)
        terms = {
            "mean_loss": self.mean_weight * ops.mean(ops.sum(ops.square(gaps), axis=1)),
            "scatter_loss": self.weight * scatter,
        }
        yield "joint", self.task_terms(batch) | terms
