from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from kerasda import losses
from kerasda.engine.feed import Feed
from kerasda.losses.common import as_rows
from kerasda.methods import parts
from kerasda.methods.base import Method, Objectives
from kerasda.selection.geometry import class_means
from kerasda.types import Batch, Shape, Terms


class DomainConfusion(Method):
    """Domain confusion with soft labels (Tzeng et al., 2015).

    In turn, the discriminator minimizes `BCE(D(z), domain)`, and the network minimizes
    `task + weight * ramp * confusion(D(z)) + soft_weight * soft_labels`. A class's soft label is
    the mean softened prediction for its source inputs when the warm-up ends; the term applies to
    `target_labelled`. The temperature is our choice.

    Args:
        discriminator: A model from `z` to one logit.
        weight: The factor on the confusion term. Defaults to 1 on a frozen backbone, else to 0.2.
        soft_weight: The factor on the soft-label term.
        temperature: Softens the soft labels.
        aligned_layer: The activation `z`, by name, with the same default as in `DANN`.
        *args, **kwargs: See `Method`.
    """

    def __init__(
        self,
        *args: Any,
        discriminator: keras.Model | None = None,
        weight: float | None = None,
        soft_weight: float = 0.1,
        temperature: float = 2.0,
        warmup: float = 0.2,
        aligned_layer: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, warmup=warmup, **kwargs)
        self.discriminator: keras.Model = discriminator
        self.weight = self.or_default(weight, if_frozen=1.0, if_learning=0.2)
        self.soft_weight = soft_weight
        self.temperature = temperature
        self.aligned_layer = aligned_layer or parts.judged_layer(discriminator, self.head)
        self.aligned_layers = [self.aligned_layer]

    def build_parts(self, shapes: dict[str, Shape]) -> None:
        width, classes = shapes[self.aligned_layer][-1], shapes["logits"][-1]
        self.discriminator = parts.discriminator_for(self.discriminator, width)
        self.soft_labels = self.add_weight(
            (classes, classes), "identity", trainable=False, autocast=False
        )

    def on_adaptation_begin(self, feed: Feed) -> None:
        if self.num_classes and self.warmup:
            source = feed["source"].sample(parts.SAMPLE_ROWS)
            (logits,) = self.network.infer(source, ["logits"])
            softened = np.asarray(ops.softmax(logits / self.temperature))
            self.soft_labels.assign(class_means(softened, source["labels"], self.num_classes))

    def objectives(self) -> Objectives:
        return {
            "network": self.network.weights,
            "discriminator": self.discriminator.trainable_weights,
        }

    def objective_terms(self, batch: Batch) -> Iterator[tuple[str, Terms]]:
        batch = self.network(batch)
        z = [as_rows(batch[role][self.aligned_layer]) for role in ("source", "target")]
        yield (
            "discriminator",
            parts.discriminator_terms(*parts.run_together(self.discriminator, *z)),
        )

        confusion = losses.domain_confusion(*parts.run_together(self.discriminator, *z))
        terms = {"confusion_loss": self.weight * self.schedule.ramp() * confusion}
        if self.num_classes and (labelled := batch.get("target_labelled")):
            wanted = ops.take(self.soft_labels, labelled["labels"], axis=0)
            soft = losses.soft_crossentropy(wanted, labelled["logits"], self.temperature)
            terms["soft_label_loss"] = self.soft_weight * soft
        yield "network", self.task_terms(batch) | terms
