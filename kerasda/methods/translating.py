from typing import Any

import keras
import numpy as np
from keras import ops

from kerasda.methods import image_parts
from kerasda.methods.base import Method, Objectives
from kerasda.types import Batch, Tensor, Terms, View


class Translating(Method):
    """The base of methods that redraw source images in the target's style, and learn from those.

    Args:
        generator: Makes images in -1..1. See each method for what it takes.
        discriminator: Judges images in -1..1. See each method for what it returns.
        *args, **kwargs: See `Method`.
    """

    needs_images = True
    needs_classes = True
    default_batch_size = 32

    def __init__(
        self,
        *args: Any,
        generator: keras.Model | None = None,
        discriminator: keras.Model | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.generator: keras.Model = generator
        self.discriminator: keras.Model = discriminator

    @property
    def default_steps(self) -> int:
        return 5000

    @property
    def caches_trunk(self) -> bool:
        return False  # The translations are new in every step.

    def objectives(self) -> Objectives:
        return {
            "classifier": self.network.weights,
            "discriminator": self.discriminator.trainable_weights,
            "generator": self.generator.trainable_weights,
        }

    def generate(self, images: Tensor, training: bool) -> Tensor:
        """Translates images in -1..1."""
        raise NotImplementedError

    def translator(self) -> keras.Model:
        """Returns a plain model that translates source images, in the backbone's range."""
        images = keras.Input(self.built_shape[1:])
        translated = self.generate(self.signed(images), training=False)
        return keras.Model(images, self.unsigned(translated), name="translator")

    def translate(self, x: Any) -> np.ndarray:
        """Redraws any data that `predict` takes in the target's style."""

        def translate(images: Tensor) -> Tensor:
            return self.unsigned(self.generate(self.signed(images), training=False))

        return np.concatenate(
            list(self.network.map_batches("translate", translate, self.arrays_of(x)))
        )

    def signed(self, images: Tensor) -> Tensor:
        return image_parts.to_signed(images, self.input_range)

    def unsigned(self, images: Tensor) -> Tensor:
        return image_parts.from_signed(images, self.input_range)

    def plain_images(self, batch: Batch) -> list[Tensor]:
        """Returns both domains in -1..1, without augmentation for a generator to undo."""
        return [self.signed(batch[role]["plain_inputs"]) for role in ("source", "target")]

    def classify_with(self, translated: Tensor, batch: Batch) -> tuple[View, Terms]:
        """Runs translations with the labelled views; returns their view and the task's terms."""
        views = {role: view for role, view in batch.items() if "labels" in view}
        views["translated"] = self.augment(batch["source"] | {"inputs": self.unsigned(translated)})
        views = self.network(
            {role: v | {"inputs": ops.cast(v["inputs"], "float32")} for role, v in views.items()}
        )
        return views["translated"], self.task_terms(views)
