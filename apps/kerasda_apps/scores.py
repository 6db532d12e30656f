"""Shows the scores of `kerasda evaluate`, as text and as a page with pictures."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kerasda.data import Domain
from kerasda.data.images import data_uri
from kerasda_apps.evaluation import Scores
from kerasda_apps.pages import render

MOST_CLASSES_IN_A_MATRIX = 12
MOST_WRONG_LINES, MOST_WRONG_PICTURES = 20, 300
ALL_TRAINED = "The model was trained on all of them, so expect less on new images."


def summary(scores: Scores) -> list[str]:
    """Returns the overall scores, a sentence each."""
    matrix, count = np.array(scores["confusion_matrix"]), scores["images"]
    lines = [
        f"accuracy {scores['accuracy']:.2%} on {count} images ({matrix.trace()} of {count}; 95% "
        "interval {:.1%} to {:.1%}; ".format(*scores["interval"])
        + f"mean over classes {scores['mean_class_accuracy']:.2%})"
    ]
    if not scores["are_new"]:
        lines.append(ALL_TRAINED)
    elif old := scores["trained_on"]:
        right = np.trace(old["confusion_matrix"])
        lines.append(f"Scored apart, as it was trained on them: {right} of {old['images']} right.")
    if "h_score" in scores:
        lines.append(
            f"known accuracy {matrix[:-1, :-1].trace()} of {matrix[:-1].sum()}, unknown recall "
            f"{matrix[-1, -1]} of {matrix[-1].sum()}, H {scores['h_score']:.1%}"
        )
    return lines


def class_rows(scores: Scores) -> list[tuple[str, str, str, str]]:
    """Returns each class's name, recall, precision and commonest mistakes."""
    names, matrix = scores["class_names"], np.array(scores["confusion_matrix"])
    rows = []
    for at, (name, row, column) in enumerate(zip(names, matrix, matrix.T, strict=True)):
        errors = [each for each in np.argsort(-row, kind="stable") if row[each] and each != at]
        mistakes = ", ".join(f"{names[each]} ({row[each]})" for each in errors[:3])
        if row.any() or column.any():
            rows.append((name, *(f"{row[at]} of {x.sum()}" for x in (row, column)), mistakes))
    return rows  # type: ignore[return-value]


def describe_masks(scores: Scores) -> str:
    """Lists a segmenter's IoU and Dice, as means and by class."""
    line = "mean IoU {mean_iou:.1%} and mean Dice {mean_dice:.1%} on {images} images"
    lines, width = [line.format(**scores)], max(5, *map(len, scores["iou"]))
    if not scores["are_new"]:
        lines.append(ALL_TRAINED)
    elif old := scores["trained_on"]:
        lines.append(f"Scored apart, as it was trained on them: {line.format(**old)}.")
    lines.append(f"\n{'class':{width}}     IoU    Dice")
    lines += [f"{x:{width}}{iou:8.1%}{scores['dice'][x]:8.1%}" for x, iou in scores["iou"].items()]
    return "\n".join(lines)


def describe(scores: Scores) -> str:
    """Lists the overall scores, those of each class, and the first wrong files."""
    if "iou" in scores:
        return describe_masks(scores)
    names, rows = scores["class_names"], class_rows(scores)
    heading = "mistaken for"
    if len(names) <= MOST_CLASSES_IN_A_MATRIX:
        heading = "".join(f"{name[:6]:>7}" for name in names)
        counts = dict(zip(names, scores["confusion_matrix"], strict=True))
        rows = [(*row[:3], "".join(f"{x:7}" for x in counts[row[0]])) for row in rows]
    width, wrong = max(5, *map(len, names)), scores["wrong"]
    table = [("class", "recall", "precision", heading), *rows]
    lines = [*summary(scores), ""]
    lines += ["{:{width}}  {:>12}  {:>12}  {}".format(*row, width=width).rstrip() for row in table]
    if wrong:
        lines.append("\nwrong, the most confident first:")
    lines += [
        "  {path}: {label}, taken for {predicted}".format(**x) for x in wrong[:MOST_WRONG_LINES]
    ]
    if len(wrong) > MOST_WRONG_LINES:
        lines.append(f"  and {len(wrong) - MOST_WRONG_LINES} more: see --json or --out FILE.html")
    return "\n".join(lines)


def describe_difference(difference: Mapping[str, Any]) -> str:
    conclusion = "The difference is real" if difference["is_real"] else "That may be chance"
    return (
        "Of {images} images, only {first} is right on {only_first_right}, and only {second} on "
        "{only_second_right}. ".format(**difference)
        + f"{conclusion} (p = {difference['p_value']:.2g})."
    )


def write_page(
    path: Path, results: list[tuple[Scores, Domain]], differences: list[dict[str, Any]]
) -> None:
    """Writes one page with each model's scores, and its wrong images as pictures."""
    models = [
        {
            "name": scores["model"],
            "summary": summary(scores),
            "classes": class_rows(scores),
            "count": len(scores["wrong"]),
            "wrong": [
                each | {"picture": data_uri(domain.picture(each["row"], 160), 160)}
                for each in scores["wrong"][:MOST_WRONG_PICTURES]
            ],
        }
        for scores, domain in results
    ]
    render(
        "scores.html.jinja", path, models=models, differences=map(describe_difference, differences)
    )
