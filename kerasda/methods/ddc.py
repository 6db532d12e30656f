from collections.abc import Sequence
from typing import Any

from kerasda import losses
from kerasda.methods.base import Method
from kerasda.types import Terms, View


class DDC(Method):
    """Deep domain confusion (Tzeng et al., 2014): matches the domains' mean features.

    `L = task + weight * ramp * sum_layers ||mean(z_s) - mean(z_t)||^2`

    Args:
        weight: The factor on the adaptation term.
        aligned_layers: The activations `z`, by name.
        *args, **kwargs: See `Method`.
    """

    segments = True

    def __init__(
        self,
        *args: Any,
        weight: float = 0.003,
        aligned_layers: Sequence[str] = ("bottleneck",),
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.weight = weight
        self.aligned_layers = aligned_layers

    def adaptation_terms(self, source: View, target: View) -> Terms:
        distance = sum(losses.linear_mmd(source[z], target[z]) for z in self.aligned_layers)
        return {"mmd_loss": self.weight * self.schedule.ramp() * distance}
