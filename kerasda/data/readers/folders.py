"""Finds what the folders that images lie in say about them: classes, splits or masks."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from kerasda.data.classes import listed, spelling_key
from kerasda.data.readers.conventions import names_images, names_masks, split_of
from kerasda.data.table import Row, Table

Trail = tuple[str, ...]  # The folders between the root and an image.


def read_class_folders(root: Path, paths: list[Path]) -> Table:
    """Labels each image with the first folder on its way that is no split and no mere wrapper."""
    depth = len(root.parts)
    finder = ClassFinder({path.parts[depth:-1] for path in paths})
    rows = [Row(path, finder.classes.get(path.parts[depth:-1])) for path in paths]
    layout = "class folders" if finder.classes else "a folder without classes"
    stray = next((row.path for row in rows if row.label is None), None)
    return Table(
        f"{layout}, joined from {listed(finder.splits)}" if finder.splits else layout,
        rows,
        notes=finder.notes,
        why_unlabelled=f"{stray} is in no class folder"
        if finder.classes
        else "its images are not in class folders",
    )


class ClassFinder:
    """Descends through wrappers and splits to the folders that name classes.

    Attributes:
        classes: The class of each trail that has one.
        splits: The names of the split folders that were looked through.
        notes: A sentence for each choice that may be wrong.
    """

    def __init__(self, trails: Iterable[Trail]) -> None:
        self.classes: dict[Trail, str] = {}
        self.splits: list[str] = []
        self.notes: list[str] = []
        self._known: set[str] = set()
        self._descend(sorted(trails), 0)

    def _descend(self, trails: list[Trail], depth: int) -> None:
        folders: dict[str, list[Trail]] = defaultdict(list)
        for trail in trails:
            if len(trail) > depth:
                folders[trail[depth]].append(trail)
        children = {
            name: {trail[depth + 1] for trail in below if len(trail) > depth + 1}
            for name, below in folders.items()
        }
        is_known = any(spelling_key(name) in self._known for name in folders)
        if not is_known and _are_splits(children):
            self.splits += folders
            # The fullest split comes first, as its classes tell what the others' folders are.
            for below in sorted(folders.values(), key=len, reverse=True):
                self._descend(below, depth + 1)
        elif len(folders) == 1 and not is_known:
            ((name, below),) = folders.items()
            if children[name]:
                self._descend(below, depth + 1)
            elif not (self._known or split_of(name) or names_images(name)):
                self.classes |= dict.fromkeys(below, name)
        else:
            self.classes |= {trail: name for name, below in folders.items() for trail in below}
            self._known |= set(map(spelling_key, folders))
            self._note_shared_subfolders(children)

    def _note_shared_subfolders(self, children: dict[str, set[str]]) -> None:
        shared = sorted(set.intersection(*children.values())) if len(children) > 1 else []
        if len(shared) > 1 and not any(map(split_of, shared)):
            self.notes.append(
                f"The classes are taken to be {listed(list(children))}, but each holds the folders "
                f"{listed(shared)}. If those are the classes, give each outer folder separately."
            )


def _are_splits(children: dict[str, set[str]]) -> bool:
    """Whether folders, given with their subfolders, are splits. A class may be called `train`."""
    kinds = [split_of(name) for name in children]
    is_nested = any(children[name] for name in children if split_of(name))
    if len(set(kinds) - {None}) > 1:
        return all(kinds) or is_nested
    return len(kinds) > 1 and all(kinds) and len(set.intersection(*children.values())) > 1


def find_masks(root: Path, paths: list[Path]) -> set[Path]:
    """Returns the files in folders such as `masks` that lie beside a folder such as `images`."""
    depth = len(root.parts)
    files: dict[Trail, list[Path]] = defaultdict(list)
    for path in paths:
        files[path.parts[depth:-1]].append(path)

    def below(is_named: Callable[[str], bool]) -> dict[Trail, list[Path]]:
        """Returns the files below the folders with such a name, by those folders' parent."""
        found: dict[Trail, list[Path]] = defaultdict(list)
        for trail, inside in files.items():
            for level, name in enumerate(trail):
                if is_named(name):
                    found[trail[:level]] += inside
        return found

    images, masks = below(names_images), set()
    for parent, candidates in below(names_masks).items():
        stems = {path.stem for path in images.get(parent, [])}
        # A mask's name often adds an ending to its image's, as in `0001_mask.png`.
        if any({path.stem, re.sub(r"[_.-][^_.-]*$", "", path.stem)} & stems for path in candidates):
            masks.update(candidates)
        elif stems:
            level = depth + len(parent)
            masks.update(path for path in candidates if path.parts[level].lower() == "masks")
    return masks
