from collections.abc import Sequence
from functools import partial
from typing import Any

import keras
from keras import ops

from kerasda.types import Shape, Tensor


@keras.saving.register_keras_serializable(package="kerasda")
class ConvM(keras.layers.Layer):
    """The multi-scale module of Wu et al. (2017): three branches, concatenated.

    Each branch is a 1x1 convolution and two grouped 3x3 ones, with ReLU after each and no
    biases. The 3x3 layers are regular in the first branch, dilated in the second and transposed
    in the third. The dilation rate and the dropout are our choices and may differ from the paper.

    Args:
        regular: The three layers' filters in the regular branch.
        dilated: The three layers' filters in the dilated branch.
        transposed: The three layers' filters in the transposed branch.
        groups: How many groups each 3x3 layer has. It must divide all the filters.
        dilation_rate: The dilated branch's rate.
        dropout: The rate of dropout on the output.

    Example:

    >>> ConvM((64, 64, 64), (64, 64, 64), (32, 32, 32))(keras.Input((56, 56, 64))).shape
    (None, 56, 56, 160)
    """

    def __init__(
        self,
        regular: Sequence[int] = (64, 64, 64),
        dilated: Sequence[int] = (64, 64, 64),
        transposed: Sequence[int] = (32, 32, 32),
        groups: int = 4,
        dilation_rate: int = 2,
        dropout: float = 0.2,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters = {
            "regular": tuple(regular),
            "dilated": tuple(dilated),
            "transposed": tuple(transposed),
        }
        for branch, filters in self.filters.items():
            if len(filters) != 3 or any(count % groups for count in filters):
                raise ValueError(
                    f"`{branch}` must be three multiples of groups={groups}. Received: {filters}"
                )
        self.groups = groups
        self.dilation_rate = dilation_rate
        self.dropout = keras.layers.Dropout(dropout, dtype=self.dtype_policy)

    def build(self, input_shape: Shape) -> None:
        def kernel(size: int, inputs: int, outputs: int) -> keras.Variable:
            return self.add_weight(shape=(size, size, inputs, outputs), initializer="he_normal")

        self.kernels = [
            [
                kernel(1, input_shape[-1], first),
                kernel(3, first // self.groups, second),
                kernel(3, second // self.groups, third),
            ]
            for first, second, third in self.filters.values()
        ]

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        return self.dropout(self.convolve(inputs, self.kernels), training=training)

    def convolve(self, inputs: Tensor, kernels: Sequence[Sequence[Tensor]]) -> Tensor:
        """Computes the three branches, given the three kernels of each."""
        outputs, convolve = [], partial(ops.conv, data_format="channels_last")
        for branch, (pointwise, *grouped) in zip(self.filters, kernels, strict=True):
            rate = self.dilation_rate if branch == "dilated" else 1
            # Slices, since TensorFlow's grouped convolution is slow on a CPU and does not export.
            groups = ops.split(ops.relu(convolve(inputs, pointwise)), self.groups, axis=-1)
            for kernel in grouped:
                if branch == "transposed":  # At stride 1, a convolution with the kernel flipped.
                    kernel = ops.flip(kernel, axis=(0, 1))
                groups = [
                    ops.relu(convolve(group, part, padding="same", dilation_rate=rate))
                    for group, part in zip(groups, ops.split(kernel, self.groups, -1), strict=True)
                ]
            outputs += groups
        return ops.concatenate(outputs, axis=-1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], sum(filters[-1] for filters in self.filters.values()))

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            **self.filters,
            "groups": self.groups,
            "dilation_rate": self.dilation_rate,
            "dropout": self.dropout.rate,
        }
