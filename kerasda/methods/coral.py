from collections.abc import Sequence
from typing import Any

from kerasda import losses
from kerasda.losses.common import unit_scale
from kerasda.methods.base import Method
from kerasda.types import Terms, View


class DeepCORAL(Method):
    """Deep correlation alignment (Sun and Saenko, 2016): matches the domains' covariances.

    `L = task + weight * ramp * sum_layers ||Cov(z_s) - Cov(z_t)||_F^2 / (4 d^2)`

    The loss grows as the fourth power of the features' scale, which is why the paper needs a weight
    for each task. We first divide `z` by its standard deviation within the domains, so one will do.

    Args:
        weight: The factor on the adaptation term.
        aligned_layers: The activations `z`, by name.
        *args, **kwargs: See `Method`.
    """

    segments = True

    def __init__(
        self,
        *args: Any,
        weight: float = 1.0,
        aligned_layers: Sequence[str] = ("bottleneck", "logits"),
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.weight = weight
        self.aligned_layers = aligned_layers

    def adaptation_terms(self, source: View, target: View) -> Terms:
        distance = sum(losses.coral(*unit_scale(source[z], target[z])) for z in self.aligned_layers)
        return {"coral_loss": self.weight * self.schedule.ramp() * distance}
