"""Directions and neighbours of feature vectors `[n, d]`."""

import numpy as np

from kerasda.data.storage import slices

LARGEST_SEARCH = 8192


def directions(rows: np.ndarray) -> np.ndarray:
    """Scales each row to unit length."""
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-12)


def class_means(rows: np.ndarray, labels: np.ndarray, num_classes: int) -> np.ndarray:
    """Returns the mean row of each class, and zeros for a class that has none."""
    members = np.eye(num_classes, dtype=np.float32)[labels]
    return members.T @ rows / np.maximum(members.sum(axis=0), 1)[:, None]


def mutual_neighbours(rows: np.ndarray, count: int) -> np.ndarray:
    """Returns `[n, count]` indices of each row's nearest others, by cosine of the centred rows.

    Where a neighbour does not count the row among its own, the row itself stands in. That keeps the
    few members of a rare class from being tied to other classes. Above `LARGEST_SEARCH` rows, each
    is searched within a random share, so that time grows linearly.
    """
    centre = rows.mean(axis=0)
    neighbours = np.repeat(np.arange(len(rows))[:, None], count, axis=1)
    order = np.random.default_rng(0).permutation(len(rows))
    for share in np.array_split(order, -(-len(rows) // LARGEST_SEARCH)):
        unit = directions(rows[share] - centre)
        found = min(count + 1, len(share))  # One more, since a row is nearest to itself.
        nearest = np.concatenate([_largest(block @ unit.T, found) for block in slices(unit, 1024)])
        own = np.arange(len(share))[:, None]
        is_mutual = (nearest[nearest] == own[..., None]).any(axis=2)
        neighbours[share, : found - 1] = share[np.where(is_mutual, nearest, own)[:, 1:]]
    return neighbours


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """Finds the columns of each row's largest values, largest first, without sorting it all."""
    columns = np.argpartition(values, -count, axis=1)[:, -count:]
    order = np.argsort(-np.take_along_axis(values, columns, axis=1), axis=1)
    return np.take_along_axis(columns, order, axis=1)
