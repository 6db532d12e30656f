"""Reads and rewrites the graphs of Keras models."""

from kerasda.graph.calls import Call, between, frozen_end, last_weighted, replay, trace
from kerasda.graph.models import (
    all_layers,
    clone,
    input_dtype,
    parts_by_name,
    require_supported_keras,
    shape_of,
    sorted_by_part,
)

__all__ = [
    "Call",
    "all_layers",
    "between",
    "clone",
    "frozen_end",
    "input_dtype",
    "last_weighted",
    "parts_by_name",
    "replay",
    "require_supported_keras",
    "shape_of",
    "sorted_by_part",
    "trace",
]
