"""Makes a `Domain` of whatever a user passes as data."""

import os
from typing import Any

from kerasda.data.arrays import from_arrays
from kerasda.data.domain import Domain
from kerasda.data.loading import load
from kerasda.data.pipelines import is_pipeline, read_pipeline


def as_domain(
    data: Any,
    name: str,
    rank: int | None = None,
    size: tuple[int, int] | None = None,
    limit: int | None = None,
) -> Domain:
    """Reads any kind of data. See `read_pipeline` for the other arguments."""
    if isinstance(data, Domain):
        return data
    if isinstance(data, str | os.PathLike):
        return load(data)
    if is_pipeline(data):
        return read_pipeline(data, name, rank, size, limit)
    if isinstance(data, tuple) and len(data) in (1, 2):
        return from_arrays(data[0], data[1] if len(data) == 2 else None, name)
    return from_arrays(data, name=name)
