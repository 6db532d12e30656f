from typing import Any

from keras import ops

from kerasda import losses
from kerasda.layers import RandomizedMultilinearMap
from kerasda.methods.dann import DANN
from kerasda.types import Shape, Tensor, View

LARGEST_FULL_PRODUCT = 4096


class CDAN(DANN):
    """Conditional domain-adversarial network (Long et al., 2018).

    `DANN` whose discriminator sees the outer product of features and (constant) predictions, or a
    random sketch of it where it would be wider than 4,096.

    Args:
        weight: The factor on the reversed gradient.
        entropy_weighting: Whether an input counts `1 + exp(-entropy)` times (CDAN+E).
        *args, **kwargs: See `DANN`.
    """

    needs_classes = True

    def __init__(
        self, *args: Any, weight: float = 2.0, entropy_weighting: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(*args, weight=weight, **kwargs)
        self.entropy_weighting = entropy_weighting

    def build_parts(self, shapes: dict[str, Shape]) -> None:
        width = shapes["outputs"][-1] * sum(shapes[z][-1] for z in self.aligned_layers)
        self.sketch = RandomizedMultilinearMap() if width > LARGEST_FULL_PRODUCT else None
        super().build_parts(shapes)

    def judged(self, view: View) -> Tensor:
        features, predictions = super().judged(view), ops.stop_gradient(view["outputs"])
        if self.sketch is not None:
            return self.sketch([features, predictions])
        product = predictions[:, :, None] * features[:, None, :]
        return ops.reshape(product, (features.shape[0], -1))

    def importance(self, view: View) -> Tensor:
        return losses.certainty_weights(view["outputs"]) if self.entropy_weighting else None
