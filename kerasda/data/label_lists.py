"""Reads a text or CSV file that lists images, with or without a label each."""

import csv
import io
import re
import unicodedata
from collections import Counter
from pathlib import Path

import charset_normalizer
import numpy as np

from kerasda.data.domain import Domain
from kerasda_runtime import IMAGE_SUFFIXES

LABEL_HEADERS = {"label", "labels", "class", "classname", "category", "target"}
SUFFIX = "|".join(map(re.escape, sorted(IMAGE_SUFFIXES)))
IMAGE_NAME = re.compile(rf".*({SUFFIX})", re.IGNORECASE)
SPACED_ROW = re.compile(rf'\s*"?(.*(?:{SUFFIX}))"?(?:\s+(.*))?', re.IGNORECASE)

Rows = dict[int, list[str]]  # Cells by line number.


def read_label_list(file: Path) -> Domain:
    text = charset_normalizer.from_path(file, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None:
        raise ValueError(f"{file} is not text that can be read: save it as UTF-8")
    rows = max(_readings(str(text)), key=_count_images)
    if not _count_images(rows):
        raise ValueError(f"{file} lists no images: expected lines of `path label`")
    first = next(line for line, cells in rows.items() if _image_column(cells) is not None)
    header = next((cells for line, cells in reversed(rows.items()) if line < first), [])
    rows = {line: cells for line, cells in rows.items() if line >= first and cells != header}
    path_column = _image_column(rows[first]) or 0
    label_column = _label_column(file, header, rows, path_column)
    paths = _locate(file, {line: _cell(cells, path_column) for line, cells in rows.items()})
    if label_column is None:
        return Domain(paths, name=str(file), why_unlabelled="it lists only paths")
    labels = [_label(_cell(cells, label_column)) for cells in rows.values()]
    if not all(labels):
        line = list(rows)[labels.index("")]
        return Domain(paths, name=str(file), why_unlabelled=f"line {line} has no label")
    return _name_numbers_after_folders(Domain.from_names(paths, labels, str(file)), paths)


def _readings(text: str) -> list[Rows]:
    """The rows under each separator that people use, without comments and empty rows."""
    lines = ["" if re.match(r"#+\s", line) else line for line in io.StringIO(text, newline=None)]
    tables = [list(csv.reader(lines, delimiter=mark, skipinitialspace=True)) for mark in "\t;,|"]
    spaced = (SPACED_ROW.fullmatch(line.rstrip()) or line for line in lines)
    tables.append([[row] if isinstance(row, str) else list(row.groups("")) for row in spaced])
    return [
        {
            line: [cell.strip() for cell in cells]
            for line, cells in enumerate(table, start=1)
            if "".join(cells).strip()
        }
        for table in tables
    ]


def _count_images(rows: Rows) -> float:
    """How well a reading finds paths. Among equals, one that also finds labels is better."""
    listed = [cells for cells in rows.values() if _image_column(cells) is not None]
    return len(listed) + 0.5 * bool(listed and all(len(cells) > 1 for cells in listed))


def _image_column(cells: list[str]) -> int | None:
    return next((at for at, cell in enumerate(cells) if IMAGE_NAME.fullmatch(cell)), None)


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _label(cell: str) -> str:
    """Spreadsheets and data frames write the class 3 as 3.0."""
    return unicodedata.normalize("NFC", re.sub(r"^(\d+)[.,]0+$", r"\1", cell))


def _label_column(file: Path, header: list[str], rows: Rows, path_column: int) -> int | None:
    filled = Counter(at for cells in rows.values() for at, cell in enumerate(cells) if cell)
    others = sorted(filled.keys() - {path_column})
    named = [
        at for at in others if re.sub(r"[\s_]", "", _cell(header, at).lower()) in LABEL_HEADERS
    ]
    candidates = named or others
    if len(candidates) > 1:
        raise ValueError(f"{file} has several columns beside the paths: head one of them `label`")
    return candidates[0] if candidates else None


def _locate(file: Path, names: dict[int, str]) -> list[Path]:
    """Paths are relative to the list's folder, the one above it or the working directory."""
    relative = [Path(name.replace("\\", "/")) for name in names.values()]
    bases = (file.parent, file.resolve().parent.parent, Path())
    base = next((base for base in bases if (base / relative[0]).is_file()), file.parent)
    paths = [base / path for path in relative]
    for line, name in names.items():
        if not IMAGE_NAME.fullmatch(name):
            raise ValueError(f"{file}, line {line}: expected an image's path, not {name!r}")
    if not any(path.is_file() for path in paths):
        raise ValueError(f"{file}: none of its images exist; the first would be {paths[0]}")
    return paths


def _name_numbers_after_folders(domain: Domain, paths: list[Path]) -> Domain:
    """Lists often number classes that their folders name: `back_pack/1.jpg 0`."""
    numbers = domain.class_names or []
    folders = [unicodedata.normalize("NFC", path.parent.name) for path in paths]
    pairs = sorted(set(zip(np.asarray(domain.labels).tolist(), folders, strict=True)))
    if "".join(numbers).isdecimal() and 1 < len(numbers) == len(pairs) == len(set(folders)):
        return Domain(paths, domain.labels, [folder for _, folder in pairs], domain.name)
    return domain
