"""What a model's outputs mean, and so when a file's answer counts as that of the model."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

NEAR_TIE = 0.1  # Between two probabilities: either label is then a fair answer.
NEAR_VALUE = 0.05  # As a share of the span of a regression output.

Comparison = tuple[np.ndarray, np.ndarray]
"""Which answers are the same, and which have changed by more than a near tie."""


@dataclass(frozen=True)
class Task:
    """One meaning of a model's outputs.

    Attributes:
        name: What the files and the report call it.
        output_name: The name of the files' output.
        compare: Judges a file's outputs, given the model's.
        needs_int8: Whether the export fails if an int8 file does. If not, that file is left out.
    """

    name: str
    output_name: str
    compare: Callable[[np.ndarray, np.ndarray], Comparison]
    needs_int8: bool = True


def _compare_labels(actual: np.ndarray, expected: np.ndarray) -> Comparison:
    chosen = np.take_along_axis(expected, actual.argmax(-1, keepdims=True), -1)[..., 0]
    return actual.argmax(-1) == expected.argmax(-1), expected.max(-1) - chosen > NEAR_TIE


def _compare_signs(actual: np.ndarray, expected: np.ndarray) -> Comparison:
    same = (actual >= 0) == (expected >= 0)
    return same, ~same & (np.abs(expected) > NEAR_TIE)


def _compare_label_sets(actual: np.ndarray, expected: np.ndarray) -> Comparison:
    """Judges whole images, since most single labels are absent and would always agree."""
    same, changed = _compare_signs(actual - 0.5, expected - 0.5)
    return np.all(same, axis=-1), np.any(changed, axis=-1)


def _compare_values(actual: np.ndarray, expected: np.ndarray) -> Comparison:
    same = np.isclose(actual, expected, rtol=1e-3, atol=NEAR_VALUE * np.ptp(expected, axis=0))
    return same, ~same


CLASSIFICATION = Task("classification", "probabilities", _compare_labels)
MULTI_LABEL = Task("multi_label", "probabilities", _compare_label_sets)
# 256 levels that include zero cannot hold values that vary little around a large mean.
REGRESSION = Task("regression", "values", _compare_values, needs_int8=False)
SEGMENTATION = Task("segmentation", "probabilities", _compare_labels)
HASHING = Task("hashing", "probabilities", _compare_signs)


def named(name: str) -> Task:
    known = {task.name: task for task in (CLASSIFICATION, MULTI_LABEL, REGRESSION, SEGMENTATION)}
    if name not in known:
        raise ValueError(f"Unknown task {name!r}. Choose from: {', '.join(known)}")
    return known[name]
