"""Describes labelled features by class, so that they can be drawn again without the images."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kerasda.selection.geometry import class_means

MOST_AXES = 96
FEWEST_TO_AVERAGE = 3


@dataclass(frozen=True)
class ClassStatistics:
    """Holds a Gaussian for each class. All of them share one covariance.

    Attributes:
        means: The mean row of each class.
        counts: How many rows each class had.
        axes: The main directions of variation within classes, each as long as its deviation.
        rest: The deviation that those leave in each coordinate.
        offset: The shift that all of the target's rows had, which the rest leaves out.
    """

    means: np.ndarray
    counts: np.ndarray
    axes: np.ndarray
    rest: np.ndarray
    offset: np.ndarray

    @classmethod
    def measure(
        cls,
        rows: np.ndarray,
        labels: np.ndarray,
        num_classes: int,
        is_target: np.ndarray,
        is_guess: np.ndarray,
    ) -> Self:
        """Rows whose label `is_guess` only show the offset, or a mistake would confirm itself."""
        from sklearn.utils.extmath import randomized_svd  # It is slow to import.

        # Unless the target's shift is taken out, its classes would draw all of its later images.
        is_paired = is_target & np.isin(labels, labels[~is_target])
        elsewhere = class_means(rows[~is_target], labels[~is_target], num_classes)
        offset = (rows - elsewhere[labels])[is_paired].sum(axis=0) / max(1, int(is_paired.sum()))
        rows, labels = (rows - is_target[:, None] * offset)[~is_guess], labels[~is_guess]
        means = class_means(rows, labels, num_classes)
        counts, residuals = np.bincount(labels, minlength=num_classes), rows - means[labels]
        rank = int(np.clip(len(rows) // 4, 1, min(MOST_AXES, rows.shape[1])))
        _, lengths, axes = randomized_svd(residuals, rank, random_state=0)
        rest = (residuals - residuals @ axes.T @ axes).std(axis=0)
        exact = cls(means, counts, axes * lengths[:, None] / len(rows) ** 0.5, rest, offset)
        # The mean of one or two rows would be the features of those very images.
        is_rare = (counts < FEWEST_TO_AVERAGE)[:, None]
        blurred = means + is_rare * exact._noise(num_classes, np.random.default_rng(rank))
        return cls(blurred, counts, exact.axes, rest, offset)

    def rearranged(self, places: list[int], num_classes: int) -> Self:
        """Moves each class to its place among more classes."""
        move = np.eye(num_classes, dtype=np.float32)[places].T
        return replace(self, means=move @ self.means, counts=move @ self.counts)

    def draw(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns `count` random rows of each class that had any, and their labels."""
        labels = np.flatnonzero(self.counts).repeat(count)
        return self.means[labels] + self._noise(len(labels), np.random.default_rng(0)), labels

    def drift(self, rows: np.ndarray, labels: np.ndarray) -> float:
        """Measures how far rows have moved from the target, in the spread within a class."""
        is_known = np.isin(labels, np.flatnonzero(self.counts))
        residuals = rows[is_known] - self.means[labels[is_known]] - self.offset
        shift = np.linalg.norm(residuals.sum(axis=0)) / max(1, len(residuals))
        return float(shift / np.sqrt((self.axes**2).sum() + (self.rest**2).sum() + 1e-12))

    def _noise(self, count: int, random: np.random.Generator) -> np.ndarray:
        along = random.standard_normal((count, len(self.axes)), np.float32)
        return along @ self.axes + self.rest * random.standard_normal((count, len(self.rest)), "f")


def flattened(statistics: Mapping[str, ClassStatistics]) -> dict[str, np.ndarray]:
    """Names every array as `name/field`."""
    return {
        f"{name}/{key}": x for name, each in statistics.items() for key, x in vars(each).items()
    }


def unflattened(arrays: Mapping[str, np.ndarray]) -> dict[str, ClassStatistics]:
    fields: dict[str, dict[str, np.ndarray]] = {}
    for path, array in arrays.items():
        name, key = path.split("/")
        fields.setdefault(name, {})[key] = array
    return {name: ClassStatistics(**each) for name, each in fields.items()}
