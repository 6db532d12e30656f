"""The graph that is exported: raw RGB pixels in, float32 outputs for each image or pixel out."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from kerasda import graph
from kerasda.data.ranges import LUMA, PIXELS, Range
from kerasda.data.storage import slices
from kerasda.types import Tensor
from kerasda_export import tasks
from kerasda_export.tasks import Task
from kerasda_runtime import NO_PREPROCESSING, Preprocessing, Size

ImageShape = tuple[int, int, tuple[int, ...]]  # Height, width, and the channel axis if any.


@contextmanager
def full_precision() -> Iterator[None]:
    """Computes as the float files do: on the CPU, as a GPU multiplies in TF32, and in float32."""
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")
    try:
        with tf.device("/CPU:0"):
            yield
    finally:
        keras.config.set_dtype_policy(policy)


@dataclass(frozen=True)
class InferenceGraph:
    """A function from float32 pixels in 0..255, of one size, to one row an image or a pixel."""

    function: Callable[[Tensor], Tensor]
    size: Size
    output_names: list[str]
    task: Task = tasks.CLASSIFICATION
    preprocessing: Preprocessing = NO_PREPROCESSING

    def traced(
        self, dtype: str, batch_size: int | None = None, channels_first: bool = False
    ) -> tuple[Any, list[tf.TensorSpec]]:
        """Returns a `tf.function` that takes pixels of `dtype`, with its signature."""

        def serve(pixels: Tensor) -> dict[str, Tensor]:
            pixels = ops.transpose(pixels, (0, 2, 3, 1)) if channels_first else pixels
            return {self.task.output_name: self.function(ops.cast(pixels, "float32"))}

        shape = (3, *self.size) if channels_first else (*self.size, 3)
        signature = [tf.TensorSpec((batch_size, *shape), dtype, name="pixels")]
        return tf.function(serve, input_signature=signature, autograph=False), signature

    def run(self, pixels: np.ndarray) -> np.ndarray:
        with full_precision():
            outputs = [self._concrete(tf.constant(batch)) for batch in slices(pixels, 16)]
        return np.concatenate([each[self.task.output_name] for each in outputs])

    def named(self, names: Sequence[str] | None) -> "InferenceGraph":
        """Returns a copy whose outputs have these names, if any are given."""
        names = self.output_names if names is None else list(map(str, names))
        if len(names) != (count := len(self.output_names)):
            raise ValueError(f"The model has {count} outputs, but {len(names)} names were given")
        if broken := [name for name in names if name.splitlines() != [name]]:
            raise ValueError(f"A class name must be one line of text. Received: {broken[0]!r}")
        return replace(self, output_names=names)

    @cached_property
    def _concrete(self) -> Any:
        return self.traced("uint8")[0].get_concrete_function()


def pixel_graph(
    parts: Sequence[keras.Model], shape: ImageShape, input_range: Range
) -> InferenceGraph:
    """Chains models in float32, behind the scaling and the channels that the first expects."""
    (height, width, channels), (black, white) = shape, input_range
    parts = [
        _in_float32(part, None if at else (height, width, *channels))
        for at, part in enumerate(parts)
    ]

    def function(x: Tensor) -> Tensor:
        if channels != (3,):
            x = ops.conv(x, LUMA.reshape(1, 1, 3, 1))
            x = x if channels else ops.reshape(x, (-1, height, width))
        if input_range != PIXELS:
            x = x * ((white - black) / 255) + black
        for part in parts:
            x = part(x, training=False)
        return x

    example = function(ops.zeros((1, height, width, 3)))
    found = tuple(getattr(example, "shape", ()))
    if len(found) != 2 and found[1:-1] != (height, width):
        raise ValueError(
            "Only a model that returns one row of numbers for an image, or for each of its pixels, "
            "can be exported"
        )
    task = tasks.CLASSIFICATION if len(found) == 2 else tasks.SEGMENTATION
    return InferenceGraph(function, (height, width), list(map(str, range(found[-1]))), task)


def for_task(raw: InferenceGraph, task: Task | None, task_of_loss: Task | None) -> InferenceGraph:
    """Adds the activation that a model's outputs lack for its task.

    Without a `task`, outputs that are probabilities show it. Other outputs are taken for what the
    model's loss implies, and else for the logits of classes.
    """
    count, outputs = len(raw.output_names), _probe(raw)
    are_bounded = np.all((outputs >= 0) & (outputs <= 1))
    sum_to_one = are_bounded and count > 1 and np.allclose(outputs.sum(1), 1, atol=1e-3)
    if raw.task is tasks.SEGMENTATION or task is tasks.SEGMENTATION:
        if raw.task is not (task or raw.task) or (are_bounded and count > 1 and not sum_to_one):
            raise ValueError(
                "A model that returns maps must give each pixel one class, and no other"
            )
        task = raw.task
    elif are_bounded and not sum_to_one and count > 1 and task is not tasks.REGRESSION:
        task = tasks.MULTI_LABEL
    task = task or (None if are_bounded else task_of_loss) or tasks.CLASSIFICATION
    is_binary = task in (tasks.CLASSIFICATION, tasks.SEGMENTATION) and count == 1

    def function(x: Tensor) -> Tensor:
        y = raw.function(x)
        if not are_bounded and task is not tasks.REGRESSION:
            y = ops.sigmoid(y) if is_binary or task is tasks.MULTI_LABEL else ops.softmax(y)
        return ops.concatenate([1 - y, y], axis=-1) if is_binary else y

    names = ["0", "1"] if is_binary else raw.output_names
    return replace(raw, function=function, output_names=names, task=task)


def _probe(raw: InferenceGraph) -> np.ndarray:
    """Runs noise from near black to far beyond white, on which no logits stay within 0..1."""
    noise = np.random.default_rng(0).random((8, *raw.size, 3))
    brightness = np.geomspace(4, 25500, len(noise)).reshape(-1, 1, 1, 1)
    outputs = np.asarray(raw.function(np.float32(noise * brightness)))
    outputs = outputs.reshape(-1, outputs.shape[-1])
    return outputs[np.isfinite(outputs).all(1)]


def _in_float32(model: keras.Model, shape: tuple[int, ...] | None) -> keras.Model:
    if all(layer.compute_dtype == "float32" for layer in graph.all_layers(model)):
        return model
    copy = graph.clone(model, dtype="float32")
    if not copy.built and shape:
        copy(keras.Input(shape))
    copy.set_weights(model.get_weights())
    return copy
