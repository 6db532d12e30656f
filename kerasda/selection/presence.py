"""Judges which classes a target lacks, from a classifier's probabilities for it."""

import numpy as np

RARE = 0.3  # A class is rare below this share of the common classes' mean count.
FEWEST_RARE = 0.25  # A shift alone makes a few classes rare, but seldom this share of them.
UNSURE = 0.3  # This share of the inputs, those with the lowest confidence, count as unsure.
MOST_SURE = 0.25


def rare_classes(probabilities: np.ndarray) -> np.ndarray:
    """Marks the classes that are seldom predicted, unless they are too few to mean anything."""
    counts = np.bincount(probabilities.argmax(axis=1), minlength=probabilities.shape[1])
    is_rare = counts < RARE * counts.mean()
    if is_rare.mean() < FEWEST_RARE:
        return np.zeros_like(is_rare)
    for _ in range(3):  # The rare classes had pulled the mean down.
        is_rare = counts < RARE * counts[~is_rare].mean()
    return is_rare


def doubtful_classes(probabilities: np.ndarray) -> np.ndarray:
    """Marks the classes that are predicted mostly for unsure inputs, as mistakes are."""
    predicted, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
    is_sure = confidence >= np.quantile(confidence, UNSURE)
    return np.bincount(predicted, is_sure - MOST_SURE, probabilities.shape[1]) <= 0
