from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from kerasda.data.storage import slices, stack
from kerasda.engine.feed import Feed, Stream
from kerasda.methods import image_parts
from kerasda.methods.base import Method
from kerasda.types import Shape, Terms, View


class DRCN(Method):
    """Deep reconstruction-classification network (Ghifary et al., 2016).

    `L = task + weight * ||decoder(z_t) - x_t||^2`: the bottleneck `z` that classifies the source
    must also rebuild each target image as it was before augmentation. Both losses are minimized
    in every step, where the paper alternates by epoch. Images are rebuilt at no more than 32
    pixels a side, in -1..1, unless your own decoder returns another size.

    Args:
        decoder: A model from the bottleneck to images.
        weight: The factor on the mean squared error.
        *args, **kwargs: See `Method`.
    """

    needs_images = True
    reconstructed: ClassVar[tuple[str, ...]] = ("target",)

    def __init__(
        self, *args: Any, decoder: keras.Model | None = None, weight: float = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.decoder: keras.Model = decoder
        self.weight = weight

    def build_parts(self, shapes: dict[str, Shape]) -> None:
        _, height, width, channels = shapes["inputs"]
        self.decoder = self.decoder or image_parts.decoder(
            (min(height, 32), min(width, 32), channels)
        )
        self.decoded_size = self.decoder(keras.Input(shapes["bottleneck"][1:])).shape[1:3]

    def prepare(self, feed: Feed) -> Feed:
        return feed | {role: self._with_originals(feed[role]) for role in self.reconstructed}

    def _with_originals(self, stream: Stream) -> Stream:
        small = (
            ops.image.resize(np.float32(chunk), self.decoded_size, antialias=True)
            for chunk in slices(stream.columns["inputs"], 256)
        )
        originals = stack(
            np.asarray(image_parts.to_signed(x, self.input_range), np.float16) for x in small
        )
        return Stream(stream.columns | {"original": originals}, stream.sampler)

    def adaptation_terms(self, source: View, target: View) -> Terms:
        views = [view for view in (source, target) if "original" in view]
        codes, originals = (
            ops.concatenate([view[key] for view in views]) for key in ("bottleneck", "original")
        )
        decoded = self.decoder(codes, training=True)
        error = ops.square(ops.cast(decoded, "float32") - ops.cast(originals, "float32"))
        return {"reconstruction_loss": self.weight * ops.mean(error)}
