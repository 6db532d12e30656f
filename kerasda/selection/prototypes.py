"""Estimates which classes a target holds, and how many of each, from features alone."""

import numpy as np
from scipy.special import softmax

from kerasda.data.sampling import some_of_each
from kerasda.selection.geometry import directions

TEMPERATURE = 0.04
ROUNDS = 10
MOST_AT_ONCE = 16384
SOURCE_VOTES = 10.0  # How many target inputs the source's prototype of a class counts as.
PRIOR_VOTES = 10.0  # Added to each class's count, so that a small target stays near even shares.
SHRINKAGE = 3.0  # This many mean eigenvalues are added to the within-class covariance.


def assign_to_prototypes(
    source: np.ndarray, labels: np.ndarray, target: np.ndarray, num_classes: int
) -> np.ndarray:
    """Returns class probabilities for target features, given labelled source features.

    Expectation-maximization on a mixture with one direction a class. Each round estimates the shift
    that all classes share, each class's own direction and each class's share of the target, so a
    class that the target lacks fades rather than taking inputs from the others.

    Above `MOST_AT_ONCE` rows it samples the source and takes the target in random parts, so that
    memory stays flat.
    """
    random = np.random.default_rng(0)
    if len(source) > MOST_AT_ONCE:
        rows = some_of_each(labels, max(1, MOST_AT_ONCE // num_classes), seed=0)
        source, labels = source[rows], labels[rows]
    belief = np.empty((len(target), num_classes), np.float32)
    for part in np.array_split(random.permutation(len(target)), -(-len(target) // MOST_AT_ONCE)):
        part = np.sort(part)
        belief[part] = _assign(source, labels, target[part], num_classes)
    return belief


def _assign(
    source: np.ndarray, labels: np.ndarray, target: np.ndarray, num_classes: int
) -> np.ndarray:
    members = np.eye(num_classes, dtype=np.float32)[labels]
    counts = members.sum(axis=0)

    def class_means(rows: np.ndarray) -> np.ndarray:
        return members.T @ rows / np.maximum(counts, 1)[:, None]

    source, target = (directions(rows - source.mean(axis=0)) for rows in (source, target))
    residuals = source - class_means(source)[labels]
    variances, axes = np.linalg.eigh(residuals.T @ residuals / len(source))
    whitening = np.float32(axes / np.sqrt(variances + SHRINKAGE * variances.mean() + 1e-6))
    source, target = directions(source @ whitening), directions(target @ whitening)

    anchors, unseen = class_means(source), np.where(counts > 0, 0, -np.inf)
    belief = softmax(target @ directions(anchors).T / TEMPERATURE + unseen, axis=1)
    for _ in range(ROUNDS):
        sizes = belief.sum(axis=0)
        moved = directions(target - (target.sum(axis=0) - sizes @ anchors) / len(target))
        sums = belief.T @ moved + SOURCE_VOTES * anchors
        # Each input is left out of the prototypes that judge it, or it would confirm itself.
        dots = moved @ sums.T
        lengths = np.sqrt(np.maximum((sums**2).sum(axis=1) - 2 * belief * dots + belief**2, 1e-9))
        evidence = (dots - belief) / lengths / TEMPERATURE
        belief = softmax(evidence + np.log(sizes - belief + PRIOR_VOTES) + unseen, axis=1)
    return belief
