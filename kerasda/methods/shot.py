from collections.abc import Iterator
from typing import Any

import numpy as np
from keras import ops

from kerasda import losses
from kerasda.engine.feed import Feed
from kerasda.losses.common import as_rows, gram, unit_length
from kerasda.methods import parts
from kerasda.methods.base import Method, Objectives
from kerasda.selection.presence import doubtful_classes, rare_classes
from kerasda.selection.prototypes import PRIOR_VOTES
from kerasda.types import Batch, Shape, Tensor, Terms

RARE_VOTES = 0.1  # With the usual prior, many rare classes would claim much of a small target.


class SHOT(Method):
    """Source hypothesis transfer (Liang et al., 2020): adapts without seeing the source.

    The warm-up trains on the source. Then the classifier is fixed, and on the target alone the
    encoder minimizes `mean H(p) + KL(mean p || shares) + weight * CE(pseudo-labels)`. An input's
    pseudo-label is the nearest of the class centroids, which are found again for each epoch. The
    paper takes the shares to be even; ours are those of the pseudo-labels, since even ones split
    the common classes of a target. A class that the target seems to lack gets no centroid.

    Given a trained `backbone` and `head`, call `fit(target=...)` with no source at all.

    Args:
        weight: The factor on the pseudo-label term.
        encoder_rate: The learning rate on the target, as a share of the optimizer's. Defaults to
            0.3 on a frozen backbone, else to 0.03, as a whole network would merge classes.
        *args, **kwargs: See `Method`.
    """

    needs_classes = True
    adapts_on = ("target", "target_labelled")
    requires = ("target",)

    def __init__(
        self,
        *args: Any,
        weight: float = 0.3,
        encoder_rate: float | None = None,
        warmup: float = 0.5,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, warmup=warmup, **kwargs)
        self.weight = weight
        self.encoder_rate = self.or_default(encoder_rate, if_frozen=0.3, if_learning=0.03)
        self.has_new_head = self.head is None

    def build_parts(self, shapes: dict[str, Shape]) -> None:
        shape = (shapes["logits"][-1], shapes["bottleneck"][-1])
        self.centroids = self.add_weight(shape, "zeros", trainable=False, autocast=False)
        self.shares = self.add_weight(shape[:1], "ones", trainable=False, autocast=False)

    def prepare(self, feed: Feed) -> Feed:
        if "source" not in feed and self.has_new_head and not self.schedule.position.step:
            raise ValueError("SHOT needs a source, or a `head` that was trained on one")
        return feed

    def before_adapting(self, feed: Feed) -> Feed:
        target = feed["target"].sample(parts.SAMPLE_ROWS)
        features, membership = self.network.infer(target, ["bottleneck", "outputs"])
        features = unit_length(features)
        is_rare = rare_classes(membership)
        membership = membership * ~(is_rare & doubtful_classes(membership))
        for _ in range(2):  # From soft predictions, then from the hard assignments that follow.
            self.centroids.assign(unit_length(ops.matmul(ops.transpose(membership), features)))
            membership = self._pseudo_labels(features)
        prior = np.where(is_rare, RARE_VOTES, PRIOR_VOTES).astype(np.float32)
        counts = ops.sum(membership, axis=0) + prior
        self.shares.assign(counts / ops.sum(counts))
        return feed

    def _pseudo_labels(self, features: Tensor) -> Tensor:
        return ops.one_hot(ops.argmax(gram(features, self.centroids), axis=1), self.num_classes)

    def objectives(self) -> Objectives:
        return {"encoder": self.network.encoder_weights}

    def objective_rate(self, objective: str) -> float:
        return self.encoder_rate if objective == "encoder" else 1.0

    def objective_terms(self, batch: Batch) -> Iterator[tuple[str, Terms]]:
        batch = self.network(batch)
        target = batch["target"]
        wanted = self._pseudo_labels(as_rows(target["bottleneck"]))
        terms = {
            "entropy_loss": ops.mean(losses.entropy(target["outputs"])),
            "diversity_loss": losses.share_divergence(target["outputs"], self.shares),
            "pseudo_label_loss": self.weight * losses.soft_crossentropy(wanted, target["logits"]),
        }
        yield "encoder", terms | (self.task_terms(batch) if "target_labelled" in batch else {})
