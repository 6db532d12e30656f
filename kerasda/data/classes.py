"""Matches the class names of one domain to those of another."""

import re
import unicodedata
from collections.abc import Sequence


def spelling_key(name: str) -> str:
    """What is left of a name without letter case, spaces, underscores and Unicode form."""
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name).casefold())


def match_classes(names: Sequence[str], known: Sequence[str], origin: str) -> list[int]:
    """The position of each name among the known ones. An exact match beats a respelled one."""
    spellings: dict[str, list[int]] = {}
    for index, name in enumerate(known):
        spellings.setdefault(spelling_key(name), []).append(index)
    if unknown := [name for name in names if spelling_key(name) not in spellings]:
        raise ValueError(
            f"{origin} has classes that the source lacks: {_listed(unknown)}. "
            f"The source's are: {_listed(known)}"
        )
    matches = []
    for name in names:
        candidates = spellings[spelling_key(name)]
        candidates = [index for index in candidates if known[index] == name] or candidates
        if len(candidates) > 1:
            options = _listed([known[index] for index in candidates])
            raise ValueError(f"Class {name!r} of {origin} could be any of {options}")
        matches.append(candidates[0])
    return matches


def _listed(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more
