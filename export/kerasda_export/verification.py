"""Loads each exported file in its real runtime and compares it with the Keras model."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kerasda_runtime import Classifier

FLOAT_TOLERANCE = 0.005
NEAR_TIE = 0.1  # Between two probabilities: either label is then a fair answer.
MOST_CHANGED = 0.1  # The share of answers that int8 may really change.


class ExportError(RuntimeError):
    """A model could not be converted, or a converted file does not behave like it."""


@dataclass(frozen=True)
class Measurement:
    """What was measured on one file.

    Attributes:
        size_bytes: The size of the file.
        latency_ms: The median time for one image, on one thread.
        agreement: The share of labels, or of a code's bits, that are those of the Keras model.
        largest_difference: The largest difference from the Keras model in any output.
    """

    size_bytes: int
    latency_ms: float
    agreement: float
    largest_difference: float


def verify(path: Path, pixels: np.ndarray, expected: np.ndarray, are_codes: bool) -> Measurement:
    """Raises `ExportError` if the file's outputs on `pixels` are too far from `expected`."""
    classifier = Classifier(path, threads=1)
    actual = classifier.predict(pixels)
    difference = float(np.abs(actual - expected).max())
    if are_codes:
        agrees = (actual >= 0) == (expected >= 0)
        changed = ~agrees & (np.abs(expected) > NEAR_TIE)
    else:
        agrees = actual.argmax(1) == expected.argmax(1)
        changed = expected.max(1) - expected[np.arange(len(actual)), actual.argmax(1)] > NEAR_TIE
    if not np.isfinite(difference) or (".float." in path.name and difference > FLOAT_TOLERANCE):
        raise ExportError(f"{path.name} differs from the Keras model by up to {difference:.3g}")
    if changed.mean() > MOST_CHANGED:
        raise ExportError(
            f"{path.name} agrees with the Keras model on only {agrees.mean():.0%} of "
            f"{len(pixels)} target images"
        )
    latency = round(classifier.latency_ms(), 3)
    return Measurement(path.stat().st_size, latency, float(agrees.mean()), difference)
