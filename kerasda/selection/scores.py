"""Label-free scores of a model. For each, higher is better."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy.special import entr, softmax

from kerasda.selection.geometry import directions

MOST_ROWS = 2048


@dataclass(frozen=True)
class Evidence:
    """What a model made of some target inputs and, for one score, of labelled source inputs."""

    features: np.ndarray
    probabilities: np.ndarray
    source_features: np.ndarray | None = None
    source_is_right: np.ndarray | None = None


class Scorable(Protocol):
    def evidence(self, target: Any, source: Any = None) -> Evidence: ...


def information_maximization(evidence: Evidence) -> float:
    """Computes `H(mean p) - mean H(p)`: predictions are confident and spread over the classes."""
    probabilities = evidence.probabilities
    return float(entr(probabilities.mean(axis=0)).sum() - entr(probabilities).sum(axis=1).mean())


def soft_neighbourhood_density(evidence: Evidence, temperature: float = 0.05) -> float:
    """Averages the entropy of each prediction's similarity to the others (Saito et al.)."""
    unit = directions(evidence.probabilities)
    similarities = unit @ unit.T / temperature - 1e9 * np.eye(len(unit), dtype=np.float32)
    return float(entr(softmax(similarities, axis=1)).sum(axis=1).mean())


def importance_weighted_accuracy(evidence: Evidence) -> float:
    """Computes source accuracy, with each input weighted by its odds of being from the target."""
    from sklearn.linear_model import LogisticRegression  # It is slow to import.

    if evidence.source_features is None or evidence.source_is_right is None:
        raise ValueError("`importance_weighted_accuracy` needs labelled source inputs")
    rows = np.concatenate([evidence.source_features, evidence.features])
    rows = directions(rows - rows.mean(axis=0))
    is_target = np.arange(len(rows)) >= len(evidence.source_features)
    log_odds = LogisticRegression().fit(rows, is_target).decision_function(rows[~is_target])
    return float(np.average(evidence.source_is_right, weights=softmax(log_odds)))


def cluster_agreement(evidence: Evidence) -> float:
    """Computes the adjusted mutual information of predicted labels and feature clusters.

    Unlike the scores on confidence, it gives no credit for being sure, nor for even class shares.
    As the target may lack classes, the number of clusters is the one with the best silhouette.
    """
    from scipy.cluster.hierarchy import cut_tree, ward
    from sklearn.metrics import adjusted_mutual_info_score, pairwise_distances, silhouette_score

    rows = directions(evidence.features - evidence.features.mean(axis=0))
    if len(rows) < 3 or not rows.any():
        return 0.0
    tree, most = ward(rows), min(evidence.probabilities.shape[1], len(rows) - 1)
    cuts = cut_tree(tree, np.unique(np.geomspace(2, most, 12).round().astype(int))).T
    distances = pairwise_distances(rows)
    clusters = max(cuts, key=lambda cut: silhouette_score(distances, cut, metric="precomputed"))
    return float(adjusted_mutual_info_score(clusters, evidence.probabilities.argmax(axis=1)))


SCORES: dict[str, Callable[[Evidence], float]] = {
    "target_score": cluster_agreement,
    "cluster_agreement": cluster_agreement,
    "information_maximization": information_maximization,
    "soft_neighbourhood_density": soft_neighbourhood_density,
    "importance_weighted_accuracy": importance_weighted_accuracy,
}


def score(model: Scorable, target: Any, name: str = "target_score", source: Any = None) -> float:
    """Computes one of `SCORES` for a trained method. `source` should be new to it."""
    if name not in SCORES:
        raise ValueError(f"Unknown score {name!r}. Choose from: {', '.join(SCORES)}")
    return SCORES[name](model.evidence(target, source))
