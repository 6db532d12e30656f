"""Reads a `tf.data.Dataset`, a `PyDataset` or a generator, an epoch at a time."""

import itertools
from collections import defaultdict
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

COLUMNS = ("image", "label", "sample_weight", "teacher_probabilities", "teacher_features")
MOST_ROWS, MOST_BYTES = 250_000, 16 * 2**30  # Of one pass of unknown length, which may never end.

Rows = dict[str, np.ndarray]


class Pipeline:
    """Data that can only be iterated over.

    Args:
        data: Yields inputs, tuples as Keras takes them, or dictionaries of `COLUMNS`.
        name: What messages call it.
        rank: The rank of one input, if known. It tells a batch from a single input.

    Attributes:
        batch_size: The size of its first batch, or `None` if it is not batched.
    """

    def __init__(self, data: Any, name: str, rank: int | None) -> None:
        self.data, self.name, self.batch_size = data, name, None
        if isinstance(data, tf.data.Dataset):
            self.length = int(data.cardinality())
            first = next(iter(data), None) if _is_batched(data, rank) else None
        elif isinstance(data, keras.utils.PyDataset):
            self.length, first = data.num_batches or tf.data.INFINITE_CARDINALITY, data[0]
        else:
            self.length, first = tf.data.UNKNOWN_CARDINALITY, next(data, None)
            self.data = data if first is None else itertools.chain([first], data)
        if first is not None:
            self.batch_size = len(_columns(first)["image"])

    def read(self, size: Size | None, limit: int | None) -> Domain:
        """Reads one pass or, where no end is in sight, the next `limit` rows.

        If `size` is given, the inputs are images in 0..255 and are stretched to it.
        """
        if limit and self.length < 0:
            return self._read_next(self._batches(), size, limit)
        if self.length == tf.data.INFINITE_CARDINALITY:
            raise ValueError(f"{self.name} never ends: drop its `repeat()`, or {_PASS_STEPS}")
        domain = self._gather(self._batches() if self.length >= 0 else self._bounded(), size)
        is_spent = isinstance(self.data, Iterator)
        return domain if is_spent else replace(domain, reread=lambda: self.read(size, None))

    def _read_next(self, batches: Iterator[Rows], size: Size | None, limit: int) -> Domain:
        """As in Keras, each epoch goes on where the last one stopped."""
        leftover: list[Rows] = []

        def take(restart: bool) -> Iterator[Rows]:
            nonlocal batches
            wanted = limit
            while wanted:
                if (rows := leftover.pop() if leftover else next(batches, None)) is None:
                    batches = self._batches()
                    if not restart or (rows := next(batches, None)) is None:
                        return
                if len(rows["image"]) > wanted:
                    leftover.append({key: column[wanted:] for key, column in rows.items()})
                yield {key: column[:wanted] for key, column in rows.items()}
                wanted -= min(wanted, len(rows["image"]))

        def reread() -> Domain:
            if len(domain := self._gather(take(restart=True), size)) < limit:
                raise ValueError(f"{self.name} ran out of data: it needs {limit} rows an epoch")
            return replace(domain, reread=reread, is_partial=True)

        first = self._gather(take(restart=False), size)
        return replace(first, reread=reread, is_partial=True) if len(first) == limit else first

    def _bounded(self) -> Iterator[Rows]:
        count = 0
        for rows in self._batches():
            count += len(rows["image"])
            if count > min(MOST_ROWS, MOST_BYTES // rows["image"][0].nbytes):
                raise ValueError(
                    f"{self.name} is of unknown length, and has not ended after {count} rows: "
                    f"state its length with `assert_cardinality`, or {_PASS_STEPS}"
                )
            yield rows

    def _gather(self, batches: Iterator[Rows], size: Size | None) -> Domain:
        pieces: dict[str, list[np.ndarray]] = defaultdict(list)
        extremes: list[Any] = []

        def inputs() -> Iterator[np.ndarray]:
            for rows in batches:
                for key in rows.keys() - {"image"}:
                    pieces[key].append(rows[key])
                if size:
                    extremes.extend([rows["image"].min(), rows["image"].max()])
                yield images.resize(rows["image"], size, self.name) if size else rows["image"]

        array = stack(inputs())
        if extremes:
            images.check_pixel_values(np.array(extremes), self.name)
        columns = {key: np.concatenate(pieces[key]) for key in sorted(pieces)}
        names = getattr(self.data, "class_names", None)
        domain = from_arrays(array, columns.pop("label", None), self.name, names)
        return domain.with_columns(**columns)

    def _batches(self) -> Iterator[Rows]:
        elements = data = self.data
        if isinstance(data, keras.utils.PyDataset):
            data.on_epoch_begin()
            indices = itertools.count() if self.length < 0 else range(self.length)
            elements = (data[index] for index in indices)
        elif isinstance(data, tf.data.Dataset):
            if not self.batch_size:
                same_shape = _columns(data.element_spec)["image"].shape.is_fully_defined()
                elements = data.batch(256 if same_shape else 1)
            elements = elements.as_numpy_iterator()
        for element in elements:
            yield {key: np.asarray(column) for key, column in _columns(element).items()}
        if isinstance(data, keras.utils.PyDataset):
            data.on_epoch_end()


_PASS_STEPS = "pass `steps_per_epoch` to `fit` (`steps` to `evaluate` or `predict`)"


def _columns(element: Any) -> dict[str, Any]:
    if not isinstance(element, dict):
        element = dict(zip(COLUMNS, keras.utils.unpack_x_y_sample_weight(element), strict=False))
    if "image" not in element:
        raise ValueError(f"Expected an `image` among a dataset's keys. Found: {list(element)}")
    if isinstance(element["image"], dict | tuple):
        raise ValueError("A dataset must yield one tensor of inputs, not a dictionary or a tuple")
    return {key: element[key] for key in COLUMNS if element.get(key) is not None}


def _is_batched(data: tf.data.Dataset, rank: int | None) -> bool:
    columns = _columns(data.element_spec)
    if columns["image"].shape.rank is None:  # As after `tf.py_function` or `decode_image`.
        columns = _columns(next(iter(data)))
    shape = tuple(columns["image"].shape)
    if "label" in columns and columns["label"].shape.rank == 0:
        return False
    if rank == 3 and len(shape) == 3:  # One image with channels, or a batch of grey ones.
        return shape[0] is None and None not in shape[1:] and shape[-1] not in (1, 3, 4)
    if rank is not None:
        return len(shape) > rank
    return len(shape) == 4 or (shape[0] is None and not images.is_image(shape))
