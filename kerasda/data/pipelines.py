"""Reads a `tf.data.Dataset` or a `PyDataset`, an epoch at a time."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasda.data import images
from kerasda.data.arrays import from_arrays
from kerasda.data.domain import Domain
from kerasda.data.storage import stack
from kerasda_runtime import Size


def is_pipeline(data: Any) -> bool:
    return isinstance(data, tf.data.Dataset | keras.utils.PyDataset)


def batch_size_of(data: Any, rank: int | None) -> int | None:
    """The size of a batched pipeline's batches, and `None` for any other data."""
    if not is_pipeline(data) or (isinstance(data, tf.data.Dataset) and not _batched(data, rank)):
        return None
    first = data[0] if isinstance(data, keras.utils.PyDataset) else next(iter(data), None)
    return None if first is None else len(_unpack(first)[0])


def read_pipeline(
    data: Any, name: str, rank: int | None, size: Size | None, limit: int | None
) -> Domain:
    """Reads one pass.

    Args:
        data: Yields inputs, `(inputs, labels)`, or dictionaries with `image` and `label`.
        name: For messages.
        rank: Of one input, if known. It tells a batch from a single input.
        size: If given, the inputs are images in 0..255 and are stretched to it.
        limit: How many inputs make one pass of an endless pipeline.
    """
    endless = (
        data.cardinality() == tf.data.INFINITE_CARDINALITY
        if isinstance(data, tf.data.Dataset)
        else data.num_batches is None
    )
    if endless and limit is None:
        raise ValueError(f"{name} never ends: drop its `repeat()`, or pass `steps_per_epoch`")
    stream = _batches(data, rank)

    def read() -> Domain:
        labels: list[np.ndarray] = []
        extremes: list[Any] = []

        def inputs() -> Iterator[np.ndarray]:
            count = 0
            for batch, batch_labels in stream if endless else _batches(data, rank):
                extremes.extend([batch.min(), batch.max()])
                if batch_labels is not None:
                    labels.append(batch_labels)
                yield images.resize(batch, size, name) if size else batch
                count += len(batch)
                if endless and limit and count >= limit:
                    return

        array = stack(inputs())
        if size and extremes:
            images.check_pixel_values(np.array(extremes), name)
        names = getattr(data, "class_names", None)
        domain = from_arrays(array, np.concatenate(labels) if labels else None, name, names)
        return replace(domain, reread=read)

    return read()


def _batches(data: Any, rank: int | None) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    if isinstance(data, keras.utils.PyDataset):
        data.on_epoch_begin()
        indices = itertools.count() if data.num_batches is None else range(data.num_batches)
        elements = (data[index] for index in indices)
    elif _batched(data, rank):
        elements = data.as_numpy_iterator()
    else:
        same_shape = _unpack(data.element_spec)[0].shape.is_fully_defined()
        elements = data.batch(256 if same_shape else 1).as_numpy_iterator()
    for element in elements:
        inputs, labels = _unpack(element)
        yield np.asarray(inputs), None if labels is None else np.asarray(labels)
    if isinstance(data, keras.utils.PyDataset):
        data.on_epoch_end()


def _unpack(element: Any) -> tuple[Any, Any]:
    if isinstance(element, dict):
        if "image" not in element:
            raise ValueError(f"Expected an `image` among a dataset's keys. Found: {list(element)}")
        return element["image"], element.get("label")
    inputs, labels, weights = keras.utils.unpack_x_y_sample_weight(element)
    if weights is not None:
        raise ValueError("A dataset's sample weights are not read: pass `class_weight` instead")
    return inputs, labels


def _batched(data: tf.data.Dataset, rank: int | None) -> bool:
    inputs, labels = _unpack(data.element_spec)
    if inputs.shape.rank is None:  # As after `tf.py_function` or `decode_image`.
        inputs, labels = _unpack(next(iter(data)))
    shape = tuple(inputs.shape)
    if labels is not None and labels.shape.rank == 0:
        return False
    if rank == 3 and len(shape) == 3:  # One image with channels, or a batch of grey ones.
        return shape[0] is None and None not in shape[1:] and shape[-1] not in (1, 3, 4)
    if rank is not None:
        return len(shape) > rank
    return len(shape) == 4 or (shape[0] is None and not images.is_image(shape))
