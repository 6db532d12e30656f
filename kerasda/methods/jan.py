from collections.abc import Sequence
from typing import Any

from kerasda import losses
from kerasda.methods.base import Method
from kerasda.types import Terms, View


class JAN(Method):
    """Joint adaptation network (Long et al., 2017): one MMD on features and predictions together.

    `L = task + weight * ramp * MMD^2`, under the product of one kernel a layer. The last layer has
    a single Gaussian, whose bandwidth we take from the batch where the authors' code fixes it.

    Args:
        weight: The factor on the MMD. Defaults to 0.05 on a frozen backbone, else to 0.1. Up to 1
            helps if the domains' class shares are alike, and hurts much if they are not.
        aligned_layers: The activations whose joint distribution is aligned, by name.
        *args, **kwargs: See `Method`.
    """

    segments = True

    def __init__(
        self,
        *args: Any,
        weight: float | None = None,
        aligned_layers: Sequence[str] = ("bottleneck", "outputs"),
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.weight = self.or_default(weight, if_frozen=0.05, if_learning=0.1)
        self.aligned_layers = aligned_layers

    def adaptation_terms(self, source: View, target: View) -> Terms:
        sources, targets = ([view[z] for z in self.aligned_layers] for view in (source, target))
        bandwidths = [losses.discrepancy.BANDWIDTHS] * (len(sources) - 1)
        mmd = losses.joint_mmd(sources, targets, [*bandwidths, (1.0,)])
        return {"joint_mmd_loss": self.weight * self.schedule.ramp() * mmd}
