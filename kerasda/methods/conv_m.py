from collections.abc import Sequence
from typing import Any

from kerasda import losses
from kerasda.methods.drcn import DRCN
from kerasda.types import Terms, View


class ConvMDA(DRCN):
    """The adaptation method of the Conv-M paper (Wu et al., 2017), for any image backbone.

    `L = task + weight * ||decoder(z) - x||^2 + mmd_weight * ramp * sum_layers MMD^2(z_s, z_t)`

    Both domains are rebuilt. The paper's backbone is `"conv_m"`, for which no pretrained weights
    exist. We could not read the paper: it probably has two unpooling decoders where we have one,
    and the weights are our own.

    Args:
        mmd_weight: The factor on the MMD.
        aligned_layers: The activations for the MMD, by name.
        *args, **kwargs: See `DRCN`.
    """

    reconstructed = ("source", "target")

    def __init__(
        self,
        *args: Any,
        mmd_weight: float = 0.3,
        aligned_layers: Sequence[str] = ("features", "bottleneck", "logits"),
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.mmd_weight = mmd_weight
        self.aligned_layers = aligned_layers

    def adaptation_terms(self, source: View, target: View) -> Terms:
        mmd = sum(losses.mmd(source[z], target[z]) for z in self.aligned_layers)
        terms = {"mmd_loss": self.mmd_weight * self.schedule.ramp() * mmd}
        return super().adaptation_terms(source, target) | terms
