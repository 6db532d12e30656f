from collections.abc import Iterator, Sequence
from typing import Any

from keras import ops

from kerasda import losses
from kerasda.methods.twinned import Twinned
from kerasda.types import Batch, Shape, Tensor, Terms


class TwoStream(Twinned):
    """Beyond sharing weights (Rozantsev et al., 2016): related streams for the two domains.

    `L = task + weight * MMD^2(z_s, z_t) + tie_weight * sum_layers r(a w_s + b - w_t)`

    Each layer has its own learned `a` and `b`, and `r(e) = exp(||e||^2) - 1`, continued as a
    straight line beyond `||e||^2 = 1` so that it cannot overflow. Every trainable layer below the
    classifier is unshared, and the MMD is that of `DAN` where the paper fixes one bandwidth.

    Args:
        weight: The factor on the MMD. Defaults to 0.2 on a frozen backbone, else to 0.05.
        tie_weight: The factor on the relation between the streams' weights.
        aligned_layers: The activations `z`, by name.
        *args, **kwargs: See `Method`.
    """

    def __init__(
        self,
        *args: Any,
        weight: float | None = None,
        tie_weight: float = 1.0,
        aligned_layers: Sequence[str] = ("bottleneck", "logits"),
        warmup: float = 0.5,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, warmup=warmup, **kwargs)
        self.weight = self.or_default(weight, if_frozen=0.2, if_learning=0.05)
        self.tie_weight = tie_weight
        self.aligned_layers = aligned_layers

    def build_parts(self, shapes: dict[str, Shape]) -> None:
        super().build_parts(shapes)
        self.scales = self.add_weight((len(self.network.calls),), "ones", autocast=False)
        self.offsets = self.add_weight((len(self.network.calls),), "zeros", autocast=False)

    def objective_terms(self, batch: Batch) -> Iterator[tuple[str, Terms]]:
        source, targets = self.run_apart(batch, source_learns=True)
        target = targets["target"]
        mmd = sum(losses.mmd(source[z], target[z]) for z in self.aligned_layers)
        terms = {"mmd_loss": self.weight * mmd, "tie_loss": self.tie_weight * self._tie()}
        yield "joint", self.task_terms({"source": source} | targets) | terms

    def _tie(self) -> Tensor:
        total = ops.zeros(())
        pairs = zip(self.network.calls, self.target_network.calls, strict=True)
        for at, (source, target) in enumerate((s.layer, t.layer) for s, t in pairs):
            if source is not target and getattr(source, "trainable_weights", None):
                error = sum(
                    ops.sum(ops.square(self.scales[at] * w_s + self.offsets[at] - w_t))
                    for w_s, w_t in zip(
                        source.trainable_weights, target.trainable_weights, strict=True
                    )
                )
                total += ops.exp(ops.minimum(error, 1)) * (1 + ops.relu(error - 1)) - 1
        return total
