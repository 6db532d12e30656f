"""The benchmarks' tasks, and their data."""

from functools import cache
from itertools import permutations

import numpy as np

from kerasda.data import Domain, load_benchmark

DOMAINS = {"A": "amazon", "W": "webcam", "D": "dslr", "C": "caltech"}
DIGITS = {"M": "mnist", "U": "usps", "MM": "mnist_m"}
TASKS = {
    "digits": ["M→U", "U→M", "M→MM"],
    "office31": ["A→W", "D→W", "W→D", "A→D", "D→A", "W→A"],
    "office_caltech": [f"{source}→{target}" for source, target in permutations("ACDW", 2)],
}

_load = cache(load_benchmark)


def domains_of(benchmark: str, task: str) -> tuple[Domain, Domain, Domain]:
    """The source, the target that is adapted to, and the target that is scored."""
    source, target = task.split("→")
    if benchmark == "digits":
        train = _load(DIGITS[source], "train"), _load(DIGITS[target], "train")
        return *train, _load(DIGITS[target], "test")
    adapted = _load(benchmark, DOMAINS[target])
    return _load(benchmark, DOMAINS[source]), adapted, adapted


def few_labels(domain: Domain, per_class: int, seed: int) -> np.ndarray:
    """The positions of some random inputs of each class."""
    labels = domain.required_labels()
    order = np.random.default_rng(seed).permutation(len(domain))
    return np.concatenate([order[labels[order] == each][:per_class] for each in np.unique(labels)])
