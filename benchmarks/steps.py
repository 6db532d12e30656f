"""What a step of each method costs, beside a source-only step on as many images."""

import time
from collections.abc import Callable

import numpy as np

from benchmarks.records import write_table
from kerasda.data import Domain
from kerasda.engine.feed import Columns
from kerasda.engine.feeder import Feeder
from kerasda.engine.stepper import Stepper
from kerasda.methods import METHODS, Method, SourceOnly

STEPS, ROUNDS = 10, 5
IMAGES = np.random.default_rng(0).integers(0, 256, (640, 32, 32, 3), np.uint8)
LABELS = np.arange(len(IMAGES)) % 10


def first_batches(model: Method, batch_size: int) -> dict[str, Columns]:
    """Gets a compiled model ready to train, and returns the batches of some steps that adapt."""
    labels = IMAGES[..., 0] % 10 if model.task.is_dense else LABELS
    domains = {"source": Domain(IMAGES, labels), "target": Domain(IMAGES)}
    if "target_labelled" in model.requires:
        domains["target_labelled"] = Domain(IMAGES[:30], LABELS[:30])
    model.begin_fit()
    sizes = {"source": batch_size, "target": batch_size, "target_labelled": batch_size // 2}
    feed = Feeder(model, domains, sizes, shuffle=True, class_weight=None).feed
    return {role: x.take(range(STEPS)) for role, x in feed.items() if role in model.adapts_on}


def seconds_an_image(method: type[Method], batch_size: int) -> Callable[[], float]:
    """Returns a function that times some steps after the warm-up, with default settings."""
    model = method("digits_cnn", 10)
    model.compile()
    batches = first_batches(model, batch_size)
    images = sum(view["inputs"].shape[1] for view in batches.values())
    stepper = Stepper(model, batches)

    def measure() -> float:
        start = time.perf_counter()
        stepper(batches)
        return (time.perf_counter() - start) / STEPS / images

    measure()
    return measure


def main() -> None:
    baseline, costs = seconds_an_image(SourceOnly, 128), {}
    for name, method in METHODS.items():
        if method is not SourceOnly and not method.needs_masks:
            measure = seconds_an_image(method, 64)
            costs[name] = np.median([measure() / baseline() for _ in range(ROUNDS)])
    bands = {"up to 1.15": (0, 1.15), "1.15 to 1.5": (1.15, 1.5), "more": (1.5, np.inf)}
    rows = [
        [band, ", ".join(f"{name} {x:.2f}" for name, x in costs.items() if low < x <= high)]
        for band, (low, high) in bands.items()
    ]
    write_table("steps", ["times a source-only step", "methods"], rows)


if __name__ == "__main__":
    main()
