"""Names for the values that pass between the packages."""

from typing import Any, TypeAlias

Tensor: TypeAlias = Any
Shape: TypeAlias = tuple[Any, ...]

Terms: TypeAlias = dict[str, Tensor]
"""Scalar loss terms, already weighted, by the name under which each is logged."""

View: TypeAlias = dict[str, Tensor]
"""One domain's share of a step: `inputs`, any `labels` and, once run, activations by layer."""

Batch: TypeAlias = dict[str, View]
"""A step's views by role: `source`, and where in use `target` and `target_labelled`."""
