"""Logs the label-free scores that a user's callbacks monitor."""

from collections.abc import Sequence

import keras

from kerasda.engine.feed import Columns
from kerasda.engine.network import Network
from kerasda.selection.scores import SCORES, Evidence


def claim_scores(callbacks: Sequence[keras.callbacks.Callback]) -> list[str]:
    """Lists the scores that are monitored, and tells their callbacks that higher is better."""
    watchers = [each for each in callbacks if getattr(each, "monitor", None) in SCORES]
    for watcher in watchers:
        if getattr(watcher, "mode", None) == "auto":
            watcher.mode = "max"
    return sorted({watcher.monitor for watcher in watchers})


def gather_evidence(network: Network, target: Columns, source: Columns | None) -> Evidence:
    features, probabilities = network.infer(target, ["features", "outputs"])
    if source is None:
        return Evidence(features, probabilities)
    source_features, outputs = network.infer(source, ["features", "outputs"])
    return Evidence(features, probabilities, source_features, outputs.argmax(1) == source["labels"])
