"""The benchmarks' tasks, and their data."""

from dataclasses import replace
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
ELSEWHERE = {
    "photo→cartoon": "pacs",
    "ucmerced→rsscn7": "aerial",
    "rsscn7→ucmerced": "aerial",
    "tecom→cellavision": "white_cells",
    "cellavision→tecom": "white_cells",
}
HARD_KINDS = ("a third of the classes", "long tail", "100 images", "15 images", "50:1 source")
BUDGETS_MB = {f"{task}, 12 MB": 12 for task in ("A→W", "A→A, no shift", "D→A, 100 images")}
RECIPE_SUITES = {
    "office31": TASKS["office31"],
    "elsewhere": [*ELSEWHERE],
    "digits": TASKS["digits"],
    "hard": [
        *(f"{task}, {kind}" for task in ("A→W", "D→A") for kind in HARD_KINDS),
        "A→W, 64 pixels",
        "A→A, no shift",
    ],
    "open": [f"{task}, open" for task in TASKS["office31"]],
    "universal": [f"{task}, universal" for task in TASKS["office31"]],
    "others": ["rsscn7→ucmerced, others"],
    "budget": [*BUDGETS_MB],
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


def recipe_domains(name: str) -> tuple[Domain, Domain, Domain]:
    """Returns the source, the target to adapt to, and target images that no run may see."""
    if name in BUDGETS_MB:
        return recipe_domains(name.rpartition(", ")[0])
    task, _, kind = name.partition(", ")
    if task in TASKS["digits"]:
        return domains_of("digits", task)
    if task in ELSEWHERE:
        source, target = (_load(ELSEWHERE[task], part) for part in task.split("→"))
    else:
        source, target = hard_target(name) if kind else domains_of("office31", task)[:2]
    if kind == "others":
        others = _load("aerial", "ucmerced_others")
        names = [(target.class_names or [])[label] for label in target.required_labels()]
        paths = [*target.inputs, *others.inputs]
        target = Domain.from_names(paths, names + ["other"] * len(others), target.name)
    if kind.endswith(" images"):
        unseen, rest = split(domains_of("office31", task)[1], 0.2)
        return source, rest.sample(int(kind.split()[0])), unseen
    unseen, adapted = split(target, 0.4 if ELSEWHERE.get(task) == "white_cells" else 0.2)
    return source, adapted, unseen


def hard_target(name: str) -> tuple[Domain, Domain]:
    """Returns a source and a target that are made from Office-31, such as `A→W, long tail`."""
    task, kind = name.split(", ")
    source, target, _ = domains_of("office31", task)
    if kind == "no shift":
        target, source = split(source, 0.3)
        return source, target
    if kind.endswith(" images"):
        return source, target.sample(int(kind.split()[0]))
    if kind == "64 pixels":
        return source.with_inputs(source.pixels((64, 64))), target.with_inputs(
            target.pixels((64, 64))
        )
    if kind == "50:1 source":
        members = [np.flatnonzero(source.labels == label) for label in range(31)]
        kept_rows = [rows[: 2 if label % 2 else 100] for label, rows in enumerate(members)]
        return source.take(np.concatenate(kept_rows)), target
    if kind == "less a class":
        source, target = (
            x.take(np.flatnonzero(x.required_labels() < 30)) for x in (source, target)
        )
        return replace(source, class_names=(source.class_names or [])[:30]), target
    if kind in ("open", "universal"):
        # Ten classes are shared, the next ten are the source's, and the rest are strangers.
        count, labels = 10 if kind == "open" else 20, target.required_labels()
        source = source.take(np.flatnonzero(source.required_labels() < count))
        source = replace(source, class_names=(source.class_names or [])[:count])
        return source, target.take(np.flatnonzero((labels < 10) | (labels >= 20)))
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
