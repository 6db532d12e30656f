from collections.abc import Sequence
from typing import Any

import keras

from kerasda import losses
from kerasda.methods.base import Method
from kerasda.types import Terms, View


@keras.saving.register_keras_serializable(package="kerasda")
class DAN(Method):
    """Deep adaptation network (Long et al., 2015): multi-kernel MMD on several layers.

    `L = task + weight * ramp * sum_layers MMD^2(z_s, z_t)`

    The kernels have fixed, equal weights, as in the authors' code, and the estimator is the
    quadratic one, which varies less than the paper's linear-time one.

    Args:
        weight: Of the adaptation term. More hurts where the domains' class shares differ.
        aligned_layers: The activations `z`, by name.
        bandwidths: Of the Gaussian kernels, as multiples of the mean squared distance.
        *args, **kwargs: See `Method`.
    """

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
