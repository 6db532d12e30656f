"""What a task does unless it says otherwise: it gives one answer for each input."""

from typing import ClassVar, Self

import keras

from kerasda.types import Shape, Tensor, View


class Base:
    is_dense: ClassVar[bool] = False
    """Whether there is an answer for each pixel."""
    default_batch_size: ClassVar[int | None] = None

    def with_names(self, class_names: list[str]) -> Self:
        return self

    def for_inputs(self, shape: Shape) -> Self:
        return self

    def new_backbone(self, backbone: keras.Model, inputs: Tensor) -> keras.Model:
        """Returns the backbone whose output the default head reads."""
        return backbone

    def augment(self, view: View, augmentation: keras.Layer) -> View:
        """Returns the columns that an augmentation changes."""
        return {"inputs": augmentation(view["inputs"], training=True)}

    def as_rows(
        self, labels: Tensor, values: Tensor, weights: Tensor, balanced: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns labels, a model's values and any weights with one row for each answer."""
        return labels, values, weights

    def samples(self, view: View) -> View:
        """Returns the activations by which domains are compared."""
        return view
