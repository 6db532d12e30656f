from collections.abc import Sequence
from typing import Any

from kerasda import losses
from kerasda.methods.base import Method
from kerasda.types import Terms, View


class DAN(Method):
    """Deep adaptation network (Long et al., 2015): multi-kernel MMD on several layers.

    `L = task + weight * ramp * sum_layers MMD^2(z_s, z_t)`

    The kernels have fixed, equal weights, as in the authors' code, and the estimator is the
    quadratic one, which varies less than the paper's linear-time one.

    Args:
        weight: The factor on the MMD. More hurts where the domains' class shares differ.
        aligned_layers: The activations `z`, by name.
        bandwidths: The Gaussian kernels' widths, as multiples of the mean squared distance.
        *args, **kwargs: See `Method`.
    """

    segments = True

    def __init__(
        self,
        *args: Any,
        weight: float = 0.2,
        aligned_layers: Sequence[str] = ("bottleneck", "logits"),
        bandwidths: Sequence[float] = losses.discrepancy.BANDWIDTHS,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.weight = weight
        self.aligned_layers = aligned_layers
        self.bandwidths = bandwidths

    def adaptation_terms(self, source: View, target: View) -> Terms:
        mmd = sum(losses.mmd(source[z], target[z], self.bandwidths) for z in self.aligned_layers)
        return {"mmd_loss": self.weight * self.schedule.ramp() * mmd}
