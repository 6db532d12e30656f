"""Labels the target from a frozen trunk's features, and chooses how without target labels."""

from typing import Any

import keras
import numpy as np

from kerasda.account import TrainingAccount
from kerasda.data import Domain
from kerasda.data.storage import stack
from kerasda.methods import NeighbourhoodConsistency, SourceOnly
from kerasda.selection import Evidence, assign_to_prototypes
from kerasda.selection.geometry import directions
from kerasda.selection.scores import MOST_ROWS, cluster_agreement

VOTES = {"prototypes": 3, "source_only": 1, "neighbourhood": 1}
TOLERANCE = 0.03  # How far below the best score a candidate may be and still vote.
FAMILIAR = 0.65  # With no shift at all, `familiar_share` is about 0.75.


def label_target(
    source: Domain, target: Domain, labelled: Domain | None, seed: int, account: TrainingAccount
) -> np.ndarray:
    """Class probabilities for the target. The domains' inputs are feature vectors."""
    names = source.class_names or []
    known = [source] if labelled is None else [source, labelled]
    features = np.asarray(target.inputs)
    candidates = {
        "prototypes": assign_to_prototypes(
            stack(np.asarray(domain.inputs) for domain in known),
            np.concatenate([domain.required_labels() for domain in known]),
            features,
            len(names),
        )
    }
    for name, method in (("source_only", SourceOnly), ("neighbourhood", NeighbourhoodConsistency)):
        identity = keras.Sequential([keras.Input(features.shape[1:]), keras.layers.Identity()])
        model = method(identity, class_names=names, seed=seed)
        model.compile()
        length: dict[str, Any] = {"epochs": 1, "steps_per_epoch": model.default_steps}
        model.fit(source, target=target, target_labelled=labelled, verbose=0, **length)
        (candidates[name],) = model.network.infer({"inputs": features}, ["outputs"])

    rows = np.random.default_rng(0).permutation(len(features))[:MOST_ROWS]
    scores = {
        name: cluster_agreement(Evidence(features[rows], probabilities[rows]))
        for name, probabilities in candidates.items()
    }
    account.candidates = {name: {"cluster_agreement": value} for name, value in scores.items()}
    familiar = familiar_share(np.asarray(source.inputs), features)
    if familiar > FAMILIAR:
        account.choices.append(
            f"The target's labels come from source_only: {familiar:.0%} of its images are as near "
            "to the source as source images are to each other, so there is little to adapt to."
        )
        return candidates["source_only"]
    voters = [name for name in scores if scores[name] >= max(scores.values()) - TOLERANCE]
    account.choices.append(
        f"The target's labels come from {' and '.join(voters)}: of {len(scores)} candidates, "
        "these best match the target's own clusters."
    )
    votes = [VOTES[name] for name in voters]
    return np.average([candidates[name] for name in voters], axis=0, weights=votes)


def familiar_share(source: np.ndarray, target: np.ndarray) -> float:
    """The share of the target that is as near to the source as three quarters of the source is."""
    random = np.random.default_rng(0)
    source, target = (x[random.permutation(len(x))[:MOST_ROWS]] for x in (source, target))
    source, target = (directions(x - source.mean(axis=0)) for x in (source, target))
    within = (source @ source.T - 2 * np.eye(len(source))).max(axis=1)
    return float(np.mean((target @ source.T).max(axis=1) >= np.quantile(within, 0.25)))
