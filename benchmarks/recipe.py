"""The accuracy of the int8 files from `kerasda.adapt`. Needs `KERASDA_DATA`.

Runs whatever `results/recipe.jsonl` lacks, then writes its tables in `docs/benchmarks.md`.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

import kerasda
from benchmarks.records import Records, write_table
from benchmarks.tasks import HARD_TARGETS, TASKS, domains_of, hard_target, sketched, split
from kerasda.data import Domain
from kerasda.methods import Distillation, SourceOnly
from kerasda.recipe.features import FeatureExtractor
from kerasda_apps.evaluation import evaluate
from kerasda_export import export
from kerasda_runtime import Classifier

FILES = {"TFLite": "model.int8.tflite", "ONNX": "model.int8.onnx"}
HOLDING_OUT = {"unseen": ["A→W", "A→D", "D→A"], "drawings": ["A→W", "A→C"]}
SUITES = TASKS | HOLDING_OUT | {"hard": HARD_TARGETS}


def run(suite: str, task: str) -> dict[str, Any]:
    """Accuracies in percent, by the name of their column."""
    unseen = None
    if suite == "hard":
        source, target = hard_target(task)
        scored = target
    elif suite in HOLDING_OUT:
        source, whole, _ = domains_of("office_caltech" if "C" in task else "office31", task)
        unseen, target = (sketched(x) if suite == "drawings" else x for x in split(whole, 0.2))
        scored = target
    else:
        source, target, scored = domains_of(suite, task)

    model = kerasda.adapt(source, target, verbose=0)
    results: dict[str, Any]
    if isinstance(model, Distillation):
        trunk = "dinov2_small" if suite == "hard" else "mobilenet_v2"
        results = {
            f"source only, {trunk}": source_only(trunk, source, scored),
        }
    else:
        baseline = kerasda.adapt(source, target, method="source_only", verbose=0)
        results = {"source only": baseline.evaluate(scored, verbose=0)[1]}
    results["float"] = model.evaluate(scored, verbose=0)[1]
    with tempfile.TemporaryDirectory() as folder:
        measured = export(model, folder, target)["files"]
        classifiers = {kind: Classifier(Path(folder, name)) for kind, name in FILES.items()}
        for kind, classifier in classifiers.items():
            results[f"int8 {kind}"] = evaluate(classifier, scored)["accuracy"]
        if unseen:
            results["unseen, source only"] = source_only("mobilenet_v2", source, unseen)
            results["unseen, int8 TFLite"] = evaluate(classifiers["TFLite"], unseen)["accuracy"]
    megabytes = max(measured[name]["size_bytes"] for name in FILES.values()) / 1e6
    return {name: round(100 * float(x), 2) for name, x in results.items()} | {"MB": megabytes}


def source_only(trunk: str, source: Domain, scored: Domain) -> float:
    """The float accuracy of a frozen trunk's head. Tasks share the trunk's cached features."""
    extract = FeatureExtractor(trunk, exact=True)
    source, scored = (domain.with_inputs(extract(domain)) for domain in (source, scored))
    identity = keras.Sequential([keras.Input(source.input_shape), keras.layers.Identity()])
    model = SourceOnly(identity, seed=0)
    model.compile()
    model.fit(source, verbose=0)
    return model.evaluate(scored, verbose=0)[1]


def write_tables(records: Records) -> None:
    for suite, tasks in SUITES.items():
        runs = {
            task: row["results"] for task in tasks for row in records.find(suite=suite, task=task)
        }
        if runs:
            columns = list(next(iter(runs.values())))
            values = {task: [results[name] for name in columns] for task, results in runs.items()}
            values["**mean**"] = np.mean(list(values.values()), axis=0)
            rows = [
                [task, *(f"{x:.1f}" for x in row[:-1]), f"{row[-1]:.2f}"]
                for task, row in values.items()
            ]
            write_table(f"recipe {suite}", ["task", *columns], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=list(SUITES))
    parser.add_argument("--tasks", nargs="*", help="default: all")
    arguments = parser.parse_args()
    records = Records("recipe")
    for task in SUITES[arguments.suite] if arguments.tasks is None else arguments.tasks:
        if not records.find(suite=arguments.suite, task=task):
            records.add(suite=arguments.suite, task=task, results=run(arguments.suite, task))
    write_tables(records)


if __name__ == "__main__":
    main()
