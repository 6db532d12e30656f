"""The graph that is exported: raw RGB pixels in, float32 class probabilities out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from kerasda import backbones, graph
from kerasda.data import Domain, images
from kerasda.data.ranges import LUMA, PIXELS, Range, guess_range
from kerasda.data.storage import slices
from kerasda.graph import shape_of
from kerasda.methods import Method
from kerasda.types import Tensor
from kerasda_runtime import NO_PREPROCESSING, Preprocessing, Size


@dataclass(frozen=True)
class InferenceGraph:
    """A function from float32 pixels in 0..255, of one size, to one row an image."""

    function: Callable[[Tensor], Tensor]
    size: Size
    output_names: list[str]
    preprocessing: Preprocessing = NO_PREPROCESSING

    def traced(self, dtype: str) -> tuple[Any, list[tf.TensorSpec]]:
        """Returns a `tf.function` that takes pixels of `dtype`, with its signature."""

        def serve(pixels: Tensor) -> dict[str, Tensor]:
            return {"probabilities": self.function(ops.cast(pixels, "float32"))}

        signature = [tf.TensorSpec((None, *self.size, 3), dtype, name="pixels")]
        return tf.function(serve, input_signature=signature, autograph=False), signature

    def run(self, pixels: np.ndarray) -> np.ndarray:
        return np.concatenate(
            [self._concrete(tf.constant(batch))["probabilities"] for batch in slices(pixels, 16)]
        )

    @cached_property
    def _concrete(self) -> Any:
        return self.traced("uint8")[0].get_concrete_function()


def target_path(model: keras.Model) -> list[keras.Model]:
    """Returns the models that a target image goes through, in order."""
    if not model.built:
        raise ValueError("The model has no weights yet: train it before exporting it")
    return list(model.target_parts()) if isinstance(model, Method) else [model]


def must_quantize(model: keras.Model) -> bool:
    """Large backbones are not meant for int8, so it is no failure if theirs does not verify."""
    preset = backbones.preset_of(target_path(model)[0])
    return preset is None or preset.compact


def image_shape(
    model: keras.Model, calibration: Domain | None = None
) -> tuple[int, int, tuple[int, ...]]:
    """Returns the height, the width, and the channel axis if there is one."""
    declared = model.built_shape[1:] if isinstance(model, Method) else shape_of(model)
    given = calibration.input_shape if calibration else ()
    shape = declared if declared and None not in declared else given
    if len(shape) != 2 and not images.is_image(shape):
        raise ValueError(f"Only models of images of one size can be exported, not of {declared}")
    return shape[0], shape[1], tuple(shape[2:])


def value_range(
    model: keras.Model, calibration: Domain | None = None, given: Range | None = None
) -> Range:
    """Returns what black and white are to the model. It never guesses, as no one would notice."""
    found = given or getattr(model, "input_range", None)
    if found is None and calibration and not _rescales(model):
        # Floats were prepared for this model. Bytes are just how images are stored.
        inputs = calibration.inputs
        is_prepared = isinstance(inputs, np.ndarray) and inputs.dtype != np.uint8
        found = guess_range(np.asarray(inputs)) if is_prepared else None
    if found is None and not _rescales(model):
        raise ValueError(
            "Say what black and white are to this model: `--input-range 0 1` or "
            "`--input-range 0 255` (in Python, `input_range=(0, 1)`)"
        )
    black, white = found or PIXELS
    return float(black), float(white)


def in_pixels(calibration: Domain, input_range: Range) -> Domain:
    """Arrays may come in the model's own range rather than in 0..255."""
    inputs, (black, white) = calibration.inputs, input_range
    if isinstance(inputs, list) or input_range == PIXELS or guess_range(inputs) == PIXELS:
        return calibration
    pixels = ((inputs - black) * (255 / (white - black))).round().clip(0, 255).astype(np.uint8)
    return calibration.with_inputs(pixels)


def pixel_graph(
    parts: Sequence[keras.Model], shape: tuple[int, int, tuple[int, ...]], input_range: Range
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
    if len(getattr(example, "shape", ())) != 2:
        raise ValueError("Only a model that returns one row of numbers an image can be exported")
    return InferenceGraph(function, (height, width), list(map(str, range(example.shape[1]))))


def as_classifier(
    raw: InferenceGraph, pixels: np.ndarray, class_names: Sequence[str] | None
) -> InferenceGraph:
    """Makes probabilities of logits or of a single sigmoid, and names them."""
    outputs = np.asarray(raw.function(np.float32(pixels[:8])))
    in_unit_range = outputs.min() >= 0 and outputs.max() <= 1

    def function(x: Tensor) -> Tensor:
        y = raw.function(x)
        if outputs.shape[1] == 1:
            y = y if in_unit_range else ops.sigmoid(y)
            return ops.concatenate([1 - y, y], axis=1)
        return y if in_unit_range and np.allclose(outputs.sum(1), 1, atol=1e-3) else ops.softmax(y)

    count = max(outputs.shape[1], 2)
    names = [str(name) for name in (range(count) if class_names is None else class_names)]
    if len(names) != count:
        raise ValueError(f"The model has {count} classes, but {len(names)} names were given")
    if broken := [name for name in names if name.splitlines() != [name]]:
        raise ValueError(f"A class name must be one line of text. Received: {broken[0]!r}")
    return replace(raw, function=function, output_names=names)


def _rescales(model: keras.Model) -> bool:
    """Whether it divides pixels down by itself."""
    return any(
        isinstance(layer, keras.layers.Rescaling) and np.max(layer.scale) < 0.1
        for layer in graph.all_layers(model)
    )


def _in_float32(model: keras.Model, shape: tuple[int, ...] | None) -> keras.Model:
    if all(layer.compute_dtype == "float32" for layer in graph.all_layers(model)):
        return model
    copy = graph.clone(model, dtype="float32")
    if not copy.built and shape:
        copy(keras.Input(shape))
    copy.set_weights(model.get_weights())
    return copy
