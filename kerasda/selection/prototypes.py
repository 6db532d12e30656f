"""Estimates which classes a target holds, and how many of each, from features alone."""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from kerasda.data.sampling import some_of_each
from kerasda.selection.geometry import class_means, directions

TEMPERATURE = 0.04
ROUNDS = 10
MOST_AT_ONCE = 16384
SOURCE_VOTES = 10.0  # The source's prototype of a class counts as this many target inputs.
PRIOR_VOTES = 10.0  # Each class's count starts here, so that a small target stays near even shares.
SHRINKAGE = 3.0  # This many mean eigenvalues are added to the within-class covariance.


def assign_to_prototypes(
    source: np.ndarray, labels: np.ndarray, target: np.ndarray, num_classes: int
) -> np.ndarray:
    """Returns class probabilities for target features, given labelled source features.

    This is `refit_prototypes` on whitened features. Above `MOST_AT_ONCE` rows it samples the source
    and takes the target in random parts, so that memory stays flat.
    """
    random = np.random.default_rng(0)
    if len(source) > MOST_AT_ONCE:
        rows = some_of_each(labels, max(1, MOST_AT_ONCE // num_classes), seed=0)
        source, labels = source[rows], labels[rows]
    whiten = whitening(source, labels, num_classes)
    source, belief = whiten(source), np.empty((len(target), num_classes), np.float32)
    for part in np.array_split(random.permutation(len(target)), -(-len(target) // MOST_AT_ONCE)):
        part = np.sort(part)
        belief[part] = refit_prototypes(source, labels, whiten(target[part]), num_classes)
    return belief


def whitening(
    source: np.ndarray, labels: np.ndarray, num_classes: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a map to unit vectors that plays down what varies within the source's classes."""
    centre = source.mean(axis=0)
    source = directions(source - centre)
    residuals = source - class_means(source, labels, num_classes)[labels]
    variances, axes = np.linalg.eigh(residuals.T @ residuals / len(source))
    matrix = np.float32(axes / np.sqrt(variances + SHRINKAGE * variances.mean() + 1e-6))
    return lambda rows: directions(directions(rows - centre) @ matrix)


def refit_prototypes(
    source: np.ndarray,
    labels: np.ndarray,
    target: np.ndarray,
    num_classes: int,
    hints: np.ndarray | float = 0.0,
    shift_doubt: float = 0.0,
) -> np.ndarray:
    """Returns class probabilities for the target by expectation-maximization on unit vectors.

    The mixture has one direction a class. Each round estimates the shift that all classes share,
    each class's own direction and each class's share of the target, so a class that the target
    lacks fades rather than taking inputs from the others. Any `hints` are added to the logits. A
    target of `shift_doubt` inputs is believed for half of the shift that it shows.
    """
    anchors = class_means(source, labels, num_classes)
    hints = hints + np.where(np.bincount(labels, minlength=num_classes), 0, -np.inf)
    belief = softmax(target @ directions(anchors).T / TEMPERATURE + hints, axis=1)
    for _ in range(ROUNDS):
        sizes = belief.sum(axis=0)
        moved = directions(
            target - (target.sum(axis=0) - sizes @ anchors) / (len(target) + shift_doubt)
        )
        sums = belief.T @ moved + SOURCE_VOTES * anchors
        # Each input is left out of the prototypes that judge it, or it would confirm itself.
        dots = moved @ sums.T
        lengths = np.sqrt(np.maximum((sums**2).sum(axis=1) - 2 * belief * dots + belief**2, 1e-9))
        evidence = (dots - belief) / lengths / TEMPERATURE
        belief = softmax(evidence + np.log(sizes - belief + PRIOR_VOTES) + hints, axis=1)
    return belief
