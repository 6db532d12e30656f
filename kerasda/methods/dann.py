from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from kerasda.layers.gradient_reversal import reverse_gradient
from kerasda.losses.common import as_rows
from kerasda.methods import parts
from kerasda.methods.base import Method
from kerasda.types import Shape, Tensor, Terms, View


class DANN(Method):
    """Domain-adversarial network (Ganin and Lempitsky, 2015).

    `L = task + BCE(D(reverse(z)), domain)`: the discriminator `D` learns to tell the domains
    apart, and the network gets that gradient times `-weight * ramp`.

    Args:
        discriminator: A model from `z` to one logit, for which the source is class 1.
        weight: The factor on the reversed gradient.
        aligned_layers: The activations that are concatenated into `z`, by name. Defaults to
            `bottleneck`, or with your own `discriminator` and `head` to `features`.
        *args, **kwargs: See `Method`.
    """

    segments = True

    def __init__(
        self,
        *args: Any,
        discriminator: keras.Model | None = None,
        weight: float = 0.1,
        aligned_layers: Sequence[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.discriminator = discriminator
        self.weight = weight
        self.aligned_layers = aligned_layers or [parts.judged_layer(discriminator, self.head)]

    def build_parts(self, shapes: dict[str, Shape]) -> None:
        example = {z: ops.zeros((1, *shapes[z][1:])) for z in (*self.aligned_layers, "outputs")}
        width = self.judged(self.task.samples(example)).shape[1]
        self.discriminator = parts.discriminator_for(self.discriminator, width)

    def judged(self, view: View) -> Tensor:
        """Returns what the discriminator sees."""
        return ops.concatenate([as_rows(view[z]) for z in self.aligned_layers], axis=1)

    def importance(self, view: View) -> Tensor:
        """Returns how much each input counts to the discriminator, or `None` for all alike."""
        return None

    def adaptation_terms(self, source: View, target: View) -> Terms:
        strength = self.weight * self.schedule.ramp()
        source_logits, target_logits = parts.run_together(
            self.discriminator,
            *(reverse_gradient(self.judged(view), strength) for view in (source, target)),
        )
        importances = self.importance(source), self.importance(target)
        return parts.discriminator_terms(source_logits, target_logits, *importances)
