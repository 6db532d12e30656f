from collections.abc import Iterator
from typing import Any

import numpy as np
from keras import ops

from kerasda import losses
from kerasda.engine.feed import Feed, Stream
from kerasda.methods import parts
from kerasda.methods.base import Method
from kerasda.selection import assign_to_prototypes
from kerasda.selection.geometry import mutual_neighbours
from kerasda.types import Batch, Shape, Terms

CLEAR_SHIFT = 0.2  # The total variation between two domains' class shares.


class NeighbourhoodConsistency(Method):
    """Target inputs that lie close together get the same class, in estimated proportions.

    `L = task + ramp * (-weight * log <p, p_neighbour> + share_weight * KL(mean p || shares))`

    Before each epoch it finds every target input's mutual nearest neighbours, and estimates the
    target's class shares with `kerasda.selection.assign_to_prototypes`, so classes may be rare or
    absent. Both use the backbone's features if it is frozen, and else the bottleneck. A bottleneck
    confirms the model's own errors, so there the source's shares stand until the estimate differs
    from them by `CLEAR_SHIFT`.

    Args:
        weight: The factor on the agreement between neighbours.
        share_weight: The factor on the agreement with the shares. Defaults to 0.5 on a frozen
            backbone, or else to 1.
        neighbours: How many neighbours an input may have.
        warmup: Defaults to 0.4 if the backbone learns, since its first neighbours would share a
            background rather than a class, and else to 0.
        *args, **kwargs: See `Method`.
    """

    needs_classes = True
    adapts_on = ("source", "target", "target_labelled", "neighbour")

    def __init__(
        self,
        *args: Any,
        weight: float = 0.5,
        share_weight: float | None = None,
        neighbours: int = 5,
        warmup: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, warmup=warmup or 0.0, **kwargs)
        self.warmup = self.or_default(warmup, if_frozen=0.0, if_learning=0.4)
        self.weight = weight
        self.share_weight = self.or_default(share_weight, if_frozen=0.5, if_learning=1.0)
        self.neighbours = neighbours

    def build_parts(self, shapes: dict[str, Shape]) -> None:
        self.shares = self.add_weight(shapes["logits"][1:], "ones", trainable=False, autocast=False)

    def prepare(self, feed: Feed) -> Feed:
        return feed | {"neighbour": feed["target"]}  # Until the neighbours are found.

    def before_adapting(self, feed: Feed) -> Feed:
        layer = "bottleneck" if self.backbone.trainable_weights else "features"
        if layer == "features" and feed["neighbour"].sampler is not feed["target"].sampler:
            return feed
        labelled = feed["source"].sample(parts.SAMPLE_ROWS)
        (source,) = self.network.infer(labelled, [layer])
        (target,) = self.network.infer(feed["target"].columns, [layer])
        (num_classes,) = self.shares.shape
        belief = assign_to_prototypes(source, labelled["labels"], target, num_classes)
        shares, usual = belief.mean(axis=0), np.eye(num_classes)[labelled["labels"]].mean(axis=0)
        if layer == "bottleneck":
            is_clear = (
                self.schedule.position.step and np.abs(shares - usual).sum() / 2 > CLEAR_SHIFT
            )
            shares = shares if is_clear else usual
        self.shares.assign(shares)
        table = mutual_neighbours(target, self.neighbours)

        def sample(steps: range) -> np.ndarray:
            return table[feed["target"].sampler(steps), np.array(steps)[:, None] % self.neighbours]

        return feed | {"neighbour": Stream(feed["target"].columns, sample)}

    def objective_terms(self, batch: Batch) -> Iterator[tuple[str, Terms]]:
        batch = self.network(batch)
        own, neighbours = batch["target"]["outputs"], batch["neighbour"]["outputs"]
        disagreement = -ops.mean(ops.log(ops.sum(own * neighbours, axis=1) + 1e-6))
        divergence = losses.share_divergence(ops.concatenate([own, neighbours]), self.shares)
        terms = {
            "neighbour_loss": self.weight * self.schedule.ramp() * disagreement,
            "share_loss": self.share_weight * self.schedule.ramp() * divergence,
        }
        yield "joint", self.task_terms(batch) | terms
