"""Reads a folder of images, flat or with one subfolder a class."""

import unicodedata
from pathlib import Path

from kerasda.data.domain import Domain
from kerasda_runtime import IMAGE_SUFFIXES, list_files

SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}


def read_folder(root: Path, name: str) -> Domain:
    paths = [path for path in list_files(root) if path.suffix.lower() in IMAGE_SUFFIXES]
    if not paths:
        raise ValueError(f"{name}: no images in this folder")
    # The folders between the root and each image, less those levels that name no class.
    trails = [path.parts[len(root.parts) : -1] for path in paths]
    while all(trails) and _is_wrapper(trails):
        trails = [trail[1:] for trail in trails]
    if not any(trails):
        return Domain(paths, name=name, why_unlabelled="its images are not in class folders")
    if not all(trails):
        stray = paths[trails.index(())]
        return Domain(paths, name=name, why_unlabelled=f"{stray} is in no class folder")
    return Domain.from_names(paths, [unicodedata.normalize("NFC", t[0]) for t in trails], name)


def _is_wrapper(trails: list[tuple[str, ...]]) -> bool:
    """Whether the first level only wraps the rest, like Office-31's `images/`, or splits it."""
    names = {trail[0].casefold() for trail in trails}
    if len(names) == 1:
        return any(len(trail) > 1 for trail in trails)
    return names <= SPLITS
