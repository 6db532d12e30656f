"""Scores classifiers on labelled images, and keeps apart those that a model was trained on."""

import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kerasda import overlap
from kerasda.account import TrainingAccount
from kerasda.data import Domain
from kerasda.data.classes import UNKNOWN
from kerasda.data.storage import slices
from kerasda_runtime import Classifier, map_ahead, to_mask

BATCH_SIZE = 64
NORMAL_QUANTILE = 1.96  # Intervals hold the truth 95 times in 100.
SIGNIFICANCE = 0.05

Scores = dict[str, Any]


def evaluate(classifier: Classifier, domain: Domain, trained_on: Sequence[str] = ()) -> Scores:
    """Scores a classifier. If it has the output `unknown`, classes that it lacks count as that.

    Args:
        classifier: An exported model.
        domain: Labelled images.
        trained_on: The keys of the images that it was trained on, as `trained_images` gives them.

    Returns:
        The scores on the images that are new to it, and under `trained_on` those on any others.
        If none is new, the scores are those of the others, and `are_new` is false.
    """
    if classifier.task not in ("classification", "segmentation"):
        raise ValueError(f"Only classes and masks can be evaluated, not {classifier.task}")
    scorer = _class_scorer if classifier.task == "classification" else _mask_scorer
    scores_of = scorer(classifier, domain)
    is_old = np.isin(domain.keys, trained_on) if trained_on else np.zeros(len(domain), bool)
    new, old = np.flatnonzero(~is_old), np.flatnonzero(is_old)
    scores = scores_of(new if len(new) else old) | {"are_new": bool(len(new))}
    return scores | {"trained_on": scores_of(old) if len(old) and len(new) else None}


def _mask_scorer(classifier: Classifier, domain: Domain) -> Callable[[np.ndarray], Scores]:
    names, read = classifier.class_names, domain.mask_reader(classifier.class_names)
    pixels = domain.pixels(classifier.size)

    def pair(row: int) -> tuple[np.ndarray, np.ndarray]:
        truth = read(row)
        return truth, to_mask(classifier.predict(pixels[row : row + 1])[0], truth.shape)

    def scores_of(rows: np.ndarray) -> Scores:
        confusion = overlap.confusion_of(map_ahead(pair, rows), len(names))
        scores: Scores = {"images": len(rows), "class_names": names}
        for key, values in (("iou", overlap.iou(confusion)), ("dice", overlap.dice(confusion))):
            by_class = {
                x: y for x, y in zip(names, values.tolist(), strict=True) if not math.isnan(y)
            }
            scores |= {f"mean_{key}": float(np.mean([*by_class.values()])), key: by_class}
        accuracy = float(confusion.trace() / confusion.sum())
        return scores | {"accuracy": accuracy, "confusion_matrix": confusion.tolist()}

    return scores_of


def _class_scorer(classifier: Classifier, domain: Domain) -> Callable[[np.ndarray], Scores]:
    names, paths = classifier.class_names, domain.input_names
    labels = domain.scored_against(names).required_labels()
    batches = slices(domain.pixels(classifier.size), BATCH_SIZE)
    outputs = np.concatenate(list(map_ahead(classifier.predict, batches)))
    predicted = outputs.argmax(axis=1)

    def scores_of(rows: np.ndarray) -> Scores:
        wrong = [
            {
                "row": int(row),
                "path": paths[row],
                "label": names[labels[row]],
                "predicted": names[predicted[row]],
                "confidence": round(float(outputs[row].max()), 4),
            }
            for row in rows[(predicted != labels)[rows]]
        ]
        wrong.sort(key=lambda each: -each["confidence"])  # type: ignore[operator]
        return _rates(labels[rows], predicted[rows], names) | {
            "wrong": wrong,
            "rows": rows.tolist(),
        }

    return scores_of


def trained_images(model: Path) -> list[str]:
    """Returns the keys of a model's training images, which the bundle around it has."""
    saved, report = model.with_name("model.keras"), model.with_name("report.json")
    if model.suffix == ".keras":
        return TrainingAccount.in_file(model).trained_on
    files = json.loads(report.read_text()).get("files", {}) if report.is_file() else {}
    belongs = files.get(model.name, {}).get("size_bytes") == model.stat().st_size
    return TrainingAccount.in_file(saved).trained_on if belongs and saved.is_file() else []


def difference(first: Scores, second: Scores) -> dict[str, Any]:
    """Compares two models by McNemar's exact test, on the images that both were scored on."""
    rows = set(first["rows"]) & set(second["rows"])
    wrong_first, wrong_second = ({x["row"] for x in y["wrong"]} & rows for y in (first, second))
    wins, losses = len(wrong_second - wrong_first), len(wrong_first - wrong_second)
    tail = sum(math.comb(wins + losses, count) for count in range(min(wins, losses) + 1))
    chance = min(1.0, 2 * tail / 2 ** (wins + losses))
    return {
        "first": first.get("model"),
        "second": second.get("model"),
        "images": len(rows),
        "only_first_right": wins,
        "only_second_right": losses,
        "p_value": chance,
        "is_real": chance < SIGNIFICANCE,
    }


def interval(right: int, count: int) -> list[float]:
    """Computes Wilson's interval for a rate."""
    square = NORMAL_QUANTILE**2
    half = NORMAL_QUANTILE * math.sqrt(right * (count - right) / count + square / 4)
    return [round((right + square / 2 + each) / (count + square), 4) for each in (-half, half)]


def _rates(labels: np.ndarray, predicted: np.ndarray, names: list[str]) -> Scores:
    confusion = np.zeros((len(names), len(names)), int)
    np.add.at(confusion, (labels, predicted), 1)
    right = confusion.diagonal()

    def by_class(totals: np.ndarray) -> dict[str, float]:
        return {x: int(hits) / int(n) for x, hits, n in zip(names, right, totals, strict=True) if n}

    recall = by_class(confusion.sum(axis=1))
    scores = {
        "accuracy": int(right.sum()) / len(labels),
        "interval": interval(int(right.sum()), len(labels)),
        "mean_class_accuracy": float(np.mean([*recall.values()])),
        "images": len(labels),
        "per_class_accuracy": recall,
        "per_class_precision": by_class(confusion.sum(axis=0)),
        "class_names": names,
        "confusion_matrix": confusion.tolist(),
    }
    if names[-1] == UNKNOWN and UNKNOWN in recall and len(recall) > 1:
        known, rejected = float(right[:-1].sum() / confusion[:-1].sum()), recall[UNKNOWN]
        harmonic_mean = 2 * known * rejected / (known + rejected or 1)
        scores |= {"known_accuracy": known, "unknown_recall": rejected, "h_score": harmonic_mean}
    return scores
