"""Chooses the rows whose labels would teach most."""

import numpy as np

from kerasda.selection.geometry import directions

LEAST_WEIGHT = 0.1  # A row that is in no doubt still counts this much, as all may be wrong on it.
NEAR_DUPLICATE = 0.95  # This is a cosine between centred features.


def most_instructive(
    features: np.ndarray, doubt: np.ndarray, count: int, is_labelled: np.ndarray, seed: int = 0
) -> np.ndarray:
    """Returns up to `count` rows near the centres of clusters, those of the heaviest first.

    Each row weighs as much as its `doubt`, from 0 to 1, so doubtful regions get more clusters. No
    row is a near-duplicate of another that is chosen, or of one that `is_labelled` already.
    """
    from sklearn.cluster import KMeans  # It is slow to import.

    points = directions(features - features.mean(axis=0))
    covered = (points @ points[is_labelled].T).max(axis=1, initial=0)
    is_free = ~is_labelled & (covered < NEAR_DUPLICATE)
    if not is_free.any():
        return np.zeros(0, int)
    weights = ((LEAST_WEIGHT + doubt) * (1 - covered))[is_free]
    clusters = min(count, len(np.unique(points[is_free], axis=0)))
    means = KMeans(clusters, n_init=3, random_state=seed).fit(points[is_free], None, weights)
    heaviest_first = np.argsort(-np.bincount(means.labels_, weights, clusters))
    chosen = []
    for centre in means.cluster_centers_[heaviest_first]:
        if is_free.any():
            chosen.append(np.where(is_free, points @ centre, -np.inf).argmax())
            is_free &= points @ points[chosen[-1]] < NEAR_DUPLICATE
            is_free[chosen[-1]] = False
    return np.array(chosen)
