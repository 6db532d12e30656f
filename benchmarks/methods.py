"""The accuracy of every method with its defaults. Needs `KERASDA_DATA`.

Runs whatever `results/methods.jsonl` lacks, then writes the tables in `docs/benchmarks/methods.md`.
"""

import argparse
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import keras
import numpy as np
from PIL import Image

from benchmarks.records import DOCS, Records, write_table
from benchmarks.tasks import TASKS, domains_of
from kerasda import retrieval
from kerasda.data import Domain
from kerasda.data.sampling import some_of_each
from kerasda.methods import DAH, METHODS
from kerasda.methods.translating import Translating
from kerasda.recipe.features import FeatureExtractor, feature_backbone

EPOCHS = 5


class Variant(NamedTuple):
    method: str
    options: dict[str, Any] | None = None
    labels_per_class: int = 0
    steps: int | None = None
    is_full_length: bool = False
    lacks_classes: bool = False


MAIN = {
    name: Variant(name) for name in METHODS if name != "so_hot" and not METHODS[name].needs_masks
} | {f"{name}, 3 labels a class": Variant(name, None, 3) for name in ("source_only", "so_hot")}
RMAN_LAYERS = ("bottleneck_dense", "bottleneck", "logits", "outputs")
ABLATIONS = {
    "rtn, no residual": Variant("rtn", {"residual": False}),
    "rman, 2 layers": Variant("rman", {"aligned_layers": RMAN_LAYERS[1::2]}),
    "rman, 4 layers": Variant("rman", {"aligned_layers": RMAN_LAYERS}),
    "rman, bernoulli": Variant("rman", {"distribution": "bernoulli"}),
    "rman, uniform": Variant("rman", {"distribution": "uniform"}),
    "dah, 16 bits": Variant("dah", {"bits": 16}),
    "dah, 128 bits": Variant("dah", {"bits": 128}),
}
FULL_LENGTH = {
    f"{name}, full length": Variant(name, is_full_length=True)
    for name in ("source_only", "cdan", "mdd", "shot")
}
STRONGER = {
    "ddc, weight 0.03": Variant("ddc", {"weight": 0.03}),
    "jan, weight 1": Variant("jan", {"weight": 1.0}),
}
PARTIAL = {
    f"{name}, a third of the classes": Variant(name, lacks_classes=True)
    for name in ("source_only", "dann", "mcc", "shot", "neighbourhood")
}
LONGER = {
    "source_only, 5,000 steps": Variant("source_only", steps=5000),
    "pixel_da, 15,000 steps": Variant("pixel_da", steps=15000),
}
PUBLISHED = {
    "digits": {
        **{"source_only": "78.9", "ddc": "81.1", "dan": "81.1", "coral": "81.7", "dann": "85.1"},
        **{"domain_confusion": "79.1", "adda": "89.4", "drcn": "91.8", "mcd": "94.2"},
        **{"shot": "97.9", "pixel_da": "95.9"},
    },
    "office31": {
        **{"source_only": "76.1", "ddc": "78.3", "dan": "80.4", "rtn": "81.6", "dann": "82.2"},
        **{"adda": "82.9", "jan": "84.3", "cdan": "87.7", "shot": "88.6", "mdd": "88.9"},
        "mcc": "89.4",
    },
    "office_caltech": {"source_only": "86.1", "ddc": "88.2", "dan": "90.1", "rtn": "93.4"},
}
PUBLISHED_HEADING = {
    "digits": "published M→U",
    "office31": "published, ResNet-50 fine-tuned",
    "office_caltech": "published, AlexNet",
}


def variants_of(benchmark: str) -> dict[str, Variant]:
    if benchmark == "digits":
        return MAIN | LONGER
    on_features = {
        name: each for name, each in MAIN.items() if not METHODS[each.method].needs_images
    }
    others = FULL_LENGTH | STRONGER | ABLATIONS | PARTIAL
    return on_features | (others if benchmark == "office31" else {})


def seeds_of(variant: Variant) -> range:
    return range(2 if issubclass(METHODS[variant.method], Translating) else 3)


_extractor = cache(FeatureExtractor)


@cache
def as_features(domain: Domain) -> Domain:
    return domain.with_inputs(_extractor("resnet50")(domain))


def run(benchmark: str, task: str, variant: Variant, seed: int) -> dict[str, float]:
    source, target, scored = domains_of(benchmark, task)
    backbone: Any = "digits_cnn"
    if benchmark != "digits":
        source, target, scored = map(as_features, (source, target, scored))
        backbone = feature_backbone(2048)
    if variant.lacks_classes:
        target = scored = target.take(np.flatnonzero(target.required_labels() % 3 == 2))
    labelled = None
    if variant.labels_per_class:
        rows = some_of_each(target.required_labels(), variant.labels_per_class, seed)
        labelled = target.take(rows)
        if scored is target:
            scored = target.take(np.setdiff1d(np.arange(len(target)), rows))
    model = METHODS[variant.method](backbone, seed=seed, **variant.options or {})
    model.compile()
    steps = model.steps_for(source, target) if variant.is_full_length else model.default_steps
    steps = variant.steps or steps
    length: dict[str, Any] = {"epochs": EPOCHS, "steps_per_epoch": steps // EPOCHS}
    model.fit(source, target=target, target_labelled=labelled, verbose=0, **length)
    if isinstance(model, Translating) and seed == 0 and not variant.steps:
        name = f"{variant.method}-{target.name.split('/')[0]}.png"
        translations = np.hstack(list(model.translate(source.sample(12))))
        Image.fromarray(translations.astype(np.uint8)).save(DOCS / "images" / name)
    labels = model.task.labels(scored)
    (outputs,) = model.target_network.infer({"inputs": model.arrays_of(scored)}, ["outputs"])
    result = {"accuracy": 100 * np.mean(outputs.argmax(axis=1) == labels)}
    if isinstance(model, DAH) and benchmark != "digits":
        result["map"] = 100 * retrieval.mean_average_precision(
            model.encode(scored), labels, model.encode(source), model.task.labels(source)
        )
    return {name: round(float(value), 2) for name, value in result.items()}


def grid_of(
    records: Records, benchmark: str, name: str, metric: str = "accuracy"
) -> tuple[list[str], np.ndarray]:
    """Returns the tasks that were run, and a row of results for each seed that has them all."""
    rows = records.find(benchmark=benchmark, variant=name)
    values = {(row["seed"], row["task"]): row[metric] for row in rows}
    tasks = [task for task in TASKS[benchmark] if (0, task) in values]
    seeds = [seed for seed in range(3) if tasks and all((seed, task) in values for task in tasks)]
    return tasks, np.array([[values[seed, task] for task in tasks] for seed in seeds])


def table_row(records: Records, benchmark: str, name: str, metric: str = "accuracy") -> list[str]:
    """Each task's mean over seeds, then the mean over tasks with its deviation over seeds."""
    tasks, grid = grid_of(records, benchmark, name, metric)
    cells = {task: f"{grid[:, at].mean():.1f}" for at, task in enumerate(tasks)}
    mean = f"**{grid.mean():.1f}**" if tasks == TASKS[benchmark] else ""
    if mean and len(grid) > 1:
        mean += f" ± {grid.mean(axis=1).std(ddof=1):.1f}"
    return [name, *(cells.get(task, "not run") for task in TASKS[benchmark]), mean, str(len(grid))]


def write_gains(records: Records) -> None:
    """Writes each method's gain on Office-31, over a source-only run of the same length."""

    def mean(name: str) -> float:
        return float(grid_of(records, "office31", name)[1].mean())

    published, rows = PUBLISHED["office31"], []
    for name, variant in (MAIN | STRONGER | FULL_LENGTH).items():
        is_run = grid_of(records, "office31", name)[0] == TASKS["office31"]
        if is_run and variant.method in published.keys() - {"source_only"}:
            control = "source_only, full length" if variant.is_full_length else "source_only"
            theirs = float(published[variant.method]) - float(published["source_only"])
            rows.append([name, f"{mean(name) - mean(control):+.1f}", f"{theirs:+.1f}"])
    write_table("gains", ["method", "gain", "published gain"], sorted(rows))


def write_tables(records: Records) -> None:
    for benchmark, tasks in TASKS.items():
        rows = [
            [*table_row(records, benchmark, name), PUBLISHED[benchmark].get(name, "")]
            for name in variants_of(benchmark)
        ]
        header = ["method", *tasks, "mean", "seeds", PUBLISHED_HEADING[benchmark]]
        write_table(benchmark, header, rows)
    write_gains(records)
    hashes = ("dah, 16 bits", "dah", "dah, 128 bits")
    rows = [table_row(records, "office31", name, "map") for name in hashes]
    write_table("retrieval", ["method", *TASKS["office31"], "mean", "seeds"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--benchmarks", nargs="*", choices=list(TASKS), default=list(TASKS))
    parser.add_argument("--methods", nargs="*", help="rows of the tables; default: all")
    parser.add_argument("--tasks", nargs="*", help="columns of the tables; default: all")
    parser.add_argument("--seeds", nargs="*", type=int, default=range(3))
    arguments = parser.parse_args()
    records = Records("methods")
    for seed, benchmark in product(arguments.seeds, arguments.benchmarks):
        for (name, variant), task in product(variants_of(benchmark).items(), TASKS[benchmark]):
            key = {"benchmark": benchmark, "variant": name, "task": task, "seed": seed}
            is_wanted = name in (arguments.methods or [name]) and seed in seeds_of(variant)
            if is_wanted and task in (arguments.tasks or [task]) and not records.find(**key):
                records.add(**key, **run(benchmark, task, variant, seed))
                keras.backend.clear_session()
    write_tables(records)


if __name__ == "__main__":
    main()
