from collections.abc import Sequence
from typing import Any

from keras import layers, ops

from kerasda import losses
from kerasda.layers import ResidualClassifier
from kerasda.methods.base import Method
from kerasda.types import Batch, Shape, Terms, View


class RTN(Method):
    """Residual transfer network (Long et al., 2016): adapts the classifier as well as features.

    `L = task(f_T + Delta(f_T)) + ramp * (weight * MMD^2(z (x) f_T) + entropy_weight * H(f_T))`

    The source is classified through a small residual `Delta` on the target's logits `f_T`, which
    are what the model predicts with. The MMD has five kernels, as in the authors' code. There,
    SGD and weight decay keep `Delta` small. Adam would let it take over the classifier's work, so
    we add `residual_weight * mean(Delta^2)`.

    Args:
        weight: The factor on the MMD on the outer product of the `aligned_layers`.
        entropy_weight: The factor on the entropy of target predictions.
        aligned_layers: The factors of that product, by name.
        residual: Whether to use `Delta` at all.
        residual_weight: The factor on its mean square.
        *args, **kwargs: See `Method`.
    """

    needs_classes = True

    def __init__(
        self,
        *args: Any,
        weight: float = 1.0,
        entropy_weight: float = 0.05,
        aligned_layers: Sequence[str] = ("bottleneck", "logits"),
        residual: bool = True,
        residual_weight: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.weight = weight
        self.entropy_weight = entropy_weight
        self.aligned_layers = aligned_layers
        self.residual = residual
        self.residual_weight = residual_weight

    def build_parts(self, shapes: dict[str, Shape]) -> None:
        self.source_classifier = ResidualClassifier() if self.residual else layers.Identity()
        self.source_classifier.build(shapes["logits"])

    def task_terms(self, batch: Batch) -> Terms:
        self.supervision.update_metrics(source := batch["source"])
        shifted = self.network.with_logits(source, self.source_classifier(source["logits"]))
        residual = ops.mean(ops.square(shifted["logits"] - source["logits"]))
        return {
            "task_loss": self.supervision.loss(batch | {"source": shifted}),
            "residual_loss": self.residual_weight * residual,
        }

    def adaptation_terms(self, source: View, target: View) -> Terms:
        sources, targets = ([view[z] for z in self.aligned_layers] for view in (source, target))
        ramp, entropy = self.schedule.ramp(), ops.mean(losses.entropy(target["outputs"]))
        return {
            "mmd_loss": self.weight * ramp * losses.tensor_mmd(sources, targets),
            "entropy_loss": self.entropy_weight * ramp * entropy,
        }
