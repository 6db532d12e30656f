"""Puts a bundle's report into the words that both the terminal and the page show."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kerasda_runtime import LABEL_TASKS

VERDICTS = {
    "ready": "Ready to ship.",
    "check": "Check it before you ship it.",
    "do_not_ship": "Do not ship it.",
}


def headline(summary: Mapping[str, Any]) -> tuple[str, str] | None:
    """Returns the verdict and the estimate as sentences, if the model has been judged."""
    if not summary.get("verdict"):
        return None
    if not (estimate := summary["estimated_accuracy"]):
        return VERDICTS[summary["verdict"]], "Its accuracy cannot be estimated without labels."
    low, value, high = (round(100 * estimate[key]) for key in ("low", "value", "high"))
    return (
        VERDICTS[summary["verdict"]],
        f"Expect it to be right on {value} of 100 new images, and likely on {low} to {high}.",
    )


def agreement(summary: Mapping[str, Any], file: Mapping[str, Any]) -> str:
    """Says how often a file answers as the Keras model does."""
    count = summary["verification_images"]
    if summary["task"] in LABEL_TASKS:
        return f"{round(file['agreement'] * count)} of {count} answers"
    return f"{file['agreement']:.1%} of the outputs for {count} images"


def next_command(summary: Mapping[str, Any], bundle: Path, images: str) -> str:
    """Suggests labelling some images if the model is in doubt, and else trying it."""
    if summary["task"] == "classification" and summary["verdict"] not in (None, "ready"):
        words = ["pick", bundle, images, "--count", 30, "--out", f"{bundle}-labels"]
    else:
        files = [
            name for name in summary["files"] if name.startswith(("model.int8", "model.float"))
        ]
        smallest = min(files, key=lambda name: summary["files"][name]["size_bytes"])
        words = ["predict", bundle / smallest, images]
        words += ["--masks", f"{bundle}-masks"] * (summary["task"] == "segmentation")
    return shlex.join(["kerasda", *map(str, words)])
