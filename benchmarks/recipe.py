"""The default recipe's int8 TFLite file, on images that the run never saw. Needs `KERASDA_DATA`.

Runs whatever `results/recipe.jsonl` lacks, then writes its tables in `docs/benchmarks/recipe.md`.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
from scipy.ndimage import gaussian_filter

import kerasda
from benchmarks.peers import stock_converters
from benchmarks.records import COMMIT, Records, write_table
from benchmarks.tasks import BUDGETS_MB, RECIPE_SUITES, recipe_domains
from kerasda.data import Domain, load_benchmark
from kerasda.data.domain import fingerprint
from kerasda.recipe import teacher
from kerasda.recipe.features import FeatureExtractor, cache_folder
from kerasda.recipe.splitting import hold_out
from kerasda_export import Budget, export
from kerasda_runtime import Classifier


def percent(is_true: Any) -> float:
    return round(100 * float(np.mean(is_true)), 1)


def accuracy(predicted: np.ndarray, labels: np.ndarray, unknown: int) -> float:
    """Where there are strangers, this is H: the harmonic mean of two accuracies, theirs apart."""
    is_right, is_stranger = predicted == labels, labels == unknown
    if not is_stranger.any():
        return percent(is_right)
    known, recall = is_right[~is_stranger].mean(), is_right[is_stranger].mean()
    return percent(2 * known * recall / (known + recall))


def bundle_of(task: str) -> Path:
    """Runs the recipe on a task, unless its bundle is in the cache. Delete that after a change."""
    folder = cache_folder() / "benchmark" / f"recipe on {task}"
    if not folder.exists():
        source, target, _ = recipe_domains(task)
        budget = Budget(max_size_mb=BUDGETS_MB[task]) if task in BUDGETS_MB else None
        export(kerasda.adapt(source, target, budget=budget, verbose=0), folder, target)
    return folder


def run_student(task: str) -> dict[str, Any]:
    _, target, unseen = recipe_domains(task)
    path = bundle_of(task) / "model.int8.tflite"
    classifier, report = (
        Classifier(path, threads=1),
        json.loads(path.with_name("report.json").read_text()),
    )
    names, adapted = classifier.class_names, target.sample(1000)
    on_adapted, on_unseen = (
        classifier.predict(x.pixels(classifier.size)) for x in (adapted, unseen)
    )
    rejected = {
        kind: percent(classifier.predict(frames).argmax(axis=1) == len(names) - 1)
        for kind, frames in foreign_frames(unseen, classifier.size).items()
    }
    truth, labels = (each.scored_against(names).required_labels() for each in (adapted, unseen))
    return {
        "adapted": accuracy(on_adapted.argmax(axis=1), truth, len(names) - 1),
        "unseen": accuracy(on_unseen.argmax(axis=1), labels, len(names) - 1),
        "plain accuracy": percent(on_unseen.argmax(axis=1) == labels),
        "never unknown": percent(on_unseen[:, :-1].argmax(axis=1) == labels),
        "images": len(unseen),
        "calibration error": calibration_error(on_unseen, labels),
        "verdict": report["verdict"],
        "estimate": report["estimated_accuracy"],
        "rejected": rejected,
        "megabytes": path.stat().st_size / 1e6,
    }


def run_control(task: str) -> dict[str, Any]:
    """Runs the recipe with the source as its own target. Tasks with one source share the model."""
    source, _, unseen = recipe_domains(task)
    path = cache_folder() / "benchmark" / f"control {fingerprint([source])[:12]}.keras"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        stand_in = teacher.sample_of(hold_out(source.with_classes())[0])
        kerasda.adapt(source, stand_in, verbose=0).save(path)
    model = keras.saving.load_model(path)
    labels = unseen.scored_against(model.class_names).required_labels()
    outputs, unknown = model.predict(unseen, verbose=0), model.num_classes - 1
    # It would reject much of a target that it never saw, which would flatter adaptation.
    outputs[:, unknown] *= unknown in labels
    return {"unseen": accuracy(outputs.argmax(axis=1), labels, unknown)}


def run_teachers(task: str) -> dict[str, Any]:
    source, target, _ = recipe_domains(task)
    source = source.with_classes()
    names = [*(source.class_names or []), "unknown"]
    teachers = {name: FeatureExtractor(name) for name in teacher.TEACHERS}
    examples = teacher.Examples.from_source(teachers, hold_out(source)[0])
    vote = teacher.consult(teachers, examples, target, None, names, {}).vote
    labels, unknown = target.scored_against(names).required_labels(), len(names) - 1
    answers = vote.probabilities.argmax(axis=1)
    linear = vote.candidates["siglip2_base, linear"].argmax(axis=1)
    return {"vote": accuracy(answers, labels, unknown), "linear": accuracy(linear, labels, unknown)}


def foreign_frames(images: Domain, size: tuple[int, int]) -> dict[str, np.ndarray]:
    """Makes frames of no class, in other ways than training does."""
    random, pixels = np.random.default_rng(0), images.sample(40).pixels(size)
    levels = np.linspace(0, 255, len(pixels))[:, None, None, None]
    frames = {
        "blank": levels + random.normal(0, 2, pixels.shape),
        "noise": random.integers(0, 256, pixels.shape),
        "defocused": gaussian_filter(pixels, (0, size[0] / 20, size[1] / 20, 0)),
    }
    others = ("pacs", "photo") if images.name.startswith("office") else ("office31", "dslr")
    frames["objects"] = load_benchmark(*others).sample(100).pixels(size)
    return {kind: each.clip(0, 255).astype(np.uint8) for kind, each in frames.items()}


def calibration_error(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """Computes the expected calibration error over ten equal bins of confidence."""
    confidence = probabilities.max(axis=1)
    gaps = (probabilities.argmax(axis=1) == labels) - confidence
    bins = np.minimum(confidence * 10, 9).astype(int)
    return round(float(np.abs(np.bincount(bins, gaps)).sum() / len(labels)), 3)


PARTS: dict[str, Callable[[str], dict[str, Any]]] = {
    "teachers": run_teachers,
    "student": run_student,
    "control": run_control,
}
COLUMNS = {
    "unseen": ("student", "unseen"),
    "its control": ("control", "unseen"),
    "adapted images": ("student", "adapted"),
    "teachers": ("teachers", "vote"),
    "their control": ("teachers", "linear"),
}


def write_tables(records: Records) -> None:
    found = {(row["task"], row["part"]): row["results"] for row in records.find()}
    rows = []
    for suite, tasks in RECIPE_SUITES.items():
        table = {
            task: [found.get((task, part), {}).get(key, np.nan) for part, key in COLUMNS.values()]
            for task in tasks
        }
        if suite in ("office31", "open", "universal"):
            table[f"**mean of {suite}**"] = np.mean([*table.values()], axis=0)
        rows += [
            [task, *(f"{x:.1f}".replace("nan", "") for x in row)]
            for task, row in table.items()
            if not np.isnan(row).all()
        ]
    write_table("recipe", ["task", *COLUMNS], rows)
    students = {task: results for (task, part), results in found.items() if part == "student"}
    header = ["task", "unseen images", "accuracy", "never unknown", "estimate", "verdict", "ECE"]
    verdicts = [
        [
            task,
            *(str(x[key]) for key in ("images", "plain accuracy", "never unknown")),
            "{value:.0%} ({low:.0%} to {high:.0%})".format(**x["estimate"]).replace("%", ""),
            x["verdict"],
            str(x["calibration error"]),
            *(f"{share:.0f}" for share in x["rejected"].values()),
        ]
        for task, x in students.items()
    ]
    write_table("verdicts", [*header, "blank", "noise", "defocused", "objects"], verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="*", help="default: all")
    parser.add_argument("--parts", nargs="*", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--latency", action="store_true", help="time A→W's file, and stop")
    arguments = parser.parse_args()
    if arguments.latency:
        rival = keras.applications.MobileNetV2(weights=None)
        times = stock_converters.beside(bundle_of("A→W") / "model.int8.tflite", rival)
        print("{:.2f} ms, and {:.2f} ms for MobileNetV2".format(*times))
        return
    records = Records("recipe")
    every_task = [task for tasks in RECIPE_SUITES.values() for task in tasks]
    for task in every_task if arguments.tasks is None else arguments.tasks:
        for part in arguments.parts:
            is_pointless = part == "teachers" and task in RECIPE_SUITES["digits"]
            if not is_pointless and not records.find(task=task, part=part):
                results = PARTS[part](task)
                records.add(task=task, part=part, commit=COMMIT, results=results)
                keras.backend.clear_session()
    write_tables(records)


if __name__ == "__main__":
    main()
