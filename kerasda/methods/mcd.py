from collections.abc import Iterator
from typing import Any

import keras
from keras import ops

from kerasda import losses
from kerasda.methods import parts
from kerasda.methods.base import Method, Objectives
from kerasda.types import Batch, Shape, Tensor, Terms


class MCD(Method):
    """Maximum classifier discrepancy (Saito et al., 2018).

    Two classifiers read the bottleneck; `d` is the mean absolute difference of their predictions
    on the target. In turn, the classifiers minimize `task - weight * d` and the encoder minimizes
    `task + weight * d`. The paper updates the encoder for the task and for `d` in separate
    passes; ours share one. The model predicts with the first classifier.

    Both also minimize `balance_weight * -mean_k log(mean p_k)` on the target, as in the authors'
    code. Without it, the classifiers can agree by giving the whole target one class.

    Args:
        rival: The second classifier: a model from the bottleneck to class logits.
        weight: The factor on the discrepancy.
        balance_weight: The factor on that last term.
        *args, **kwargs: See `Method`.
    """

    needs_classes = True

    def __init__(
        self,
        *args: Any,
        rival: keras.Model | None = None,
        weight: float = 0.3,
        balance_weight: float = 0.01,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.rival: keras.Model = rival
        self.weight = weight
        self.balance_weight = balance_weight

    def build_parts(self, shapes: dict[str, Shape]) -> None:
        self.rival = self.rival or parts.perceptron(shapes["logits"][-1], (256,), "rival")
        self.rival(keras.Input(shapes["bottleneck"][1:]))

    def objectives(self) -> Objectives:
        return {
            "encoder": self.network.encoder_weights,
            "classifiers": self.network.classifier.trainable_weights + self.rival.trainable_weights,
        }

    def objective_terms(self, batch: Batch) -> Iterator[tuple[str, Terms]]:
        batch = self.network(batch)
        self.supervision.update_metrics(batch["source"])
        terms, discrepancy = self._compare(batch)
        yield "classifiers", terms | {"discrepancy_loss": -discrepancy}

        terms, discrepancy = self._compare(batch)
        yield "encoder", terms | {"discrepancy_loss": discrepancy}

    def _compare(self, batch: Batch) -> tuple[Terms, Tensor]:
        """Returns the terms that both objectives share, and the weighted discrepancy."""
        bottlenecks = [view["bottleneck"] for view in batch.values()]
        first, second = (
            {
                role: self.network.with_logits(batch[role], logits)
                for role, logits in zip(batch, parts.run_together(each, *bottlenecks), strict=True)
            }
            for each in (self.network.classify, self.rival)
        )
        task = self.supervision.loss(first) + self.supervision.loss(second)
        outputs = first["target"]["outputs"], second["target"]["outputs"]
        imbalance = sum(-ops.mean(ops.log(ops.mean(each, axis=0) + 1e-6)) for each in outputs)
        terms = {"task_loss": task, "balance_loss": self.balance_weight * imbalance}
        gap = losses.classifier_discrepancy(*outputs)
        # Times the class count, or the mean over classes would fade as they grow in number.
        return terms, self.weight * self.schedule.ramp() * self.num_classes * gap
