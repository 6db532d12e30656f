from typing import Any

from kerasda import losses
from kerasda.methods.base import Method
from kerasda.types import Terms, View


class MCC(Method):
    """Minimum class confusion (Jin et al., 2020): no two classes share the same target inputs.

    `L = task + weight * ramp * class_confusion(target logits)`

    Args:
        weight: The factor on the adaptation term.
        temperature: Softens the predictions.
        *args, **kwargs: See `Method`.
    """

    segments = True
    needs_classes = True

    def __init__(
        self, *args: Any, weight: float = 1.0, temperature: float = 2.5, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.weight = weight
        self.temperature = temperature

    def adaptation_terms(self, source: View, target: View) -> Terms:
        confusion = losses.class_confusion(target["logits"], self.temperature)
        return {"confusion_loss": self.weight * self.schedule.ramp() * confusion}
