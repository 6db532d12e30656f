"""Chooses the images of a target that a person should label."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kerasda.data import Domain
from kerasda.data.classes import UNKNOWN
from kerasda.data.conversion import as_domain
from kerasda.recipe import memory
from kerasda.recipe.features import OwnFeatures
from kerasda.recipe.plans import MOST_TARGET_ROWS
from kerasda.recipe.teacher import consult
from kerasda.selection.picking import most_instructive


@dataclass(frozen=True)
class Picks:
    """Holds the images to label, with the probability of each of the `class_names` for each."""

    images: Domain
    probabilities: np.ndarray
    class_names: list[str]


def pick(
    bundle: str | Path,
    target: Any,
    count: int = 30,
    *,
    random: bool = False,
    weights: str | Path | None = None,
    seed: int = 0,
) -> Picks:
    """Chooses up to `count` images whose labels would teach a bundle's model most.

    They are spread over the target, more densely where the teachers differ or see strangers. None
    is a near-duplicate of another, or an image that the model has had a label for.

    Args:
        bundle: The folder that `kerasda adapt` wrote, or a `.keras` file.
        target: Images from where the model runs, of any kind that `Method.fit` takes.
        count: How many to choose.
        random: Whether to draw a fair sample instead, for measuring. It leaves out what the model
            was trained on, unless that is everything.
        weights: A folder of the teachers' weights, in place of the Hugging Face Hub.
        seed: Another seed gives another choice.
    """
    if count < 1:
        raise ValueError(f"`count` must be at least 1. Received: {count}")
    model = memory.open_bundle(bundle)
    names, account = model.class_names or [], model.account
    target = as_domain(target, "`target`", rank=3, labelled=False).unlabelled()
    target = target.take(target.content_order()[:MOST_TARGET_ROWS])
    is_labelled = np.isin(target.keys, account.labelled)
    if is_labelled.all():
        raise ValueError(f"Every image of {target.name} has been labelled already")
    if random:
        is_new = ~np.isin(target.keys, account.trained_on)
        is_first = np.isin(np.arange(len(target)), np.unique(target.keys, return_index=True)[1])
        rows = np.flatnonzero(is_first & (is_new if is_new.any() else ~is_labelled))
        images = target.take(rows).sample(count, seed)
        return Picks(images, model.predict(images, verbose=0), names)
    if account.statistics:
        teachers, examples = memory.recall(model, names, str(weights) if weights else None)
        vote = consult(teachers, examples, target, None, names, account.descriptions).vote
        features, probabilities, doubt = vote.whitened, vote.probabilities, 1 - vote.support
        if names[-1] == UNKNOWN:
            doubt = np.maximum(doubt, probabilities[:, -1] / 4)
    else:
        features, probabilities = OwnFeatures(model)(target), model.predict(target, verbose=0)
        doubt = 1 - probabilities.max(axis=1)
    rows = most_instructive(features, doubt, count, is_labelled, seed)
    if not len(rows):
        raise ValueError(f"Every image of {target.name} is nearly the same as a labelled one")
    return Picks(target.take(rows), probabilities[rows], names)
