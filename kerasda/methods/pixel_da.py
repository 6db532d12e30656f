from collections.abc import Iterator
from typing import Any, ClassVar

import keras
from keras import ops

from kerasda import losses
from kerasda.losses.common import as_rows
from kerasda.methods import image_parts, parts
from kerasda.methods.translating import Translating
from kerasda.types import Batch, Shape, Tensor, Terms


class PixelDA(Translating):
    """Pixel-level domain adaptation (Bousmalis et al., 2017).

    The `generator` maps `[image, noise]` to a target-like image, and the `discriminator` an image
    to logits for its being a real target image: one, or one a patch. In turn, the discriminator
    minimizes its cross-entropy; the classifier minimizes the task on source and generated images;
    and the generator minimizes `-log D(generated) + task_weight * task + content_weight * content`.

    The default networks are small enough for a CPU. The paper's generator is
    `filters=64, blocks=6, full_resolution=True`.

    Args:
        task_weight: The generator's factor on the generated images' classification loss.
        content_weight: The factor on `kerasda.losses.masked_pairwise_error`. The mask is the
            source pixels that differ from the top left corner, so it suits plain backgrounds.
        noise_units: The length of the noise vector.
        filters: The width of the default networks.
        blocks: How many residual blocks the default generator has.
        full_resolution: Whether those work at the image's size rather than at half of it.
        *args, **kwargs: See `Translating`.
    """

    objective_rates: ClassVar[dict[str, float]] = {"generator": 0.3, "discriminator": 0.5}

    def __init__(
        self,
        *args: Any,
        task_weight: float = 0.05,
        content_weight: float = 0.0,
        noise_units: int = 32,
        filters: int = 16,
        blocks: int = 2,
        full_resolution: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.task_weight = task_weight
        self.content_weight = content_weight
        self.noise_units = noise_units
        self.filters = filters
        self.blocks = blocks
        self.full_resolution = full_resolution

    def build_parts(self, shapes: dict[str, Shape]) -> None:
        shape = shapes["inputs"][1:]
        self.noise = image_parts.Noise(self.noise_units)
        self.generator = self.generator or image_parts.residual_generator(
            shape, self.noise_units, self.filters, self.blocks, self.full_resolution
        )
        self.discriminator = self.discriminator or image_parts.discriminator(shape, self.filters, 1)
        self.discriminator(self.generate(keras.Input(shape), training=False))

    def generate(self, images: Tensor, training: bool) -> Tensor:
        generated = self.generator([images, self.noise(images)], training=training)
        return ops.cast(generated, "float32")

    def objective_terms(self, batch: Batch) -> Iterator[tuple[str, Terms]]:
        source, target = self.plain_images(batch)
        generated = self.generate(source, training=True)
        real, fake = parts.run_together(self.discriminator, target, generated)
        yield "discriminator", parts.discriminator_terms(real, fake)

        translated, task = self.classify_with(generated, batch)
        terms = {
            "fooling_loss": ops.mean(ops.softplus(-as_rows(fake))),
            "generator_task_loss": self.task_weight
            * self.supervision.loss({"translated": translated}),
        }
        if self.content_weight:
            mask = ops.cast(ops.abs(source - source[:, :1, :1]) > 0.2, "float32")
            content = losses.masked_pairwise_error(source, generated, mask)
            terms["content_loss"] = self.content_weight * content
        yield "generator", terms
        yield "classifier", task
