"""Asks large frozen networks what the target's images show."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kerasda.account import TrainingAccount
from kerasda.data import Domain
from kerasda.data.sampling import some_of_each
from kerasda.recipe.features import FeatureExtractor
from kerasda.selection import committee
from kerasda.selection.geometry import directions

TEACHERS = ("dinov2_base", "siglip2_base")
PROMPT = "this is a photo of {}."
SAMPLE_ROWS, FEWEST_A_CLASS = 600, 20  # More of the source than this hardly helps the teachers.


@dataclass(frozen=True)
class Lesson:
    """Holds what the teachers make of the target.

    Attributes:
        vote: Their answers for the target's rows.
        examples: The rows of the source that they saw.
        features: Their joined, centred features of the target's rows and then of those examples.
    """

    vote: committee.Vote
    examples: Domain
    features: np.ndarray

    def describe_in(self, account: TrainingAccount) -> None:
        vote = self.vote
        account.candidates = {name: {"share_of_vote": x} for name, x in vote.weights.items()}
        account.choices.append(
            f"{len(vote.weights)} classifiers on frozen teachers vote on the target's labels, "
            "each weighted by its agreement with the others."
        )
        if vote.name_similarities is None:
            account.choices.append(
                "The class names have no part in that. If they do not say what each class looks "
                "like, --describe can put it in words."
            )


def sample_of(source: Domain) -> Domain:
    """Takes equally many images of each class, so that no class outweighs another."""
    each = max(FEWEST_A_CLASS, SAMPLE_ROWS // len(source.class_names or [""]))
    return source.take(some_of_each(source.required_labels(), each, seed=0))


def consult(
    teachers: Sequence[str],
    source: Domain,
    target: Domain,
    labelled: Domain | None,
    descriptions: Mapping[int, str],
    weights: str | None,
) -> Lesson:
    """Runs each teacher on the target, on a sample of the source and on any `labelled` images."""
    names, examples = source.class_names or [], sample_of(source)
    known = [examples] if labelled is None else [examples, labelled]
    if labelled is not None and labelled.required_labels().max() >= len(names):
        names = labelled.class_names or []  # Some are labelled as unknown.
    prompts = [PROMPT.format(descriptions.get(at) or in_words(x)) for at, x in enumerate(names)]
    features, joined = {}, []
    for teacher in teachers:
        extract = FeatureExtractor(teacher, weights)
        found = features[teacher] = committee.Features(
            np.concatenate([extract(domain) for domain in known]),
            extract(target),
            extract.embed_texts(prompts),
        )
        rows = np.concatenate([found.target, found.labelled[: len(examples)]])
        joined.append(directions(rows - rows.mean(axis=0)))
    labels = np.concatenate([domain.required_labels() for domain in known])
    return Lesson(committee.vote(features, labels, len(names)), examples, np.hstack(joined))


def in_words(name: str) -> str:
    """Turns a folder's name, such as `03_DeskLamp`, into what a caption would call it."""
    name = re.sub(r"^\d+[._-]+(?=[^\W\d])", "", name)
    return re.sub(r"[_\s]+|(?<=[a-z])(?=[A-Z][a-z])", " ", name).strip()
