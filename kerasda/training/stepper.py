"""Compiles a model's `train_step` for the device, and runs many steps in one call."""

from __future__ import annotations

from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import keras
import tensorflow as tf

from kerasda.training.feed import Columns
from kerasda.types import Batch, Tensor

if TYPE_CHECKING:
    from kerasda.methods import Method

# On a CPU, oneDNN's kernels for these are faster than XLA's, by up to twenty times. XLA is faster
# at all else, which it fuses.
ONEDNN_OPS = ("Conv2D", "DepthwiseConv2d", "MatMul", "BatchMatMul", "Einsum", "MaxPool", "Resize")


class Stepper:
    """Takes training steps on arrays of shape `[steps, batch size, ...]`.

    Args:
        model: The method being trained.
        example: Arrays of the shapes and types that it will be called with.
        fuse: Whether to compile with XLA just the stretches between convolutions and matrix
            products. Otherwise the model's `jit_compile` decides for the whole step.
    """

    def __init__(self, model: Method, example: dict[str, Columns], fuse: bool) -> None:
        self.model, self.fuse = model, fuse
        is_dense = all(array.ndim <= 3 for array in keras.tree.flatten(example))
        self.not_compiled = () if is_dense else ONEDNN_OPS
        signature = keras.tree.map_structure(
            lambda array: tf.TensorSpec((None, *array.shape[1:]), array.dtype), example
        )
        step = tf.function(self._step, jit_compile=model.jit_compile, autograph=False)
        self.log_names = list(
            step.get_concrete_function(
                keras.tree.map_structure(lambda s: tf.TensorSpec(s.shape[1:], s.dtype), signature)
            ).structured_outputs
        )
        if model.run_eagerly:
            self.step, self.run = self._step, self._run
        else:
            self.step = step
            self.run = tf.function(self._run, autograph=False).get_concrete_function(signature)

    def __call__(self, batches: dict[str, Columns]) -> dict[str, float]:
        """Returns the sum of each loss term over the steps."""
        sums = self.run(keras.tree.map_structure(tf.constant, batches)).numpy().tolist()
        return dict(zip(self.log_names, sums, strict=True))

    def _step(self, batch: Batch) -> dict[str, Tensor]:
        def suits_xla(node: Any) -> bool:
            return not node.op.startswith(self.not_compiled)

        with tf.xla.experimental.jit_scope(suits_xla) if self.fuse else nullcontext():
            return self.model.train_step(batch)

    def _run(self, batches: Batch) -> Tensor:
        def body(index: Tensor, sums: Tensor) -> tuple[Tensor, Tensor]:
            terms = self.step(keras.tree.map_structure(lambda x: tf.gather(x, index), batches))
            return index + 1, sums + tf.stack([terms[name] for name in self.log_names])

        steps = tf.shape(keras.tree.flatten(batches)[0])[0]
        start = (0, tf.zeros(len(self.log_names)))
        return tf.while_loop(lambda index, _: index < steps, body, start, parallel_iterations=1)[1]
