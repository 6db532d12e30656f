"""Matches the class names of one domain to those of another."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

UNKNOWN = "unknown"  # This is the last output of a model that can reject an image.


def spelling_key(name: str) -> str:
    """Returns a name without letter case, Unicode form and what separates its words."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_]|(?<=[^\W\d])-(?=[^\W\d])", "", folded)


@lru_cache(4096)  # Rows share their few names, and so the memory for them.
def tidy(name: str) -> str:
    """Returns a name as one line in composed Unicode, with spaces for any control characters."""
    return re.sub(r"[\x00-\x1f]+", " ", unicodedata.normalize("NFC", name)).strip()


def usual_spellings(names: Iterable[str]) -> dict[str, str]:
    """Maps each name to the commonest spelling of its class. Letters keep their case apart."""
    usual: dict[str, str] = {}
    return {
        name: usual.setdefault(name if len(name) == 1 else spelling_key(name), name)
        for name, _ in Counter(names).most_common()
    }


def in_order(names: Iterable[str], stated: Sequence[str] = ()) -> list[str]:
    """Sorts distinct class names as the data states, or else as numbers or as text."""
    distinct = sorted(set(names))
    if all(name.isdecimal() for name in distinct):
        distinct.sort(key=int)
    positions = {spelling_key(name): at for at, name in enumerate(stated)}
    return sorted(distinct, key=lambda name: positions.get(spelling_key(name), len(stated)))


def match_classes(names: Sequence[str], known: Sequence[str], origin: str) -> list[int]:
    """Returns each name's position among the known ones. An exact match beats a respelled one."""
    spellings: dict[str, list[int]] = {}
    for index, name in enumerate(known):
        spellings.setdefault(spelling_key(name), []).append(index)
    if unknown := [name for name in names if spelling_key(name) not in spellings]:
        raise ValueError(
            f"{origin} has classes that the source lacks: {listed(unknown)}. "
            f"The source's are: {listed(known)}"
        )
    matches = []
    for name in names:
        candidates = spellings[spelling_key(name)]
        candidates = [index for index in candidates if known[index] == name] or candidates
        if len(candidates) > 1:
            options = listed([known[index] for index in candidates])
            raise ValueError(f"Class {name!r} of {origin} could be any of {options}")
        matches.append(candidates[0])
    return matches


def listed(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more
