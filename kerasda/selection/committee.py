"""Labels a target by a vote among simple classifiers on the features of frozen teachers."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import softmax

from kerasda.selection.geometry import class_means, directions
from kerasda.selection.prototypes import refit_prototypes, whitening

NAME_SCALE = 112.0  # SigLIP 2 multiplies cosines by this to get logits.
NAME_HINT = 0.25  # The prototypes are given this share of those logits.
LEAST_NAME_SKILL = 0.3
LEAST_SKILL = 0.5  # A teacher needs this share of the best one's skill on the labelled rows.
SHIFT_DOUBT = 5.0
LEAST_SUPPORT = 0.7  # An answer is doubted if a smaller share of the candidates gave it.
MOST_DOUBTED = 0.4  # If more of the target is in doubt, nothing that was fitted to it may vote.
VOTE_TEMPERATURE = 0.05  # A candidate whose agreement is this much lower counts e times less.


@dataclass(frozen=True)
class Features:
    """Holds one teacher's features of labelled rows, of target rows and of any class names."""

    labelled: np.ndarray
    target: np.ndarray
    names: np.ndarray | None = None


@dataclass(frozen=True)
class Vote:
    """Holds what the committee made of the target.

    Attributes:
        probabilities: The weighted mean of the candidates' probabilities.
        candidates: Each candidate's probabilities, by its description.
        weights: The share of the vote that each candidate had, if any.
        name_skill: How far the class names alone get on the labelled rows, from 0 for chance to 1.
        similarities: For each teacher, every row's cosine to the mean of each labelled class.
        name_similarities: The same for the class names, if they took part.
        whitened: The target's features under all teachers, joined into unit vectors.
    """

    probabilities: np.ndarray
    candidates: dict[str, np.ndarray]
    weights: dict[str, float]
    name_skill: float
    similarities: list[np.ndarray]
    name_similarities: np.ndarray | None
    whitened: np.ndarray

    @property
    def support(self) -> np.ndarray:
        """Gives for each row the share of the candidates that chose the winning class."""
        choices = np.array([each.argmax(axis=1) for each in self.candidates.values()])
        return (choices == self.probabilities.argmax(axis=1)).mean(axis=0)

    @property
    def is_doubted(self) -> np.ndarray:
        return self.support < LEAST_SUPPORT


def vote(teachers: dict[str, Features], labels: np.ndarray, num_classes: int) -> Vote:
    """Weighs each candidate by how often it agrees with the others. No target label is needed.

    Each teacher puts up a linear classifier, which ignores the target, and prototypes that are
    refitted on it. Class names join in as far as they are right about the labelled rows.
    """
    from sklearn.linear_model import LogisticRegression  # It is slow to import.

    refit = partial(refit_prototypes, shift_doubt=SHIFT_DOUBT)
    candidates, spaces, similarities, name_similarities, skill = {}, [], [], None, 0.0
    skills = {name: _own_skill(x.labelled, labels, num_classes) for name, x in teachers.items()}
    for teacher, features in teachers.items():
        if skills[teacher] < LEAST_SKILL * max(skills.values()) and features.names is None:
            continue
        labelled, target = directions(features.labelled), directions(features.target)
        known, rows = map(whitening(labelled, labels, num_classes), (labelled, target))
        spaces.append((known, rows))
        similarities.append(rows @ directions(class_means(known, labels, num_classes)).T)
        linear = LogisticRegression(C=30, class_weight="balanced").fit(known, labels)
        candidates[f"{teacher}, linear"] = (
            linear.predict_proba(rows) @ np.eye(num_classes)[linear.classes_]
        )
        belief = refit(known, labels, rows, num_classes)
        candidates[f"{teacher}, prototypes"] = belief
        if features.names is None:
            continue
        on_labelled, on_target = (x @ directions(features.names).T for x in (labelled, target))
        skill = _skill(on_labelled.argmax(axis=1), labels, num_classes)
        if skill >= LEAST_NAME_SKILL:
            # Some names score higher on everything in the target. The source shows by how much.
            expected = belief.mean(axis=0) @ class_means(on_labelled, labels, num_classes)
            hints = NAME_HINT * NAME_SCALE * (on_target - on_target.mean(axis=0) + expected)
            hinted = refit(known, labels, rows, num_classes, hints)
            candidates[f"{teacher}, prototypes and names"] = hinted
            candidates[f"{teacher}, names"] = softmax(NAME_SCALE * on_target, axis=1)
            name_similarities = on_target
    known, rows = (np.hstack(each) / len(spaces) ** 0.5 for each in zip(*spaces, strict=True))
    if len(spaces) > 1:
        candidates["all teachers, prototypes"] = refit(known, labels, rows, num_classes)

    def result(voters: dict[str, np.ndarray]) -> Vote:
        choices = np.array([each.argmax(axis=1) for each in voters.values()])
        weights = softmax((choices[:, None] == choices).mean(axis=(1, 2)) / VOTE_TEMPERATURE)
        probabilities = np.tensordot(weights, [*voters.values()], axes=1).astype(np.float32)
        shares = dict(zip(voters, weights.tolist(), strict=True))
        return Vote(probabilities, candidates, shares, skill, similarities, name_similarities, rows)

    if (everyone := result(candidates)).is_doubted.mean() <= MOST_DOUBTED:
        return everyone
    # Prototypes then follow clusters that are not classes, and all make the same mistakes.
    return result({name: each for name, each in candidates.items() if "prototypes" not in name})


def _own_skill(rows: np.ndarray, labels: np.ndarray, num_classes: int) -> float:
    """Scores the class of each row's nearest neighbour."""
    points = directions(rows - rows.mean(axis=0))
    nearest = (points @ points.T - 2 * np.eye(len(rows), dtype=np.float32)).argmax(axis=1)
    return _skill(labels[nearest], labels, num_classes)


def _skill(predicted: np.ndarray, labels: np.ndarray, num_classes: int) -> float:
    """Rescales the mean recall over classes, so that guessing gives 0."""
    recall = np.mean([np.mean(predicted[labels == each] == each) for each in np.unique(labels)])
    return max(0.0, float(recall - 1 / num_classes) / (1 - 1 / num_classes))
