"""Splits a list's text, be it delimited or JSON, into headings and rows of cells."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from kerasda.data.readers.conventions import words
from kerasda.data.readers.locating import SUFFIXES, has_media_suffix
from kerasda.data.table import LeftOut
from kerasda.data.text import well_formed

DELIMITERS = "\t;,| "
SAMPLED_LINES = 200
SUFFIX = "|".join(map(re.escape, SUFFIXES))
# With spaces between the cells, the path ends at its suffix, its closing quote or the first space.
SPACED_ROW = re.compile(rf'"?(.*(?:{SUFFIX})|(?<=").*(?=")|\S+)"?(?:\s+(.*))?', re.IGNORECASE)
ESCAPE = re.compile(r"^'(?=\s*[=+@-])")  # This keeps a spreadsheet from running a cell.
IMAGE_HEADING_WORDS = {"image", "img", "file", "filename", "filepath", "path", "photo", "id"}


class NotAList(ValueError):
    """A file names no images, so it is something else than a list of them."""


@dataclass(frozen=True)
class Sheet:
    """The cells of a list.

    Attributes:
        headings: One for each column, or none.
        rows: Each row's place in the file, such as `line 3`, and its cells.
        left_out: The lines above the headings.
    """

    headings: list[str]
    rows: list[tuple[str, list[str]]]
    left_out: list[LeftOut] = field(default_factory=list)

    @property
    def width(self) -> int:
        return max(len(self.headings), *(len(cells) for _, cells in self.rows))

    def heading(self, column: int) -> str:
        return self.headings[column] if column < len(self.headings) else ""

    def column(self, column: int) -> list[str]:
        return [cells[column] if column < len(cells) else "" for _, cells in self.rows]


def is_image_heading(heading: str) -> bool:
    return not IMAGE_HEADING_WORDS.isdisjoint(words(heading))


def is_json(file: Path, text: str) -> bool:
    return file.suffix.lower() in (".json", ".jsonl") or bool(re.match(r'[\s\[]*\{\s*"', text))


def parse_json(file: Path, text: str) -> Any:
    """Parses one value, or returns a list of the values that follow each other, as in JSONL."""
    decoder, spaces, values, position = json.JSONDecoder(), re.compile(r"\S"), [], 0
    try:
        while start := spaces.search(text, position):
            value, position = decoder.raw_decode(text, start.start())
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file}: not valid JSON ({error})") from None
    is_lone_record = file.suffix.lower() == ".jsonl" and not text.lstrip().startswith("[")
    return values[0] if len(values) == 1 and not is_lone_record else values


def from_json(file: Path, content: Any) -> Sheet:
    """Takes a list of objects, Label Studio's tasks, or an object that maps paths to labels."""
    if isinstance(content, dict) and any(map(has_media_suffix, content)):
        content = [{"image": path, "label": label} for path, label in content.items()]
    if not (isinstance(content, list) and content and all(isinstance(x, dict) for x in content)):
        raise NotAList(
            f"{file} lists no images: expected JSON from COCO or Label Studio, or a list of "
            'objects such as {"image": "1.jpg", "label": "cup"}'
        )
    with well_formed(file, "Label Studio's JSON"):
        records = [(at, each) for at, entry in enumerate(content, 1) for each in _records(entry)]
    headings = list(dict.fromkeys(key for _, record in records for key in record))

    def cell(value: Any) -> str:
        if isinstance(value, str):
            return value.strip()
        return "" if value is None else json.dumps(value)

    rows = [(f"entry {at}", [cell(each.get(key)) for key in headings]) for at, each in records]
    return Sheet(headings, rows)


def _records(entry: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yields an entry as it is or, for a task of Label Studio, a record for each annotation."""
    if not isinstance(entry.get("data"), dict):
        yield entry
        return
    # A task's data may hold labels that were imported, which its annotations replace.
    images = {key: value for key, value in entry["data"].items() if has_media_suffix(str(value))}
    annotations = [each for each in entry.get("annotations", []) if not each.get("was_cancelled")]
    for annotation in annotations or [{}]:
        record = dict(images)
        for result in annotation.get("result", []):
            if "value" in result:
                record.setdefault(result["from_name"], []).append(result["value"])
        yield record


def from_delimited(file: Path, text: str, is_image_id: Callable[[str], bool]) -> Sheet:
    """Splits at the delimiter that sets most images apart, by their suffixes or else their ids."""
    lines = ["" if re.match(r"#+\s", line) else line for line in io.StringIO(text, newline=None)]
    sample = list(islice(filter(str.strip, lines), SAMPLED_LINES))
    for is_image in (has_media_suffix, is_image_id):
        scores = {mark: _score(sample, mark, is_image) for mark in DELIMITERS}
        if scores[delimiter := max(scores, key=scores.__getitem__)]:
            return _find_headings(file, list(_split(file, lines, delimiter)), is_image)
    raise NotAList(
        f"{file} lists no images: expected lines of `path label`, or the ids of images that lie in "
        "or below its folder"
    )


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        match = SPACED_ROW.fullmatch(line.strip())
        return list(match.groups("")) if match else []
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _score(lines: list[str], delimiter: str, is_image: Callable[[str], bool]) -> float:
    """Counts the rows with an image. Among equals, a delimiter that also finds labels is better."""
    rows = (_cells(line[: csv.field_size_limit()], delimiter) for line in lines)
    listed = [cells for cells in rows if any(is_image(cell.strip()) for cell in cells)]
    return len(listed) + 0.5 * any(any(cells[1:]) for cells in listed)


def _split(file: Path, lines: list[str], delimiter: str) -> Iterator[tuple[str, list[str]]]:
    """Yields the rows that are not empty. A quoted cell may span lines, but not hold other rows."""
    reader = csv.reader([*lines, "\n"], delimiter=delimiter, skipinitialspace=True)
    start = 0
    while start < len(lines):
        if delimiter == " ":
            cells, end = _cells(lines[start], delimiter), start + 1
        else:
            try:
                cells, end = next(reader), reader.line_num
            except csv.Error:  # The cell has grown past the limit of the `csv` module.
                cells, end = [], len(lines) + 1
            inner = (_cells(line, delimiter) for line in lines[start + 1 : end])
            if end > len(lines) or any(_holds_row(cells, each) for each in inner):
                raise ValueError(f"{file}, line {start + 1}: a quote opens and is not closed")
        if "".join(cells).strip():
            yield f"line {start + 1}", [ESCAPE.sub("", cell.strip()) for cell in cells]
        start = end


def _holds_row(cells: list[str], inner: list[str]) -> bool:
    """Whether a line inside a quoted cell looks like a row of its own."""
    return len(inner) >= len(cells) > 1 or any(
        has_media_suffix(own) and has_media_suffix(other)
        for own, other in zip(cells, inner, strict=False)
    )


def _find_headings(
    file: Path, rows: list[tuple[str, list[str]]], is_image: Callable[[str], bool]
) -> Sheet:
    """Tells titles, headings and data apart among the rows above the first image."""
    images = {
        pair for _, cells in rows[:SAMPLED_LINES] for pair in enumerate(cells) if is_image(pair[1])
    }
    columns = Counter(column for column, _ in sorted(images))
    column = max(columns, key=columns.__getitem__, default=0)
    names = ["".join(cells[column : column + 1]) for _, cells in rows]
    first = next((at for at, name in enumerate(names) if is_image(name)), 0)
    data = rows[first : first + SAMPLED_LINES]
    values = {pair for _, cells in data for pair in enumerate(cells) if pair[1]}

    def likeness_to_headings(at: int) -> tuple[int, bool]:
        cells, name = rows[at][1], names[at]
        is_data = re.search(r"\w\.\w{2,4}$", name) or (
            not is_image_heading(name) and not values.isdisjoint(enumerate(cells))
        )
        return 0 if is_data else sum(map(bool, cells)), is_image_heading(name)

    top = max(reversed(range(first)), key=likeness_to_headings, default=None)
    if top is None or not likeness_to_headings(top)[0]:
        return Sheet([], rows)
    headings = rows[top][1]
    for place, cells in rows[top + 1 :]:
        if len(headings) > 1 and any(cells[len(headings) :]):
            raise ValueError(
                f"{file}, {place}: more cells than headings. Put quotes around a cell that holds "
                "the separator."
            )
    titles = [LeftOut(f"{file}, {place}", "above the headings") for place, _ in rows[:top]]
    return Sheet(headings, [row for row in rows[top + 1 :] if row[1] != headings], titles)
