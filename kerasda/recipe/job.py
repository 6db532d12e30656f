"""Reads what `adapt` was given, settles the model's classes, and finds any faults in the labels."""

import difflib
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from kerasda.data import Domain
from kerasda.data.classes import UNKNOWN, listed, match_classes, spelling_key
from kerasda.data.conversion import as_domain
from kerasda.data.descriptions import read_descriptions
from kerasda.methods import Method

NEAR_SPELLING = 0.75  # Two names are near if `difflib` matches this share of their letters.


@dataclass(frozen=True)
class Job:
    """Holds one run's data. All classes of images are indices into `names`.

    Attributes:
        source: The labelled images, unless an earlier model stands in for them.
        target: The unlabelled images.
        labelled: Any labelled images of the target.
        names: The model's outputs.
        descriptions: The words for any classes, by name.
        added: The classes that only `labelled` has.
    """

    source: Domain | None
    target: Domain
    labelled: Domain | None
    names: list[str]
    descriptions: dict[str, str]
    added: list[str]

    @property
    def domains(self) -> list[Domain]:
        return [each for each in (self.source, self.target, self.labelled) if each is not None]

    @property
    def may_reject(self) -> bool:
        return self.names[-1] == UNKNOWN


def read(
    source: Any,
    target: Any,
    labelled: Any,
    earlier: Method | None,
    class_names: Sequence[str] | None,
    describe: Mapping[str, str] | str | Path | None,
    may_reject: bool,
    may_add: bool,
) -> Job:
    """Reads the arguments of `kerasda.adapt`. The classes of an `earlier` model come first."""
    names = list(earlier.class_names or []) if earlier else []
    words = dict(earlier.account.descriptions) if earlier else {}
    described = read_descriptions(Path(describe)) if isinstance(describe, str | Path) else describe
    if source is not None:
        source = as_domain(source, "`source`", rank=3, labelled=True)
        names = _others(names, [UNKNOWN])
        if source.has_masks:
            return _read_masks(source, target, labelled, list(class_names or names))
        source = source.with_classes(list(class_names) if class_names else None)
        source.require_several_classes()
        names += _others(source.class_names, names)
    added: list[str] = []
    if labelled is not None:
        labelled = _with_leading_zeros(
            as_domain(labelled, "`target_labelled`", 3, labelled=True), names
        )
        added = _others(labelled.class_names or [], [*names, UNKNOWN]) if may_add else []
        _refuse_typos(_others(added, [*(described or {})]), [*names, UNKNOWN], added, labelled.name)
        if added:
            warnings.warn(f"{labelled.name} adds the classes {listed(added)}", stacklevel=3)
    unknown = [name for name in names if spelling_key(name) == UNKNOWN]
    if may_reject:
        names = [*_others(names, [UNKNOWN]), *added, UNKNOWN]
    elif labelled and not unknown and UNKNOWN in map(spelling_key, labelled.class_names or []):
        raise ValueError(
            f"{labelled.name} labels images as unknown, but with --closed-set or --method the "
            "model has no such output"
        )
    else:
        names += added
    matches = match_classes([*(described or {})], names, "`describe`")
    words |= {names[at]: text for at, text in zip(matches, (described or {}).values(), strict=True)}
    return Job(
        source and source.with_classes(names),
        as_domain(target, "`target`", rank=3, labelled=False).unlabelled(),
        labelled and labelled.with_classes(names),
        names,
        words,
        added,
    )


def without(target: Domain, others: Domain | None) -> np.ndarray:
    """Says which rows of the target are not among the others. If all are, all count."""
    is_kept = ~np.isin(target.keys, others.keys if others else [])
    return is_kept | (not is_kept.any())


def _read_masks(source: Domain, target: Any, labelled: Any, names: list[str]) -> Job:
    names = names or source.mask_classes()
    if labelled is not None:
        labelled = as_domain(labelled, "`target_labelled`", 3, labelled=True)
        labelled.mask_reader(names)
    target = as_domain(target, "`target`", rank=3, labelled=False).unlabelled()
    return Job(source, target, labelled, names, {}, [])


def _others(names: Sequence[str], known: Sequence[str]) -> list[str]:
    keys = set(map(spelling_key, known))
    return [name for name in names if spelling_key(name) not in keys]


def _with_leading_zeros(labelled: Domain, names: Sequence[str]) -> Domain:
    """A spreadsheet saves the class `007` as `7`."""
    numbers = {name.lstrip("0") or "0": name for name in names if name.isdecimal()}
    restored = [x if x in names else numbers.get(x, x) for x in labelled.class_names or []]
    return replace(labelled, class_names=restored or None)


def _refuse_typos(doubted: list[str], known: list[str], added: list[str], origin: str) -> None:
    """Names that differ in their numbers, as those of parts do, are no typos of each other."""
    for name in doubted:
        same_numbers = [
            each
            for each in [*known, *added]
            if each != name and re.findall(r"\d+", each) == re.findall(r"\d+", name)
        ]
        keys = {spelling_key(each): each for each in same_numbers}
        swapped = [key for key in keys if sorted(key) == sorted(spelling_key(name))]
        if near := swapped or difflib.get_close_matches(spelling_key(name), keys, 1, NEAR_SPELLING):
            raise ValueError(
                f"{origin} has the label {name!r}, which looks like a typo of {keys[near[0]]!r}. "
                "Correct it or, if it is a new class, give it a line in a --describe file."
            )
