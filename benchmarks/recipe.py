"""The accuracy of the int8 files from `kerasda.adapt`. Needs `KERASDA_DATA`.

Runs whatever `results/recipe.jsonl` lacks, then writes its table in `docs/benchmarks.md`.
"""

import argparse
import tempfile
from pathlib import Path

import kerasda
from benchmarks.records import Records, write_table
from benchmarks.tasks import TASKS, domains_of
from kerasda_apps.evaluation import evaluate
from kerasda_export import export
from kerasda_runtime import Classifier

FILES = ("model.int8.tflite", "model.int8.onnx")


def run(benchmark: str, task: str, method: str | None) -> dict[str, float]:
    source, target, scored = domains_of(benchmark, task)
    model = kerasda.adapt(source, target, method=method, verbose=0)
    with tempfile.TemporaryDirectory() as folder:
        measured = export(model, folder, target)["files"]
        scores = {name: evaluate(Classifier(Path(folder, name)), scored) for name in FILES}
    megabytes = max(measured[name]["size_bytes"] for name in FILES) / 1e6
    accuracies = {name: round(100 * scores[name]["accuracy"], 1) for name in FILES}
    return accuracies | {"MB": round(megabytes, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=list(TASKS))
    parser.add_argument("--tasks", nargs="*", help="default: all")
    parser.add_argument("--methods", nargs="*", default=["source_only", "recipe"])
    arguments = parser.parse_args()
    records = Records("recipe")
    for task in arguments.tasks or TASKS[arguments.benchmark]:
        for method in arguments.methods:
            key = {"benchmark": arguments.benchmark, "task": task, "method": method}
            if not records.find(**key):
                result = run(arguments.benchmark, task, None if method == "recipe" else method)
                records.add(**key, **result)
    header = ["benchmark", "task", "method", *FILES, "MB"]
    write_table("recipe", header, sorted([str(row[at]) for at in header] for row in records.find()))


if __name__ == "__main__":
    main()
