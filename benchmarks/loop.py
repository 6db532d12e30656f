"""What 30 labels and an update without the source do for the int8 file. Needs `KERASDA_DATA`.

Runs whatever `results/loop.jsonl` lacks, then writes its table in `docs/benchmarks/recipe.md`.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

import kerasda
from benchmarks.recipe import bundle_of
from benchmarks.records import COMMIT, Records, write_table
from benchmarks.tasks import recipe_domains
from kerasda.data import Domain
from kerasda.data.sampling import some_of_each
from kerasda.recipe.features import cache_folder
from kerasda_apps.evaluation import evaluate
from kerasda_export import export
from kerasda_runtime import Classifier

LABELLED_TASKS = (
    "tecom→cellavision",
    "cellavision→tecom",
    "ucmerced→rsscn7",
    "rsscn7→ucmerced",
    "D→A",
)
Row = dict[str, Any]


def accuracy(bundle: Path, images: Domain) -> float:
    scores = evaluate(Classifier(bundle / "model.int8.tflite", threads=1), images)
    return round(100 * scores["accuracy"], 1)


def updated(bundle: Path, name: str, target: Domain, labelled: Domain | None = None) -> Path:
    folder = cache_folder() / "benchmark" / f"{COMMIT} {name} {time.time():.0f}"
    model = kerasda.adapt(target=target, from_bundle=bundle, target_labelled=labelled, verbose=0)
    export(model, folder, target)
    return folder


def with_labels(task: str, is_random: bool, draw: int) -> list[Row]:
    _, target, unseen = recipe_domains(task)
    bundle = bundle_of(task)
    keys = kerasda.pick(bundle, target, 30, random=is_random, seed=draw).images.keys
    labelled = target.take(np.flatnonzero(np.isin(target.keys, keys)))
    after = updated(bundle, task, target, labelled)
    return [compared("", bundle, after, unseen)]


def moved(first: str, second: str) -> list[Row]:
    _, target, unseen = recipe_domains(second)
    bundle = bundle_of(first)
    return [compared("", bundle, updated(bundle, second, target), unseen)]


def with_new_class(task: str) -> list[Row]:
    """Adds the last class from five labels, in footage that has only a third of the others."""
    _, target, unseen = recipe_domains(task)
    bundle, new = bundle_of(f"{task}, less a class"), len(target.class_names or []) - 1
    footage = target.take(np.flatnonzero(target.required_labels() % 3 == new % 3))
    examples = footage.take(np.flatnonzero(footage.required_labels() == new))
    examples = examples.take(some_of_each(examples.required_labels(), 5, seed=0))
    name = (target.class_names or [])[new]
    after = updated(bundle, task, footage, Domain.from_names(examples.inputs, [name] * 5, "labels"))
    labels = unseen.required_labels()
    parts = {
        "the new class": labels == new,
        "others in the footage": (labels % 3 == new % 3) & (labels != new),
        "classes that it lacks": labels % 3 != new % 3,
    }
    return [compared(x, bundle, after, unseen.take(np.flatnonzero(y))) for x, y in parts.items()]


def compared(part: str, before: Path, after: Path, images: Domain) -> Row:
    scores = {"before": accuracy(before, images), "after": accuracy(after, images)}
    return {"part": part, "images": len(images), **scores}


RUNS: dict[str, Callable[[], list[Row]]] = {
    **{
        f"{task}, 30 {kind} labels, draw {draw + 1}": partial(
            with_labels, task, kind == "random", draw
        )
        for task in LABELLED_TASKS
        for kind in ("picked", "random")
        for draw in range(3)
    },
    "A→W, then dslr": partial(moved, "A→W", "A→D"),
    "D→W, then amazon": partial(moved, "D→W", "D→A"),
    "A→W, a class added": partial(with_new_class, "A→W"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", nargs="*", choices=list(RUNS), default=list(RUNS))
    records = Records("loop")
    for name in parser.parse_args().runs:
        if not records.find(run=name):
            records.add(run=name, commit=COMMIT, results=RUNS[name]())
            keras.backend.clear_session()
    rows = [
        [
            ": ".join(filter(None, (name, x["part"]))),
            *(str(x[k]) for k in ("images", "before", "after")),
        ]
        for name in RUNS
        for record in records.find(run=name)
        for x in record["results"]
    ]
    write_table("loop", ["update", "unseen images", "before", "after"], rows)


if __name__ == "__main__":
    main()
