"""Estimates a student's accuracy on new images from its teachers, and from any labels."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

# These are how often an answer is right where the teachers agree with it, and where they differ.
RIGHT_IF_AGREED, RIGHT_IF_DOUBTED = 0.99, 0.25
LEAST_ERROR, ERROR_PER_DOUBT = 0.012, 0.25  # They make the deviation of what teachers can tell.


class Estimate(NamedTuple):
    """An accuracy in 0..1, with an interval that should hold the truth nine times in ten."""

    low: float
    value: float
    high: float


def estimate_accuracy(
    doubted_share: float, agrees: np.ndarray, is_right: np.ndarray, unverified: float = 0.0
) -> Estimate:
    """Joins label-free evidence and labels in one beta distribution.

    Args:
        doubted_share: The share of the target on which the teachers differ.
        agrees: For new images on which they do not, whether the student answers as they do.
        is_right: For new labelled images, whether the student is right.
        unverified: A further standard deviation, for evidence that is not independent.
    """
    agreement = (agrees.sum() + 0.8) / (len(agrees) + 1)
    mean = RIGHT_IF_AGREED * (1 - doubted_share) * agreement + RIGHT_IF_DOUBTED * doubted_share
    variance = agreement * (1 - agreement) / (len(agrees) + 2)
    variance += (LEAST_ERROR + ERROR_PER_DOUBT * doubted_share) ** 2 + unverified**2
    strength = max(mean * (1 - mean) / variance - 1, 2)
    right, wrong = mean * strength + is_right.sum(), (1 - mean) * strength + (~is_right).sum()
    value = right / (right + wrong)
    low, high = betaincinv(right, wrong, [0.04, 0.96])
    return Estimate(*(round(float(x), 4) for x in (min(low, value), value, max(high, value))))
