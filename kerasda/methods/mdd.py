from typing import Any

import keras

from kerasda import losses
from kerasda.layers.gradient_reversal import reverse_gradient
from kerasda.methods import parts
from kerasda.methods.base import Method
from kerasda.types import Shape, Terms, View


class MDD(Method):
    """Margin disparity discrepancy (Zhang et al., 2019).

    `L = task + margin_disparity(logits, rival(reverse(z)))`: a rival classifier learns to agree
    with the main one on the source and to differ on the target, and the network gets that
    gradient times `-weight * ramp`.

    Args:
        rival: A model from the bottleneck `z` to class logits.
        weight: The factor on the reversed gradient.
        margin: How much more agreement on the source counts.
        *args, **kwargs: See `Method`.
    """

    needs_classes = True

    def __init__(
        self,
        *args: Any,
        rival: keras.Model | None = None,
        weight: float = 0.1,
        margin: float = 4.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.rival = rival
        self.weight = weight
        self.margin = margin

    def build_parts(self, shapes: dict[str, Shape]) -> None:
        self.rival = self.rival or parts.perceptron(shapes["logits"][-1], (256,), "rival")
        self.rival(keras.Input(shapes["bottleneck"][1:]))

    def adaptation_terms(self, source: View, target: View) -> Terms:
        strength = self.weight * self.schedule.ramp()
        on_source, on_target = parts.run_together(
            self.rival, *(reverse_gradient(v["bottleneck"], strength) for v in (source, target))
        )
        disparity = losses.margin_disparity(
            source["logits"], on_source, target["logits"], on_target, self.margin
        )
        return {"disparity_loss": disparity}
