"""The benchmarks' tasks, and their data."""

from functools import cache
from itertools import permutations

import numpy as np
from scipy.ndimage import gaussian_filter

from kerasda.data import Domain, load_benchmark

DOMAINS = {"A": "amazon", "W": "webcam", "D": "dslr", "C": "caltech"}
DIGITS = {"M": "mnist", "U": "usps", "MM": "mnist_m"}
TASKS = {
    "digits": ["M→U", "U→M", "M→MM"],
    "office31": ["A→W", "D→W", "W→D", "A→D", "D→A", "W→A"],
    "office_caltech": [f"{source}→{target}" for source, target in permutations("ACDW", 2)],
}
HARD_TARGETS = [
    *(
        f"{task}, {kind}"
        for task in ("A→W", "D→A")
        for kind in ("a third of the classes", "long tail", "100 images")
    ),
    "A→A, no shift",
]

_load = cache(load_benchmark)


def domains_of(benchmark: str, task: str) -> tuple[Domain, Domain, Domain]:
    """The source, the target that is adapted to, and the target that is scored."""
    source, target = task.split("→")
    if benchmark == "digits":
        train = _load(DIGITS[source], "train"), _load(DIGITS[target], "train")
        return *train, _load(DIGITS[target], "test")
    adapted = _load(benchmark, DOMAINS[target])
    return _load(benchmark, DOMAINS[source]), adapted, adapted


def hard_target(name: str) -> tuple[Domain, Domain]:
    """The source and the target of one of `HARD_TARGETS`, from Office-31."""
    task, kind = name.split(", ")
    source, target, _ = domains_of("office31", task)
    if kind == "no shift":
        target, source = split(source, 0.3)
        return source, target
    if kind == "100 images":
        return source, target.sample(100)
    random, labels = np.random.default_rng(0), target.required_labels()
    counts = np.bincount(labels)
    ranks = random.permutation(len(counts))
    if kind == "long tail":
        kept = np.ceil(np.median(counts) / 20 ** (ranks / ranks.max())).astype(int)
    else:
        kept = counts * (ranks < len(counts) // 3)
    order = random.permutation(len(labels))
    rows = [order[labels[order] == label][:count] for label, count in enumerate(kept)]
    return source, target.take(np.concatenate(rows))


def split(domain: Domain, share: float) -> tuple[Domain, Domain]:
    """A random share of the images, and the rest. Identical files stay on one side."""
    draws = np.array([int.from_bytes(digest[-2:]) / 2**16 for digest in domain.digests])
    return domain.take(np.flatnonzero(draws < share)), domain.take(np.flatnonzero(draws >= share))


def sketched(domain: Domain) -> Domain:
    """Photos as pencil drawings: grey strokes wherever a pixel is darker than its surroundings."""

    def sketch(pixels: np.ndarray) -> np.ndarray:
        grey = pixels.mean(axis=-1) + 8
        strokes = np.minimum(grey / gaussian_filter(grey, 3), 1) ** 4
        return np.dstack([np.uint8(255 * strokes)] * 3)

    return domain.with_inputs(np.stack([sketch(each) for each in domain.pixels((224, 224))]))
