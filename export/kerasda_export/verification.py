"""Loads each exported file in its real runtime and compares it with the Keras model."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kerasda_export import rules
from kerasda_export.profiles import Profile
from kerasda_export.runtimes import open_session
from kerasda_export.tasks import Task

FLOAT_TOLERANCE = 0.005  # This grows in proportion where outputs pass 1.
MOST_CHANGED = 0.1  # This is the share of answers that int8 may really change.


class ExportError(RuntimeError):
    """A model could not be converted, or a converted file does not behave like it."""


@dataclass(frozen=True)
class Measurement:
    """What was measured on one file.

    Attributes:
        size_bytes: The size of the file.
        latency_ms: The mean CPU time for one image, on one thread.
        agreement: The share of answers that are those of the Keras model.
        largest_difference: The largest difference from the Keras model in any output.
        runtime: The name and the version of what ran it.
        checked_against_rules_of: The runtime that it is for, if that was not there to run it.
    """

    size_bytes: int
    latency_ms: float
    agreement: float
    largest_difference: float
    runtime: str
    checked_against_rules_of: str | None


def verify(
    path: Path, profile: Profile, task: Task, pixels: np.ndarray, expected: np.ndarray
) -> Measurement:
    """Raises `ExportError` if the file's outputs on `pixels` are too far from `expected`."""
    with open_session(path, profile) as session:
        missing = None if session.runtime == profile.runtime else profile.runtime
        if missing and (broken := rules.violations(path, profile)):
            raise ExportError(f"{path.name} breaks the rules of {missing}: {', '.join(broken)}")
        actual = np.concatenate([session.run(image[None]) for image in pixels])
        latency = session.latency_ms(pixels[:1])
    difference = float(np.abs(actual - expected).max())
    is_exact = not profile.quantization and profile.weight_type == "float32"
    tolerance = FLOAT_TOLERANCE * max(1, np.abs(expected).max()) if is_exact else np.inf
    if not difference < tolerance:
        raise ExportError(f"{path.name} differs from the Keras model by up to {difference:.3g}")
    agrees, changed = task.compare(actual, expected)
    # Among a handful of answers, one that changes shows nothing.
    if changed.mean() > MOST_CHANGED and (changed.sum() > 1 or changed.all()):
        raise ExportError(
            f"{path.name} agrees with the Keras model on only {agrees.mean():.0%} of "
            f"{len(pixels)} target images"
        )
    return Measurement(
        size_bytes=path.stat().st_size,
        latency_ms=round(latency, 3),
        agreement=float(agrees.mean()),
        largest_difference=difference,
        runtime=f"{session.runtime} {session.version}",
        checked_against_rules_of=missing,
    )
