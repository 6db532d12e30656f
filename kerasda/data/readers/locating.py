"""Finds the files that a list or an annotation file names."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from kerasda.data.readers.conventions import names_images, names_masks, split_of
from kerasda_runtime import IMAGE_SUFFIXES, VIDEO_SUFFIXES, is_image_or_video, list_files

SUFFIXES = tuple(sorted(IMAGE_SUFFIXES | VIDEO_SUFFIXES))
SAMPLED_NAMES = 200
ABSOLUTE = re.compile(r"/|\w+:/")  # A path from the root or a drive, or a URL.
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio adds it to a file's name.


def has_media_suffix(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


class Locator:
    """Finds files by their paths, or else by their names, with or without a suffix.

    Args:
        file: The list. Its images are sought in and below its folder.
        files: The images to choose from, if they are known already.
    """

    def __init__(self, file: Path, files: list[Path] | None = None) -> None:
        self.file, self._files = file, files
        self._above = Path(os.path.normpath(file.parent / os.pardir))

    def knows(self, name: str) -> bool:
        """Whether a name without a suffix is that of some image."""
        return _key(name, 1) in self._stems

    def locate(self, names: Sequence[str]) -> list[Path]:
        """Returns a path for each name. A file that is missing is reported when it is read."""
        names = [name.replace("\\", "/") for name in names]
        sample = names[:: len(names) // SAMPLED_NAMES + 1]
        for base in (self.file.parent, self._above, Path()):
            if any(os.path.isfile(base / name) for name in sample):
                return [base / name for name in names]
        # `test.csv` means `test/1.jpg` and not `train/1.jpg`, if both exist.
        split = split_of(self.file.stem)
        same = {
            folder
            for folder in {path.parent for path in self._candidates}
            if split
            and split in map(split_of, os.path.relpath(folder, self.file.parent).split(os.sep))
        }
        for files in ([path for path in self._candidates if path.parent in same], self._candidates):
            if any(matches := _match(names, files)):
                return self._choose(names, matches)
        raise ValueError(
            f"{self.file}: none of its images exist; the first would be "
            f"{self.file.parent / names[0]}"
        )

    @cached_property
    def _candidates(self) -> list[Path]:
        if self._files is not None:
            return self._files
        if files := list(filter(is_image_or_video, list_files(self.file.parent))):
            return files
        # The list lies in a folder such as `annotations`, beside one such as `images`.
        siblings = (each for each in sorted(self._above.iterdir()) if each.is_dir())
        folders = [each for each in siblings if names_images(each.name) or split_of(each.name)]
        return [path for each in folders for path in list_files(each) if is_image_or_video(path)]

    @cached_property
    def _stems(self) -> set[tuple[str, ...]]:
        return {_key(path.name, 1) for path in self._candidates}

    def _choose(self, names: list[str], matches: list[list[Path]]) -> list[Path]:
        """Among files of one name, prefers the folder that holds most of the list."""
        hits = Counter(path.parent for found in matches for path in found)
        mask_folders = {folder for folder in hits if names_masks(folder.name)}

        def fit(path: Path, name: str) -> tuple[bool, bool, int]:
            return name.endswith(path.name), path.parent not in mask_folders, hits[path.parent]

        paths = []
        for name, found in zip(names, matches, strict=True):
            ranked = sorted(found, key=lambda path: fit(path, name), reverse=True)
            if len(ranked) > 1 and fit(ranked[0], name) == fit(ranked[1], name):
                raise ValueError(
                    f"{self.file}: {name!r} could be {ranked[0]} or {ranked[1]}. Write the paths "
                    "in full, or move the list into its images' folder."
                )
            paths.append(ranked[0] if ranked else self.file.parent / name)
        return paths


def _match(names: list[str], files: list[Path]) -> list[list[Path]]:
    """Returns the files whose paths end as each name does, in as many parts as the list allows."""
    # A path from another computer may keep just its end, but `test/1.jpg` is no `train/1.jpg`.
    least = 2 if all("/" in name and not ABSOLUTE.match(name) for name in names) else 1
    best: list[list[Path]] = []
    for depth in range(least, 4):
        index = defaultdict(list)
        for path in files:
            index[_key(path.as_posix(), depth)].append(path)
        matches = [
            index.get(_key(name, depth)) or index.get(_key(_original(name), depth), [])
            for name in names
        ]
        if depth > least and 2 * sum(map(bool, matches)) <= sum(map(bool, best)):
            break
        best = matches
    return best


def _original(name: str) -> str:
    """Returns the path that a URL or an upload had on its owner's disk."""
    folder, slash, base = unquote(name).rpartition("?d=")[2].rpartition("/")
    return folder + slash + UPLOAD_PREFIX.sub("", base)


def _key(name: str, depth: int) -> tuple[str, ...]:
    stem = name.rpartition(".")[0] if has_media_suffix(name) else name
    return tuple(unicodedata.normalize("NFC", stem).split("/")[-depth:])
