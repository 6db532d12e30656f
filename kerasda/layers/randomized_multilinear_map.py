import functools
import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from kerasda.types import Shape, Tensor

# Each has mean 0 and variance 1.
DISTRIBUTIONS = {
    "gaussian": lambda shape, seed: keras.random.normal(shape, seed=seed),
    "bernoulli": lambda shape, seed: ops.where(keras.random.normal(shape, seed=seed) < 0, -1, 1),
    "uniform": lambda shape, seed: keras.random.uniform(shape, -(3**0.5), 3**0.5, seed=seed),
}


@keras.saving.register_keras_serializable(package="kerasda")
class RandomizedMultilinearMap(keras.layers.Layer):
    """A fixed random sketch of the outer product of any number of inputs (Long et al., 2017).

    `T(z_1, ..., z_L) = (z_1 R_1) * ... * (z_L R_L) / sqrt(units)`, so that the expected
    `<T(z), T(z')>` is the product of the `<z_l, z'_l>`. The matrices are saved, never trained.

    Args:
        units: The width of the output.
        distribution: How entries are drawn: `"gaussian"`, `"bernoulli"` or `"uniform"`.
        seed: Makes the matrices repeatable.

    Example:

    >>> RandomizedMultilinearMap(64)([keras.Input((256,)), keras.Input((31,))]).shape
    (None, 64)
    """

    def __init__(
        self,
        units: int = 1024,
        distribution: str = "gaussian",
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if distribution not in DISTRIBUTIONS:
            raise ValueError(
                f"`distribution` must be one of {list(DISTRIBUTIONS)}. Received: {distribution!r}"
            )
        self.units = units
        self.distribution = distribution
        self.seed = seed

    def build(self, input_shape: Sequence[Shape]) -> None:
        if not all(isinstance(shape, tuple | list) for shape in input_shape):
            raise ValueError(f"Expected a list of tensors. Received one of shape {input_shape}")
        seeds = keras.random.SeedGenerator(self.seed)

        def draw(shape: Shape, dtype: str) -> Tensor:
            return ops.cast(DISTRIBUTIONS[self.distribution](shape, seeds), dtype)

        self.matrices = [
            self.add_weight(shape=(shape[-1], self.units), initializer=draw, trainable=False)
            for shape in input_shape
        ]

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        projections = map(ops.matmul, inputs, self.matrices)
        return functools.reduce(ops.multiply, projections) / math.sqrt(self.units)

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return (*input_shape[0][:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        config = {"units": self.units, "distribution": self.distribution, "seed": self.seed}
        return super().get_config() | config
