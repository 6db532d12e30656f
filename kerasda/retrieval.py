"""Search among binary codes `[N, bits]`, such as those of `kerasda.methods.DAH.encode`."""

from collections.abc import Iterator

import numpy as np


def nearest(queries: np.ndarray, database: np.ndarray, count: int = 10) -> np.ndarray:
    """Finds for each query the `count` rows of the database at the least Hamming distance."""
    distances = _distances(queries, database)
    return np.stack([np.argsort(each, kind="stable")[:count] for each in distances])


def mean_average_precision(
    queries: np.ndarray, query_labels: np.ndarray, database: np.ndarray, database_labels: np.ndarray
) -> float:
    """Computes the mAP of Hamming ranking, where the rows of a query's class are relevant.

    Rows at one distance are retrieved together, so the database's order does not matter.
    """
    precisions = []
    for distances, label in zip(_distances(queries, database), query_labels, strict=True):
        retrieved = np.bincount(distances)
        relevant = np.bincount(distances, weights=database_labels == label)
        precision = relevant.cumsum() / np.maximum(retrieved.cumsum(), 1)
        precisions.append(precision @ relevant / max(relevant.sum(), 1))
    return float(np.mean(precisions))


def _distances(queries: np.ndarray, database: np.ndarray) -> Iterator[np.ndarray]:
    packed = np.packbits(database, axis=1)
    for query in np.packbits(queries, axis=1):
        yield np.bitwise_count(packed ^ query).sum(axis=1, dtype=np.intp)
