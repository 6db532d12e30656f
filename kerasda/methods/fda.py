from collections.abc import Iterator
from typing import Any

import numpy as np
from keras import ops

from kerasda import losses
from kerasda.losses.common import EPSILON
from kerasda.methods.base import Method
from kerasda.types import Batch, Tensor, Terms


class FDA(Method):
    """Fourier domain adaptation (Yang and Soatto, 2020), for segmentation.

    Each source image keeps its phase and takes the low-frequency amplitudes of a target image, and
    so its light and colour. `L = task + weight * ramp * mean((H(p_target)^2 + 0.001^2)^2)`, where
    `H` is the entropy as a share of its largest value. The paper's later rounds of self-training
    are left out.

    Args:
        band: The highest frequency that is swapped, in cycles a pixel. The paper calls it beta.
        weight: The factor on the entropy term.
        *args, **kwargs: See `Method`.
    """

    segments = needs_masks = needs_images = True

    def __init__(
        self, *args: Any, band: float = 0.01, weight: float = 0.005, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.band = band
        self.weight = weight

    @property
    def caches_trunk(self) -> bool:
        return False

    def objective_terms(self, batch: Batch) -> Iterator[tuple[str, Terms]]:
        source, target = (ops.cast(batch[x]["inputs"], "float32") for x in ("source", "target"))
        styles = ops.take(target, np.arange(source.shape[0]) % target.shape[0], axis=0)
        restyled = ops.clip(
            swap_amplitudes(source, styles, self.band), *self.input_range or (0, 255)
        )
        views = {
            role: view | {"inputs": ops.cast(view["inputs"], "float32")}
            for role, view in batch.items()
        }
        batch = self.network(views | {"source": views["source"] | {"inputs": restyled}})
        entropy = losses.entropy(batch["target"]["outputs"]) / float(np.log(self.num_classes or 2))
        penalty = self.weight * self.schedule.ramp() * ops.mean((entropy**2 + 1e-6) ** 2)
        yield "joint", self.task_terms(batch) | {"entropy_loss": penalty}


def swap_amplitudes(images: Tensor, styles: Tensor, band: float) -> Tensor:
    """Gives each image the amplitudes of its style, at frequencies up to `band`."""
    rows, columns = (abs(np.fft.fftfreq(side)) <= band for side in images.shape[1:3])
    planes = (ops.transpose(x, (0, 3, 1, 2)) for x in (images, styles))
    own, other = (ops.fft2((x, ops.zeros_like(x))) for x in planes)
    ratio = ops.sqrt((other[0] ** 2 + other[1] ** 2) / (own[0] ** 2 + own[1] ** 2 + EPSILON))
    gain = ops.where(rows[:, None] & columns, ratio, 1.0)
    return ops.transpose(ops.ifft2((own[0] * gain, own[1] * gain))[0], (0, 2, 3, 1))
