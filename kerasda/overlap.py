"""Scores masks by how far they overlap the true ones."""

from collections.abc import Iterable

import numpy as np


def confusion_of(pairs: Iterable[tuple[np.ndarray, np.ndarray]], num_classes: int) -> np.ndarray:
    """Counts the pixels of true and predicted masks. A true value that is no class is ignored."""
    counts = np.zeros(num_classes**2, np.int64)
    for truth, predicted in pairs:
        is_scored = truth < num_classes
        cells = truth[is_scored].astype(np.intp) * num_classes + predicted[is_scored]
        counts += np.bincount(cells, minlength=num_classes**2)
    return counts.reshape(num_classes, num_classes)


def iou(confusion: np.ndarray) -> np.ndarray:
    """Computes each class's intersection over union, which is NaN where neither side has it."""
    shared = confusion.diagonal()
    union = confusion.sum(axis=0) + confusion.sum(axis=1) - shared
    return np.where(union > 0, shared / np.maximum(union, 1), np.nan)


def dice(confusion: np.ndarray) -> np.ndarray:
    return 2 * iou(confusion) / (1 + iou(confusion))
