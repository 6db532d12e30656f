from collections.abc import Iterator
from typing import Any, ClassVar

import keras
from keras import ops

from kerasda.losses.common import as_rows
from kerasda.methods import parts
from kerasda.methods.base import Objectives
from kerasda.methods.twinned import Twinned
from kerasda.types import Batch, Shape, Terms


class ADDA(Twinned):
    """Adversarial discriminative domain adaptation (Tzeng et al., 2017).

    The warm-up trains the source network, which is then fixed. In turn, the discriminator
    minimizes `BCE(D(z), domain)` and the target's encoder minimizes `-log D(z_t)`, plus the task
    on any `target_labelled`. Nothing else ties that encoder to the labels, so it learns slowly.

    Args:
        discriminator: A model from `z` to one logit, for which the source is class 1.
        aligned_layer: The activation `z`, by name, with the same default as in `DANN`.
        *args, **kwargs: See `Method`.
    """

    objective_rates: ClassVar[dict[str, float]] = {"encoder": 0.03}

    def __init__(
        self,
        *args: Any,
        discriminator: keras.Model | None = None,
        aligned_layer: str | None = None,
        warmup: float = 0.5,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, warmup=warmup, **kwargs)
        self.discriminator: keras.Model = discriminator
        self.aligned_layer = aligned_layer or parts.judged_layer(discriminator, self.head)
        self.aligned_layers = [self.aligned_layer]

    def build_parts(self, shapes: dict[str, Shape]) -> None:
        super().build_parts(shapes)
        width = shapes[self.aligned_layer][-1]
        self.discriminator = parts.discriminator_for(self.discriminator, width)

    def objectives(self) -> Objectives:
        return {
            "encoder": self.target_network.encoder_weights,
            "discriminator": self.discriminator.trainable_weights,
        }

    def objective_terms(self, batch: Batch) -> Iterator[tuple[str, Terms]]:
        source, targets = self.run_apart(batch, source_learns=False)
        self.supervision.update_metrics(source)
        z = [as_rows(view[self.aligned_layer]) for view in (source, targets["target"])]
        yield (
            "discriminator",
            parts.discriminator_terms(*parts.run_together(self.discriminator, *z)),
        )

        _, target_logits = parts.run_together(self.discriminator, *z)
        task = self.task_terms(targets) if "target_labelled" in targets else {}
        yield "encoder", task | {"fooling_loss": ops.mean(ops.softplus(-as_rows(target_logits)))}
