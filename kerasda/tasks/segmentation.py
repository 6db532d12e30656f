from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import keras
import numpy as np
from keras import layers, ops

from kerasda.backbones import decoder
from kerasda.data import Domain, masks
from kerasda.data.masks import IGNORED
from kerasda.data.storage import stack
from kerasda.tasks.classification import Classification
from kerasda.types import Shape, Tensor, View
from kerasda_runtime import Size, map_ahead

BALANCE = 0.4  # In training, a pixel counts as its class's share of the batch to minus this power.
RAREST_SHARE = 0.002
GRID = 8  # Domains are compared at this many positions along each side of an image.


@dataclass(frozen=True)
class Segmentation(Classification):
    """Gives each pixel one class. Pixels whose label is 255 count nowhere."""

    name: ClassVar[str] = "segmentation"
    is_dense: ClassVar[bool] = True
    default_batch_size: ClassVar[int] = 4

    size: Size = (0, 0)

    def for_source(self, source: Domain) -> Self:
        if self.class_names:
            return self
        names = source.mask_classes()
        count = self.num_classes or len(names)
        if names == [str(index) for index in range(len(names))]:
            names = [str(index) for index in range(max(count, len(names)))]
        if not 1 < len(names) == count:
            raise ValueError(
                f"The masks of {source.name} have {len(names)} classes, not {max(2, count)}"
            )
        return replace(self, num_classes=count, class_names=names)

    def for_inputs(self, shape: Shape) -> Self:
        return replace(self, size=(shape[1], shape[2]))

    def for_head(self, outputs: np.ndarray) -> Self:
        if outputs.shape[1:-1] != self.size:
            raise ValueError(f"`head` must return maps of {self.size}, not {outputs.shape[1:-1]}")
        return super().for_head(outputs)

    def new_backbone(self, backbone: keras.Model, inputs: Tensor) -> keras.Model:
        return decoder.with_decoder(backbone, inputs.shape)

    def new_head(self, feature_shape: Shape, units: int, dropout: float) -> keras.Model:
        if not self.num_classes:
            raise ValueError("Pass `num_classes`, or call `fit` first so that it counts them")
        features = keras.Input(feature_shape[1:])
        coarse = layers.Conv2D(self.num_classes, 1, name="classifier")(features)
        logits = decoder.enlarge(coarse, self.size, "logits")
        outputs = layers.Softmax(dtype="float32", name="outputs")(logits)
        return keras.Model(features, outputs, name="head")

    def labels(self, domain: Domain) -> np.ndarray:
        """Returns a domain's masks at the model's size, with classes matched by name."""
        names = self.class_names or [str(index) for index in range(self.num_classes or 0)]
        read: Callable[[int], np.ndarray] = domain.mask_reader(names)
        rows = range(len(domain))
        return stack(map_ahead(lambda row: masks.resize(read(row), self.size)[None], rows))

    def augment(self, view: View, augmentation: keras.Layer) -> View:
        """Passes the masks along in the dictionary that Keras' own image layers take."""
        if "labels" not in view:
            return super().augment(view, augmentation)
        labels = ops.cast(view["labels"], "float32")[..., None]
        moved = augmentation(
            {"images": view["inputs"], "segmentation_masks": labels}, training=True
        )
        labels = ops.cast(moved["segmentation_masks"][..., 0], "int32")
        return {"inputs": moved["images"], "labels": labels}

    def as_rows(
        self, labels: Tensor, values: Tensor, weights: Tensor, balanced: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The weights average 1 over all pixels, and are 0 on those that are ignored."""
        labels = ops.cast(labels, "int32")
        counted = ops.cast(labels != IGNORED, "float32")
        labels = ops.reshape(ops.where(labels == IGNORED, 0, labels), (-1,))
        factors = ops.reshape(counted, (-1,))
        if balanced:
            shares = ops.segment_sum(factors, labels, self.num_classes) / factors.shape[0]
            factors *= ops.take((shares + RAREST_SHARE) ** -BALANCE, labels)
        factors /= ops.maximum(ops.mean(factors), 1e-9)
        if weights is not None:
            factors *= ops.reshape(counted * weights[:, None, None], (-1,))
        return labels, ops.reshape(values, (-1, values.shape[-1])), factors

    def samples(self, view: View) -> View:
        """Returns each map at a grid of positions, as rows. An image's mean would hide too much."""

        def on_grid(maps: Tensor) -> Tensor:
            for axis in (1, 2):
                places = (np.arange(GRID) + 0.5) * maps.shape[axis] / GRID
                maps = ops.take(maps, places.astype(np.int32), axis=axis)
            return ops.reshape(maps, (-1, maps.shape[-1]))

        return {name: on_grid(x) for name, x in view.items() if len(x.shape) == 4}
