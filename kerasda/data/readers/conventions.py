"""The names that people and tools give to a dataset's folders and files."""

import re
from collections.abc import Iterable
from pathlib import Path

from kerasda.data.text import read_class_names
from kerasda_runtime import is_image_or_video

SPLITS = {
    "train": r"train(ing|val)?",
    "validation": r"val(id(ation|ate)?)?|dev|eval(uation)?",
    "test": r"test(ing)?|holdout|heldout",
    "unlabelled": r"unlabell?ed|pred(ict(ions?)?)?",
}
IMAGE_WORDS = {"image", "images", "img", "imgs", "jpegimages", "photos", "pictures", "frames"}
MASK_WORDS = {
    *("mask", "masks", "label", "labels", "annotation", "annotations"),
    *("gt", "truth", "groundtruth", "segmentation", "segmentations"),
}
NAMES_FILES = re.compile(
    r"(_?class(es|_?names)|synsets?(_words)?|labels|names)\.txt|.*\.names|_darknet\.labels"
)


def words(name: str) -> list[str]:
    """Splits a name such as `seg_trainSet2` into its words, in lower case."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_of(name: str) -> str | None:
    """Returns which split a name such as `training_set` or `val2017` stands for, if any."""
    for word in words(name):
        for split, pattern in SPLITS.items():
            if re.fullmatch(rf"({pattern})(set|data|images)?", word):
                return split
    return None


def names_masks(name: str) -> bool:
    return not MASK_WORDS.isdisjoint(words(name))


def names_images(name: str) -> bool:
    return not IMAGE_WORDS.isdisjoint(words(name)) and not names_masks(name)


def without_role(name: str) -> str:
    """Returns a folder's name without the words that say whether it holds images or labels."""
    parts = re.split(r"[\W_]+", name.lower())
    return " ".join(part for part in parts if part not in IMAGE_WORDS and part not in MASK_WORDS)


def find_class_names(files: Iterable[Path]) -> tuple[Path, dict[int, str]] | None:
    """Returns the first file such as `classes.txt` that names numbered classes, with its names."""
    for file in files:
        if NAMES_FILES.fullmatch(file.name.lower()):
            names = read_class_names(file)
            cells = (cell for name in names.values() for cell in re.split(r"[\s,;]", name))
            if names and not any(is_image_or_video(Path(cell)) for cell in cells):
                return file, names
    return None
