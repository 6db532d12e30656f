"""Finds the columns of a list that hold its images, its labels and its boxes."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from kerasda.data.classes import listed, spelling_key
from kerasda.data.readers.conventions import names_masks
from kerasda.data.readers.locating import has_media_suffix
from kerasda.data.readers.sheets import NotAList, Sheet, is_image_heading

LABEL_HEADINGS = {
    *("label", "labels", "labelname", "class", "classname", "category", "target"),
    *("choice", "objects"),
}
# What tools and people record beside a label.
OTHER_HEADINGS = {
    *("id", "index", "annotationid", "annotator", "createdat", "updatedat", "leadtime"),
    *("width", "height", "split", "set", "subset", "fold", "date", "time", "timestamp"),
    *(
        "note",
        "notes",
        "comment",
        "comments",
        "remark",
        "remarks",
        "caption",
        "text",
        "confidence",
        "suggestion",
        "url",
    ),
}
CORNER_HEADINGS = [
    ("xmin", "ymin", "xmax", "ymax"),
    ("x1", "y1", "x2", "y2"),
    ("left", "top", "right", "bottom"),
]
EXTENT_HEADINGS = [
    ("x", "y", "w", "h"),
    ("x", "y", "width", "height"),
    ("left", "top", "width", "height"),
    ("bboxx", "bboxy", "bboxwidth", "bboxheight"),
]


def number_in(cell: str) -> float:
    """Reads a number as spreadsheets write it, with a decimal comma or as a truth value."""
    return float({"": "0", "false": "0", "true": "1"}.get(cell.lower(), cell).replace(",", "."))


def _number_or_none(cell: str) -> float | None:
    with suppress(ValueError):
        return number_in(cell)
    return None


class Columns:
    """The roles of a sheet's columns, told by their headings and their cells."""

    def __init__(self, file: Path, sheet: Sheet) -> None:
        self.file, self.sheet = file, sheet
        self.cells = [sheet.column(at) for at in range(sheet.width)]
        self.keys = [spelling_key(sheet.heading(at)) for at in range(len(self.cells))]
        self.paths = [
            at
            for at, cells in enumerate(self.cells)
            if any(map(has_media_suffix, cells)) and self.keys[at] not in ("note", "comment")
        ]

    def name(self, column: int) -> str:
        return self.sheet.heading(column) or str(column + 1)

    def chosen(self, names: str | Sequence[str], option: str) -> int:
        """Returns the first column that the user has named, by its heading or its number."""
        names = [names] if isinstance(names, str) else names
        for name in names:
            if spelling_key(name) in self.keys:
                return self.keys.index(spelling_key(name))
            if name.isdecimal() and 0 < int(name) <= len(self.keys):
                return int(name) - 1
        raise ValueError(
            f"{self.file} has no column {listed(names)}, only "
            f"{self._listed(range(len(self.keys)))}. Repeat {option} for lists that differ."
        )

    def image(self, is_image_id: Callable[[str], bool]) -> int:
        candidates = self.paths
        if not candidates:
            hits = {at: sum(map(is_image_id, set(self.cells[at]))) for at in range(len(self.keys))}
            headed = {at: count for at, count in hits.items() if count and self.keys[at]} or hits
            candidates = [at for at, count in headed.items() if count == max(headed.values()) > 0]
        if not candidates:
            raise NotAList(f"{self.file} lists no images: no column holds their paths or ids")
        for prefers in (lambda heading: not names_masks(heading), is_image_heading):
            candidates = [at for at in candidates if prefers(self.name(at))] or candidates
        file_names = {tuple(re.split(r"[/\\]", x)[-1] for x in self.cells[at]) for at in candidates}
        if len(file_names) > 1:
            raise ValueError(
                f"{self.file} has images in the columns {self._listed(candidates)}: choose one "
                "with --image-column (in Python, `image_column`)"
            )
        return max(candidates, key=lambda at: len(self.cells[at][0]))

    def box(self) -> tuple[list[int], bool] | None:
        """Returns the four columns of a box, and whether the last two are its width and height."""
        for headings in CORNER_HEADINGS + EXTENT_HEADINGS:
            if set(headings) <= set(self.keys):
                return list(map(self.keys.index, headings)), headings in EXTENT_HEADINGS
        return None

    def labels(self, taken: Sequence[int], may_guess: bool) -> list[int]:
        """Returns the label's column, or several that are one-hot, or none.

        Args:
            taken: The columns that have another role.
            may_guess: Whether a lone column holds labels even if its heading does not say so.
        """
        free = [at for at in range(len(self.keys)) if at not in (*taken, *self.paths)]
        named = [at for at in free if self.keys[at] in LABEL_HEADINGS]
        filled = [at for at in free if any(self.cells[at]) and not self._is_index(at, taken[0])]
        others = [at for at in filled if self.keys[at] not in OTHER_HEADINGS]
        if one_hot := self._one_hot(filled, others, named):
            return one_hot
        candidates = named or (others if may_guess else [])
        if len(candidates) > 1:
            raise ValueError(
                f"{self.file} could have its labels in the columns {self._listed(candidates)}: "
                "head one of them `label`, or pass --label-column (in Python, `label_column`)"
            )
        return candidates

    def _one_hot(self, filled: list[int], others: list[int], named: list[int]) -> list[int]:
        numbers = {at: list(map(_number_or_none, self.cells[at])) for at in filled if self.keys[at]}
        # A mistyped cell is reported with its line, and does not change the column's role.
        flags = [
            at
            for at, values in numbers.items()
            if set(values) <= {0, 1, None} and 2 * values.count(None) < len(values)
        ]
        # A class may be called `text`, but a `fold` of 0 or 1 is no class.
        for columns in (flags, flags := [at for at in flags if at in others]):
            rows = zip(*(numbers[at] for at in columns), strict=True)
            is_exact = all(row.count(1) == 1 for row in rows)
            if len(columns) > 1 and is_exact and set(named) <= set(columns):
                return columns
        is_named = any(self.keys[at] != "target" for at in named)
        return flags if len(flags) > 1 and flags == others and not is_named else []

    def _is_index(self, column: int, image_column: int) -> bool:
        """Whether a column only numbers the rows, as pandas and R write it."""
        cells, key = self.cells[column], self.keys[column]
        is_unnamed = not key and (column < image_column)
        is_unique = len(set(cells)) == len(cells) and all(map(str.isdecimal, cells))
        return key.startswith("unnamed:") or (
            is_unnamed and (is_unique or bool(self.sheet.headings))
        )

    def _listed(self, columns: Sequence[int]) -> str:
        return listed([self.name(at) for at in columns])
