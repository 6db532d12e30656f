"""Asks large frozen networks what the target's images show."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from kerasda.account import TrainingAccount
from kerasda.data import Domain
from kerasda.data.classes import UNKNOWN
from kerasda.data.sampling import some_of_each
from kerasda.recipe.features import OWN, Extractor
from kerasda.selection import committee
from kerasda.selection.correction import corrected
from kerasda.selection.geometry import directions
from kerasda.selection.statistics import ClassStatistics
from kerasda.selection.strangers import with_strangers

TEACHERS = ("dinov2_base", "siglip2_base")
PROMPT = "this is a photo of {}."
SAMPLE_ROWS, FEWEST_A_CLASS = 600, 20  # More of the source than this hardly helps the teachers.


@dataclass(frozen=True)
class Examples:
    """Holds what the teachers know of the classes: labelled rows, in each one's features.

    Attributes:
        features: The rows, by the name of the teacher.
        labels: Their classes.
        images: The source images that they are, unless they were drawn from statistics.
    """

    features: dict[str, np.ndarray]
    labels: np.ndarray
    images: Domain | None = None

    @classmethod
    def from_source(cls, teachers: Mapping[str, Extractor], source: Domain) -> Self:
        images = sample_of(source)
        features = {name: extract(images) for name, extract in teachers.items()}
        return cls(features, images.required_labels(), images)

    @classmethod
    def from_statistics(cls, statistics: Mapping[str, ClassStatistics]) -> Self:
        drawn = {name: x.draw(_rows_a_class(len(x.means))) for name, x in statistics.items()}
        return cls({name: rows for name, (rows, _) in drawn.items()}, next(iter(drawn.values()))[1])


@dataclass(frozen=True)
class Lesson:
    """Holds what the teachers make of the target.

    Attributes:
        vote: Their answers for the target's rows and then for its labelled ones.
        features: Each teacher's features of those same rows.
        examples: What they knew of the classes.
        strangers: How many of the rows form groups that match no class.
    """

    vote: committee.Vote
    features: dict[str, np.ndarray]
    examples: Examples
    strangers: int

    @property
    def answers(self) -> np.ndarray:
        return self.vote.probabilities.argmax(axis=1)

    def joined_features(self) -> np.ndarray:
        """Returns all teachers' centred features of the answered rows, then of the examples."""
        parts = (np.concatenate([x, self.examples.features[n]]) for n, x in self.features.items())
        return np.hstack([directions(rows - rows.mean(axis=0)) for rows in parts])

    def describe_in(self, account: TrainingAccount) -> None:
        vote = self.vote
        account.candidates = {name: {"share_of_vote": x} for name, x in vote.weights.items()}
        account.choices.append(
            f"{len(vote.weights)} classifiers on frozen features vote on the target's labels, each "
            "weighted by its agreement with the others and with any labels of the target."
        )
        if vote.name_similarities is None and OWN not in self.features:
            account.choices.append(
                "The class names have no part in that. If they do not say what each class looks "
                "like, --describe can put it in words."
            )
        if self.strangers:
            account.choices.append(
                f"{self.strangers} of {len(self.answers)} target images form groups that match no "
                "class, so they are taught as unknown."
            )


def sample_of(source: Domain) -> Domain:
    """Takes equally many images of each class, so that no class outweighs another."""
    labels = source.required_labels()
    return source.take(some_of_each(labels, _rows_a_class(len(np.unique(labels))), seed=0))


def consult(
    teachers: Mapping[str, Extractor],
    examples: Examples,
    target: Domain,
    labelled: Domain | None,
    names: Sequence[str],
    descriptions: Mapping[str, str],
) -> Lesson:
    """Has the teachers vote on the classes in `names`, and corrects them by any labelled images."""
    given = np.zeros(0, int) if labelled is None else labelled.required_labels()
    known = [x for at, x in enumerate(names) if x != UNKNOWN or at in examples.labels]
    # Of a class that is new, the labelled target images are the only examples.
    new_rows = np.flatnonzero(~np.isin(given, examples.labels) & (given < len(known)))
    prompts = [PROMPT.format(descriptions.get(name) or in_words(name)) for name in known]
    features = {}
    for name, extract in teachers.items():
        rows = np.concatenate([extract(each) for each in filter(None, (target, labelled))])
        shown = np.concatenate([examples.features[name], rows[len(target) + new_rows]])
        features[name] = committee.Features(shown, rows, extract.embed_texts(prompts))
    vote = committee.vote(features, np.r_[examples.labels, given[new_rows]], len(known))
    strangers = 0
    if names[-1] == UNKNOWN:
        vote, strangers = with_strangers(vote, len(names), given)
    if len(given):
        vote = corrected(vote, len(target) + np.arange(len(given)), given)
    return Lesson(vote, {name: x.target for name, x in features.items()}, examples, strangers)


def in_words(name: str) -> str:
    """Turns a folder's name, such as `03_DeskLamp`, into what a caption would call it."""
    name = re.sub(r"^\d+[._-]+(?=[^\W\d])", "", name)
    return re.sub(r"[_\s]+|(?<=[a-z])(?=[A-Z][a-z])", " ", name).strip()


def _rows_a_class(num_classes: int) -> int:
    return max(FEWEST_A_CLASS, SAMPLE_ROWS // num_classes)
