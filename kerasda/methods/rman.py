from collections.abc import Sequence
from typing import Any

from keras import ops

from kerasda.layers import RandomizedMultilinearMap
from kerasda.losses.common import unit_length
from kerasda.methods.dann import DANN
from kerasda.types import Tensor, View


class RMAN(DANN):
    """Randomized multilinear adversarial network (Long et al., 2017).

    `DANN` whose discriminator sees a random sketch of the outer product of several layers, and so
    their joint distribution. We could not confirm which layers the paper uses. Ours are scaled to
    unit length, so that the product's scale does not depend on how many there are, and the
    predictions among them pass no gradient, as in the authors' later `CDAN`.

    Args:
        weight: The factor on the reversed gradient.
        aligned_layers: The factors of the product, by name. Leave out frozen layers: they give the
            domain away and cannot be changed.
        units: The width of the sketch.
        distribution: How its matrices are drawn: `"gaussian"`, `"bernoulli"` or `"uniform"`.
        *args, **kwargs: See `DANN`.
    """

    def __init__(
        self,
        *args: Any,
        weight: float = 2.0,
        aligned_layers: Sequence[str] = ("bottleneck", "logits", "outputs"),
        units: int = 1024,
        distribution: str = "gaussian",
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, weight=weight, aligned_layers=aligned_layers, **kwargs)
        self.units = units
        self.distribution = distribution
        self.sketch = RandomizedMultilinearMap(units, distribution, self.seed)

    def judged(self, view: View) -> Tensor:
        factors = [
            ops.stop_gradient(view[z]) if z == "outputs" else unit_length(view[z])
            for z in self.aligned_layers
        ]
        return self.sketch(factors) * self.units**0.5
