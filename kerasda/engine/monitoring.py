"""Logs the label-free scores that a user's callbacks monitor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import keras

from kerasda.engine.feed import Feed
from kerasda.engine.scoring import Batches
from kerasda.selection.scores import MOST_ROWS, SCORES, Evidence

if TYPE_CHECKING:
    from kerasda.methods import Method


def claim_scores(callbacks: Sequence[keras.callbacks.Callback]) -> list[str]:
    """The scores that are monitored. Their callbacks are told that higher is better."""
    watchers = [each for each in callbacks if getattr(each, "monitor", None) in SCORES]
    for watcher in watchers:
        if getattr(watcher, "mode", None) == "auto":
            watcher.mode = "max"
    return sorted({watcher.monitor for watcher in watchers})


def measure(
    model: Method, names: Sequence[str], feed: Feed, validation: Batches | None
) -> dict[str, float]:
    """The source's side of a score comes from the validation data, if there is any."""
    if not names:
        return {}
    if "target" not in feed or not model.num_classes:
        raise ValueError(f"`{names[0]}` can only be monitored for a classifier with a `target`")
    source = feed["source"].sample(MOST_ROWS) if "source" in feed else None
    if validation is not None:
        inputs, labels = validation.arrays[:2]
        source = inputs | {"labels": labels.argmax(axis=1) if labels.ndim > 1 else labels}
    evidence = Evidence.gather(model, feed["target"].sample(MOST_ROWS), source)
    return {name: SCORES[name](evidence) for name in names}
