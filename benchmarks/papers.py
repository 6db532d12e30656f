"""Methods on digits under their papers' own networks and optimizers. Needs `KERASDA_DATA`.

This tells a weak method from a strong baseline. It runs whatever `results/papers.jsonl` lacks, then
writes its table in `docs/benchmarks/methods.md`.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers

from benchmarks.records import COMMIT, Records, write_table
from benchmarks.tasks import domains_of
from kerasda.data import Domain
from kerasda.methods import DAN, DANN, SHOT, DeepCORAL, Method, SourceOnly

SHAPE, BATCH_SIZE = (28, 28, 3), 64
DANN_STEPS = 8000
SHOT_SOURCE_EPOCHS, SHOT_TARGET_EPOCHS = 10, 15


@keras.saving.register_keras_serializable()
class InversePower(keras.optimizers.schedules.LearningRateSchedule):
    """Gives `0.01 / (1 + 10 p)^0.75` at the progress `p`, as both papers do."""

    def __init__(self, steps: int) -> None:
        self.steps = steps

    def __call__(self, step: Any) -> Any:
        return 0.01 * (1 + 10 * keras.ops.cast(step, "float32") / self.steps) ** -0.75

    def get_config(self) -> dict[str, int]:
        return {"steps": self.steps}


def fit(model: Method, steps: int, loss: Any = None, nesterov: bool = False, **data: Any) -> Method:
    optimizer = keras.optimizers.SGD(InversePower(steps), momentum=0.9, nesterov=nesterov)
    model.compile(optimizer, loss, metrics=["accuracy"])
    length = {"steps": steps, "steps_per_epoch": data.pop("steps_per_epoch", steps)}
    model.fit(data.pop("source", None), batch_size=BATCH_SIZE, verbose=0, **length, **data)
    return model


def as_in_dann(
    make: Callable[..., Method], source: Domain, target: Domain, steps: int = DANN_STEPS
) -> Method:
    """Trains the network that Ganin and Lempitsky have for MNIST-M."""
    mean = sum(each.sample(1000).pixels(SHAPE[:2]).mean() for each in (source, target)) / 2
    stack = [keras.Input(SHAPE), layers.Rescaling(1 / 255, -float(mean) / 255)]
    for filters in (32, 48):
        stack += [layers.Conv2D(filters, 5, activation="relu"), layers.MaxPooling2D()]
    backbone = keras.Sequential([*stack, layers.Flatten()])
    hidden = [layers.Dense(100, "relu", name=name) for name in ("fc3", "fc4")]
    head = keras.Sequential([*hidden, layers.Dense(10, "softmax")])
    model = make(backbone, head=head, input_range=(0, 255), seed=0)
    return fit(model, steps, source=source, target=target)


def dann(*arguments: Any, **options: Any) -> Method:
    discriminator = keras.Sequential([layers.Dense(100, "relu"), layers.Dense(1)])
    return DANN(*arguments, discriminator=discriminator, weight=1.0, **options)


def as_in_shot(adapts: bool, source: Domain, target: Domain) -> Method:
    """Trains the LeNet of Liang et al. on the source, and may then adapt it without that."""
    convolve = partial(layers.Conv2D, kernel_size=5, activation="relu")
    stack = [keras.Input(SHAPE), layers.Rescaling(2 / 255, -1), convolve(20), layers.MaxPooling2D()]
    stack += [convolve(50), layers.SpatialDropout2D(0.5), layers.MaxPooling2D(), layers.Flatten()]
    stack += [layers.Dense(256), layers.BatchNormalization(momentum=0.9), layers.Dropout(0.5)]
    backbone, head = keras.Sequential(stack), keras.Sequential([layers.Dense(10, "softmax")])
    options: dict[str, Any] = {"head": head, "input_range": (0, 255), "seed": 0}
    smoothed = keras.losses.CategoricalCrossentropy(label_smoothing=0.1)
    steps = SHOT_SOURCE_EPOCHS * len(source) // BATCH_SIZE
    model = fit(SourceOnly(backbone, **options), steps, smoothed, nesterov=True, source=source)
    if not adapts:
        return model
    epoch = len(target) // BATCH_SIZE
    model, steps = SHOT(backbone, encoder_rate=1, **options), SHOT_TARGET_EPOCHS * epoch
    return fit(model, steps, nesterov=True, target=target, steps_per_epoch=epoch)


def without_margin(domain: Domain) -> Domain:
    """Cuts MNIST-M's 32 pixels to MNIST's 28. Resizing would make its digits an eighth smaller."""
    is_padded = domain.name.startswith("mnist_m")
    return domain.with_inputs(np.asarray(domain.inputs)[:, 2:-2, 2:-2]) if is_padded else domain


class Run(NamedTuple):
    """How to train, and the accuracy with and without adapting in the paper that has the figure."""

    train: Callable[[Domain, Domain], Method]
    published: float
    published_control: float


RUNS = {
    "M→MM": {
        "source_only": Run(partial(as_in_dann, SourceOnly), 52.2, 52.2),
        "dann, 24,000 steps": Run(partial(as_in_dann, dann, steps=24000), 76.6, 52.2),
        "dan": Run(
            partial(as_in_dann, partial(DAN, aligned_layers=["fc3"], weight=1.0)), 76.9, 63.6
        ),
        "coral": Run(partial(as_in_dann, DeepCORAL), 57.7, 63.6),
    },
    "M→U": {
        "source_only": Run(partial(as_in_shot, False), 79.7, 79.7),
        "shot": Run(partial(as_in_shot, True), 97.9, 79.7),
    },
}


def write_results(records: Records) -> None:
    found = {(row["task"], row["method"]): row["accuracy"] for row in records.find()}
    rows = []
    for task, runs in RUNS.items():
        for method, run in runs.items():
            if {(task, method), (task, "source_only")} <= found.keys():
                gain = found[task, method] - found[task, "source_only"]
                published_gain = run.published - run.published_control
                cells = found[task, method], run.published
                gains = (f"{each:+.1f}" if each else "" for each in (gain, published_gain))
                rows.append([task, method, *(f"{each:.1f}" for each in cells), *gains])
    write_table("papers", ["task", "method", "ours", "published", "gain", "published gain"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="*", choices=list(RUNS), default=list(RUNS))
    parser.add_argument("--methods", nargs="*", help="default: all")
    arguments = parser.parse_args()
    records = Records("papers")
    for task in arguments.tasks:
        for method, run in RUNS[task].items():
            is_wanted = method in (arguments.methods or [method])
            if is_wanted and not records.find(task=task, method=method):
                keras.utils.set_random_seed(0)
                source, target, scored = map(without_margin, domains_of("digits", task))
                accuracy = run.train(source, target).evaluate(scored, verbose=0, return_dict=True)
                score = round(100 * accuracy["accuracy"], 1)
                records.add(task=task, method=method, commit=COMMIT, accuracy=score)
                keras.backend.clear_session()
    write_results(records)


if __name__ == "__main__":
    main()
