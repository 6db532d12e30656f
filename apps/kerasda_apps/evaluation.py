"""Scores a classifier on labelled images."""

from typing import Any

import numpy as np

from kerasda.data import Domain
from kerasda.data.storage import slices
from kerasda_runtime import Classifier, map_ahead

BATCH_SIZE = 64
MOST_CLASSES_IN_A_MATRIX = 12


def evaluate(classifier: Classifier, domain: Domain) -> dict[str, Any]:
    if classifier.task != "classification":
        raise ValueError(f"Only classification can be evaluated, not {classifier.task}")
    names = classifier.class_names
    labels = domain.with_classes(names).required_labels()
    batches = slices(domain.pixels(classifier.size), BATCH_SIZE)
    predicted = np.concatenate(list(map_ahead(classifier.predict, batches))).argmax(axis=1)
    confusion = np.histogram2d(labels, predicted, bins=np.arange(len(names) + 1))[0].astype(int)
    per_class = {
        name: float(row[at] / row.sum())
        for at, (name, row) in enumerate(zip(names, confusion, strict=True))
        if row.any()
    }
    return {
        "accuracy": float(np.mean(predicted == labels)),
        "mean_class_accuracy": float(np.mean(list(per_class.values()))),
        "images": len(labels),
        "per_class_accuracy": per_class,
        "class_names": names,
        "confusion_matrix": confusion.tolist(),
    }


def describe(scores: dict[str, Any]) -> str:
    """Lists each class's accuracy with its row of the matrix or, if that is wide, its errors."""
    names, rows = scores["class_names"], np.array(scores["confusion_matrix"])
    width, shows_matrix = max(5, *map(len, names)), len(names) <= MOST_CLASSES_IN_A_MATRIX
    heading = "".join(f"{name[:6]:>7}" for name in names) if shows_matrix else "mistaken for"
    lines = [
        f"accuracy {scores['accuracy']:.2%} on {scores['images']} images "
        f"(mean over classes {scores['mean_class_accuracy']:.2%})",
        f"\n{'class':{width}}  accuracy  {heading}",
    ]
    for name, row in zip(names, rows, strict=True):
        if row.any():
            errors = [at for at in np.argsort(-row, kind="stable") if row[at] and names[at] != name]
            detail = (
                "".join(f"{count:7}" for count in row)
                if shows_matrix
                else ", ".join(f"{names[at]} ({row[at]})" for at in errors[:3])
            )
            lines.append(f"{name:{width}}  {scores['per_class_accuracy'][name]:8.1%}  {detail}")
    return "\n".join(lines)
