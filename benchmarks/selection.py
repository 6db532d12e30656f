"""How well each label-free score ranks models by their true accuracy. Needs `KERASDA_DATA`.

On each task, heads of several methods are judged after each epoch. Some are meant to fail.
"""

from typing import Any

import keras
import numpy as np
from scipy.stats import spearmanr

from benchmarks.records import Records, write_table
from benchmarks.tasks import domains_of, hard_target, split
from kerasda.engine.monitoring import gather_evidence
from kerasda.methods import METHODS
from kerasda.recipe.features import FeatureExtractor
from kerasda.selection import SCORES

TASKS = [
    "A→W",
    "W→D",
    "A→D",
    "D→A",
    "A→W, a third of the classes",
    "A→W, long tail",
    "D→A, long tail",
]
CANDIDATES: list[tuple[str, dict[str, Any]]] = [
    ("source_only", {}),
    ("dann", {"weight": 3.0}),
    ("dan", {"weight": 3.0}),
    ("cdan", {}),
    ("mcc", {}),
    ("mcc", {"weight": 10.0}),
    ("neighbourhood", {}),
    ("neighbourhood", {"weight": 5.0, "share_weight": 0.0}),
]
NAMES = [name for name in SCORES if name != "target_score"]


def judge(task: str) -> dict[str, list[float]]:
    """Every checkpoint's scores, and its true `accuracy`."""
    domains = hard_target(task) if "," in task else domains_of("office31", task)[:2]
    extract = FeatureExtractor("mobilenet_v2")
    validation, source, target = (
        each.with_inputs(extract(each))
        for each in (*split(domains[0], 0.2), domains[1].sample(800))
    )
    held_out = {"inputs": np.asarray(validation.inputs), "labels": validation.required_labels()}
    found: dict[str, list[float]] = {name: [] for name in ("accuracy", *NAMES)}

    class Judge(keras.callbacks.Callback):
        def on_epoch_end(self, *_: Any) -> None:
            evidence = gather_evidence(
                self.model.network, {"inputs": np.asarray(target.inputs)}, held_out
            )
            found["accuracy"].append(np.mean(evidence.probabilities.argmax(1) == target.labels))
            for name in NAMES:
                found[name].append(SCORES[name](evidence))

    for method, options in CANDIDATES:
        identity = keras.Sequential([keras.Input(source.input_shape), keras.layers.Identity()])
        model = METHODS[method](identity, seed=0, **options)
        model.compile()
        model.fit(
            source, target=target, epochs=3, steps_per_epoch=100, callbacks=[Judge()], verbose=0
        )
    return {name: np.round(values, 5).tolist() for name, values in found.items()}


def main() -> None:
    records = Records("selection")
    for task in TASKS:
        if not records.find(task=task):
            records.add(task=task, **judge(task))
    rows = []
    for name in NAMES:
        runs = [(np.array(run["accuracy"]), run[name]) for run in records.find()]
        correlation = np.mean([spearmanr(accuracy, score).statistic for accuracy, score in runs])
        lost = [100 * (accuracy.max() - accuracy[np.argmax(score)]) for accuracy, score in runs]
        rows.append([f"`{name}`", f"{correlation:.2f}", f"{np.mean(lost):.1f}", f"{max(lost):.1f}"])
    write_table("selection", ["score", "rank correlation", "points lost, mean", "worst"], rows)


if __name__ == "__main__":
    main()
