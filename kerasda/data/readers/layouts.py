"""Recognises the layout of a location, and accounts for every file in it."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from kerasda.data import archives
from kerasda.data.classes import spelling_key
from kerasda.data.readers.boxes import read_sidecars
from kerasda.data.readers.conventions import NAMES_FILES
from kerasda.data.readers.folders import find_masks, read_class_folders
from kerasda.data.readers.lists import read_list
from kerasda.data.readers.segmentation import read_segmentation
from kerasda.data.readers.sheets import NotAList
from kerasda.data.table import LeftOut, ReadOptions, Row, Table, merge
from kerasda_runtime import UNSUPPORTED_SUFFIXES, is_image_or_video, is_video, list_files

LIST_SUFFIXES = {".csv", ".tsv", ".txt", ".json", ".jsonl"}
# Lists that outrank class folders, as Hugging Face, Roboflow, COCO and people name them.
LABEL_FILES = re.compile(
    r"(metadata|_classes|_?annotations|labels)\.(csv|tsv|jsonl)|.*(coco|instances|annotations).*\.json"
)
RESULT_FILES = re.compile(r".*(submission|predict).*")  # Their labels are not the truth.
MOST_LISTS = 50  # More files of one suffix are notes on single images.


def read_table(location: str, options: ReadOptions) -> Table:
    """Reads a folder, an archive of one, a list, or a single image or video."""
    path = Path(location).expanduser()
    if not location or not path.exists():
        raise FileNotFoundError(f"{location}: no such file or folder")
    if path.is_dir():
        return _read_folder(path, location, options)
    if path.name.lower().endswith(archives.SUFFIXES):
        folder = archives.unpack(path)
        try:
            return replace(
                _read_folder(folder, location, options), unpacked=(str(folder), location)
            )
        except ValueError as error:
            raise ValueError(str(error).replace(str(folder), location)) from error
    if is_image_or_video(path):
        kind = "video" if is_video(path) else "image"
        return Table(f"a single {kind}", [Row(path)], why_unlabelled=f"it is a single {kind}")
    if path.suffix.lower() in (".yaml", ".yml"):  # YOLO's settings stand for their folder.
        return _read_folder(path.parent, location, options)
    return read_list(path, options)


def _read_folder(root: Path, name: str, options: ReadOptions) -> Table:
    images: list[Path] = []
    others: list[Path] = []
    for path in list_files(root):
        (images if is_image_or_video(path) else others).append(path)
    if not images:
        found = f", only files such as {others[0].name}" if others else ""
        raise ValueError(f"{name}: no images in this folder{found}")
    masks, twins = find_masks(root, images), _twins(images)
    images = [path for path in images if path not in masks and path not in twins]
    unread = {path: _why_unread(path, options) for path in others}
    unread |= dict.fromkeys(masks, "a mask")
    unread |= dict.fromkeys(twins, "accompanies an image of the same name")
    table = read_class_folders(root, images)

    annotated, used = Table("", []), set[Path]()
    if options.reads_annotations and (options.crops or options.label_column or not masks):
        folders_suffice = len(table.labels) > 1 or bool(masks)
        annotated, used = read_sidecars(images, others) or _read_lists(
            images, others, options, folders_suffice
        )
    if annotated.rows and _outranks(annotated, table, options):
        used |= {row.path for row in annotated.rows}
        used |= {Path(each.path) for each in annotated.left_out if annotated.legend}
        rest = [Row(path) for path in images if path not in used]
        table = replace(annotated, rows=annotated.rows + rest)
        if rest:
            table = replace(table, why_unlabelled=f"{rest[0].path} is not annotated")
    elif masks and options.reads_annotations:
        table, used = read_segmentation(images, masks, others)
    elif masks:
        used = masks | {path for path in others if NAMES_FILES.fullmatch(path.name.lower())}
        table = Table("the images of a segmentation set", [Row(path) for path in images])
    else:
        table = replace(table, left_out=annotated.left_out)
    left_out = [LeftOut(str(path), unread[path]) for path in sorted(unread.keys() - used)]
    return replace(table, left_out=table.left_out + left_out)


def _twins(paths: list[Path]) -> set[Path]:
    """Cameras save a raw file or a short video beside a photo, under the same name."""
    extras = {x for x in paths if is_video(x) or x.suffix.lower() in UNSUPPORTED_SUFFIXES}
    stems = {path.with_suffix("") for path in paths if extras and path not in extras}
    return {path for path in extras if path.with_suffix("") in stems}


def _why_unread(path: Path, options: ReadOptions) -> str:
    if options.reads_annotations and path.suffix.lower() in LIST_SUFFIXES - {".txt"}:
        return "not read; if it holds the labels, give this file in place of its folder"
    return "not an image or a video, by its name"


def _read_lists(
    images: list[Path], others: list[Path], options: ReadOptions, folders_suffice: bool
) -> tuple[Table, set[Path]]:
    """Joins a folder's lists that have labels, and returns the files that need no more mention.

    Where the folders suffice, a list counts only by its name or because it holds boxes.
    """
    counts = Counter(path.suffix.lower() for path in others)
    suffixes = {suffix for suffix in LIST_SUFFIXES if counts[suffix] <= MOST_LISTS}
    official = [path for path in others if LABEL_FILES.fullmatch(path.name.lower())]
    lists = official or [
        path
        for path in others
        if path.suffix.lower() in suffixes and not RESULT_FILES.fullmatch(path.name.lower())
    ]
    wants_labels = official or options.label_column or not folders_suffice
    tables, used, faults = [], set(), []
    for file in lists:
        try:
            table = read_list(file, options, images, may_guess=not folders_suffice)
        except NotAList:
            continue
        except ValueError as error:
            if official:
                raise
            faults.append(LeftOut.from_error(file, error))
            used.add(file)
            continue
        if table.has_boxes or table.legend or (table.labels and wants_labels):
            tables.append(table)
            used.add(file)
    if any(table.class_order for table in tables):
        used.update(path for path in others if NAMES_FILES.fullmatch(path.name.lower()))
    merged = merge(tables) if tables else Table("", [])
    return replace(merged, left_out=merged.left_out + faults), used


def _outranks(annotated: Table, by_folders: Table, options: ReadOptions) -> bool:
    """Annotations win, unless they are boxes that only repeat what the class folders say."""
    folder_classes = set(map(spelling_key, by_folders.labels))
    repeats = len(folder_classes) > 1 and folder_classes == set(map(spelling_key, annotated.labels))
    return options.crops or not (annotated.has_boxes and repeats)
