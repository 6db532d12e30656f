from collections.abc import Iterator
from typing import Any, ClassVar

import keras
from keras import ops

from kerasda import graph, losses
from kerasda.engine.feed import Feed
from kerasda.losses.common import as_rows
from kerasda.methods import image_parts, parts
from kerasda.methods.translating import Translating
from kerasda.types import Batch, Shape, Tensor, Terms

REAL_TARGET = 2  # Its position among the discriminator's logits.


class DTN(Translating):
    """Domain transfer network (Taigman et al., 2017).

    `G(x) = generator(f(x))`, where the encoder `f` is fixed. The `discriminator` returns three
    logits, for `G(x_s)`, `G(x_t)` and `x_t`. In turn it minimizes its cross-entropy; the generator
    minimizes that of passing for `x_t`, plus `constancy_weight * ||f(x_s) - f(G(x_s))||^2`,
    `identity_weight * ||x_t - G(x_t)||^2` and `smoothness_weight * TV(G(x))`; and the classifier
    minimizes the task on source and translated images. The weights are our own.

    Args:
        encoder: A trained model from images, in the backbone's range, to vectors. Defaults to a
            copy of the network up to its bottleneck, as it is when the warm-up on the source ends.
        constancy_weight: The factor on the features' relative change under translation.
        identity_weight: The factor on the target images' change.
        smoothness_weight: The factor on the total variation.
        filters: The width of the default networks.
        *args, **kwargs: See `Translating`.
    """

    objective_rates: ClassVar[dict[str, float]] = {"generator": 0.3, "discriminator": 0.3}

    def __init__(
        self,
        *args: Any,
        encoder: keras.Model | None = None,
        constancy_weight: float = 1.5,
        identity_weight: float = 5.0,
        smoothness_weight: float = 0.05,
        filters: int = 16,
        warmup: float = 0.4,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, warmup=warmup, **kwargs)
        self.encoder = encoder
        self.constancy_weight = constancy_weight
        self.identity_weight = identity_weight
        self.smoothness_weight = smoothness_weight
        self.filters = filters

    def build_parts(self, shapes: dict[str, Shape]) -> None:
        shape = shapes["inputs"][1:]
        if self.encoder is None:
            self.fixed_backbone, self.fixed_head = (
                graph.clone(self.backbone),
                graph.clone(self.head),
            )
            self.fixed_network = self.new_network(self.fixed_backbone, self.fixed_head)
        self.generator = self.generator or image_parts.decoder(shape, 2 * self.filters, "tanh")
        self.discriminator = self.discriminator or image_parts.discriminator(shape, self.filters, 3)
        self.discriminator(self.generate(keras.Input(shape), training=False))

    def on_adaptation_begin(self, feed: Feed) -> None:
        if self.encoder is None:
            self.fixed_backbone.set_weights(self.backbone.get_weights())
            self.fixed_head.set_weights(self.head.get_weights())

    def encode(self, images: Tensor) -> Tensor:
        images = self.unsigned(images)
        if self.encoder is not None:
            return as_rows(self.encoder(images, training=False))
        bottleneck = self.fixed_network.tensors["bottleneck"]
        return as_rows(self.fixed_network.compute("inputs", images, bottleneck))

    def generate(self, images: Tensor, training: bool) -> Tensor:
        return self.generator(self.encode(images), training=training)

    def objective_terms(self, batch: Batch) -> Iterator[tuple[str, Terms]]:
        source, target = self.plain_images(batch)
        codes = self.encode(source)
        translated, redrawn = (
            ops.cast(images, "float32")
            for images in parts.run_together(self.generator, codes, self.encode(target))
        )
        verdicts = parts.run_together(self.discriminator, translated, redrawn, target)
        takes_for_real = [ops.argmax(logits, axis=-1) == REAL_TARGET for logits in verdicts]
        terms = {
            "domain_loss": sum(map(_crossentropy, verdicts, range(3))) / 3,
            "discriminator_accuracy": parts.accuracy_reading(~takes_for_real[0], takes_for_real[2]),
        }
        yield "discriminator", terms

        drift = ops.mean(ops.square(self.encode(translated) - codes))
        roughness = losses.total_variation(ops.concatenate([translated, redrawn]))
        terms = {
            "fooling_loss": sum(_crossentropy(each, REAL_TARGET) for each in verdicts[:2]) / 2,
            "constancy_loss": self.constancy_weight * drift / (ops.mean(ops.square(codes)) + 1e-6),
            "identity_loss": self.identity_weight * ops.mean(ops.square(redrawn - target)),
            "smoothness_loss": self.smoothness_weight * roughness,
        }
        yield "generator", terms
        yield "classifier", self.classify_with(translated, batch)[1]


def _crossentropy(logits: Tensor, kind: int) -> Tensor:
    return -ops.mean(ops.log_softmax(ops.cast(logits, "float32"))[..., kind])
