"""Keeps with a model what a later run needs in place of the source, and recalls it."""

from collections.abc import Mapping
from pathlib import Path

import keras
import numpy as np

from kerasda.data.classes import match_classes
from kerasda.data.sampling import some_of_each
from kerasda.methods import Method
from kerasda.recipe.features import OWN, Extractor, FeatureExtractor, OwnFeatures
from kerasda.recipe.job import Job
from kerasda.recipe.teacher import Examples
from kerasda.selection.statistics import ClassStatistics, flattened, unflattened

MOST_A_CLASS = 60


def open_bundle(bundle: str | Path) -> Method:
    """Returns the classifier in a bundle's folder, or in a `.keras` file."""
    path = Path(bundle, "model.keras") if Path(bundle).is_dir() else Path(bundle)
    if not path.is_file():
        raise FileNotFoundError(f"{bundle} is not a bundle: there is no {path}")
    model = keras.saving.load_model(path)
    if not (isinstance(model, Method) and model.task.name == "classification"):
        raise ValueError(f"{path} is not a classifier that kerasda has trained")
    return model


def rows_to_keep(answers: np.ndarray, job: Job) -> np.ndarray:
    """Picks some of the target's rows for each class. Strangers are no class."""
    rows = np.flatnonzero(answers < len(job.names) - job.may_reject)
    return rows[some_of_each(answers[rows], MOST_A_CLASS, seed=0)] if len(rows) else rows


def remember(
    model: Method, examples: Examples, target: Examples, is_guess: np.ndarray | bool = False
) -> None:
    """Stores the statistics of both sets of rows, under each extractor that they have."""
    labels, count = np.r_[examples.labels, target.labels], model.num_classes or 0
    is_target = np.arange(len(labels)) >= len(examples.labels)
    guesses = is_target.copy()
    guesses[is_target] = is_guess
    statistics = {
        name: ClassStatistics.measure(
            np.concatenate([examples.features[name], rows]), labels, count, is_target, guesses
        )
        for name, rows in target.features.items()
    }
    model.account.statistics |= flattened(statistics)


def note_images(model: Method, job: Job, earlier: Method | None) -> None:
    """Stores the keys by which `evaluate` and `pick` know the images again."""
    account, before = model.account, (earlier or model).account
    seen = [key for domain in job.domains for key in domain.keys]
    account.trained_on = sorted({*before.trained_on, *seen})
    account.labelled = sorted({*before.labelled, *(job.labelled.keys if job.labelled else [])})
    account.descriptions = job.descriptions


def places_in(names: list[str], model: Method) -> list[int]:
    """Returns where each of the model's outputs is among those of a later one."""
    return match_classes(model.class_names or [], names, "the bundle")


def statistics_of(model: Method, names: list[str]) -> dict[str, ClassStatistics]:
    """Returns the model's statistics, with the classes in the order of `names`."""
    found, places = unflattened(model.account.statistics), places_in(names, model)
    return {key: each.rearranged(places, len(names)) for key, each in found.items()}


def recall(
    model: Method, names: list[str], weights: str | None
) -> tuple[Mapping[str, Extractor], Examples]:
    """Returns the model's teachers with their examples. Without any, it teaches by itself."""
    statistics = statistics_of(model, names)
    teachers: dict[str, Extractor] = {
        name: FeatureExtractor(name, weights) for name in statistics if name != OWN
    }
    teachers = teachers or {OWN: OwnFeatures(model)}
    return teachers, Examples.from_statistics({name: statistics[name] for name in teachers})
