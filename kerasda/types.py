"""Names for the values that pass between the packages."""

from typing import Any, NamedTuple, TypeAlias

Tensor: TypeAlias = Any
Shape: TypeAlias = tuple[Any, ...]


class Reading(NamedTuple):
    """A number among a step's terms that is only logged, such as a discriminator's accuracy."""

    value: Tensor


Terms: TypeAlias = dict[str, Tensor]
"""Scalar loss terms, already weighted, by the name under which each is logged."""

View: TypeAlias = dict[str, Tensor]
"""One domain's share of a step: its rows' columns, such as `inputs`, and, once run, activations."""

Batch: TypeAlias = dict[str, View]
"""A step's views by role: `source`, and where in use `target` and `target_labelled`."""
