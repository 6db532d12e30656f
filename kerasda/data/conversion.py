"""Makes a `Domain` of whatever a user passes as data."""

import os
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasda.data.arrays import from_arrays
from kerasda.data.domain import Domain
from kerasda.data.loading import load
from kerasda.data.pipelines import Pipeline


def opened(data: Any, name: str, rank: int | None) -> Any:
    """Returns a dataset or a generator as a `Pipeline`, and any other data as it is."""
    is_pipeline = isinstance(data, tf.data.Dataset | keras.utils.PyDataset | Iterator)
    return Pipeline(data, name, rank) if is_pipeline else data


def as_domain(
    data: Any,
    name: str,
    rank: int | None = None,
    size: tuple[int, int] | None = None,
    limit: int | None = None,
    labelled: bool | None = None,
) -> Domain:
    """Reads any kind of data. See `Pipeline` and `load` for the other arguments."""
    if isinstance(data, Domain):
        return data
    if isinstance(data, str | os.PathLike):
        return load(data, labelled=labelled)
    if isinstance(data := opened(data, name, rank), Pipeline):
        return data.read(size, limit)
    if not isinstance(data, tuple) or len(data) > 3:
        return from_arrays(data, name=name)
    inputs, labels, weights = keras.utils.unpack_x_y_sample_weight(data)
    if isinstance(inputs, dict | tuple):
        raise ValueError(f"{name} must have one array of inputs, not a dictionary or a tuple")
    return with_given_columns(from_arrays(inputs, labels, name), sample_weight=weights)


def with_given_columns(domain: Domain, **columns: Any) -> Domain:
    """Pairs arrays that came beside the data with its rows, which takes a fixed order."""
    arrays = {
        name: np.asarray(rows, np.float32) for name, rows in columns.items() if rows is not None
    }
    if (
        arrays
        and domain.reread
        and (domain.is_partial or domain.reread().digests != domain.digests)
    ):
        raise ValueError(
            f"{domain.name} changes from one pass to the next, so an array of "
            f"`{min(arrays)}` cannot be paired with its rows. Make the dataset yield dictionaries "
            f"with an `image` and its `{min(arrays)}`."
        )
    return domain.with_columns(**arrays) if arrays else domain
