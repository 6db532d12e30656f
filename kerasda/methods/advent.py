from collections.abc import Iterator
from typing import Any

import keras
from keras import layers, ops

from kerasda.layers.gradient_reversal import reverse_gradient
from kerasda.losses.common import EPSILON
from kerasda.methods import parts
from kerasda.methods.base import Method
from kerasda.types import Batch, Shape, Tensor, Terms


class ADVENT(Method):
    """Adversarial entropy minimization (Vu et al., 2019), for segmentation.

    `L = task + BCE(D(reverse(I)), domain)`, where `I = -p log p` maps each class's weighted
    self-information. To look like the source, the target's maps must be sure everywhere but along
    the edges of objects. The paper alternates two losses; we reverse the gradient of one.

    Args:
        discriminator: A model from those maps to a map of logits, for which the source is class 1.
        weight: The factor on the reversed gradient.
        *args, **kwargs: See `Method`.
    """

    segments = needs_masks = True

    def __init__(
        self,
        *args: Any,
        discriminator: keras.Model | None = None,
        weight: float = 0.02,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.discriminator: keras.Model = discriminator
        self.weight = weight

    def build_parts(self, shapes: dict[str, Shape]) -> None:
        if self.discriminator is None:
            stack = [layers.Conv2D(x, 4, 2, "same", activation="leaky_relu") for x in (16, 32, 64)]
            last = layers.Conv2D(1, 4, 2, "same", dtype="float32")
            self.discriminator = keras.Sequential([*stack, last], name="discriminator")
        self.discriminator(keras.Input((None, None, shapes["outputs"][-1])))

    def objective_terms(self, batch: Batch) -> Iterator[tuple[str, Terms]]:
        batch = self.network(batch)
        strength = self.weight * self.schedule.ramp()
        maps = (_self_information(batch[role]["outputs"]) for role in ("source", "target"))
        judged = parts.run_together(
            self.discriminator, *(reverse_gradient(x, strength) for x in maps)
        )
        adversarial = parts.discriminator_terms(*(ops.reshape(x, (-1, 1)) for x in judged))
        yield "joint", self.task_terms(batch) | adversarial


def _self_information(probabilities: Tensor) -> Tensor:
    return -probabilities * ops.log(probabilities + EPSILON)
