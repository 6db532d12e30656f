"""Reads a text, CSV or JSON file that lists images, with or without a label each."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from kerasda.data.classes import listed
from kerasda.data.readers import boxes, sheets
from kerasda.data.readers.columns import Columns, number_in
from kerasda.data.readers.conventions import find_class_names
from kerasda.data.readers.locating import Locator
from kerasda.data.table import Box, LeftOut, ReadOptions, Row, Table
from kerasda.data.text import read_text, well_formed

# As R, pandas, databases and spreadsheets write it. `None` is left out, as it often is a class.
NO_LABEL = {"", "NA", "N/A", "n/a", "NaN", "nan", "<NA>", "#N/A", "null", "NULL", "?", "Unlabeled"}

Annotation = tuple[str | None, Box | None]


def read_list(
    file: Path, options: ReadOptions, images: list[Path] | None = None, may_guess: bool = True
) -> Table:
    """Reads a list, of whatever kind its content shows.

    Args:
        file: The list.
        options: What the user has said about it.
        images: The files that it may name, if they are known already.
        may_guess: Whether a lone column holds labels even if its heading does not say so.
    """
    text, locator = read_text(file), Locator(file, images)
    if sheets.is_json(file, text):
        content = sheets.parse_json(file, text)
        if boxes.is_coco(content):
            return boxes.read_coco(file, content, locator, options.crops)
        sheet = sheets.from_json(file, content)
    else:
        sheet = sheets.from_delimited(file, text, locator.knows)
    columns = Columns(file, sheet)
    image = (
        columns.chosen(options.image_column, "--image-column")
        if options.image_column
        else columns.image(locator.knows)
    )
    label_columns, annotations = _annotations(columns, image, options, may_guess)
    names, places = columns.cells[image], [place for place, _ in sheet.rows]
    paths = iter(locator.locate([name for name in names if name]))
    rows, left_out, why_unlabelled = [], list(sheet.left_out), ""
    for place, name, found in zip(places, names, annotations, strict=True):
        if not name:
            left_out.append(LeftOut(f"{file}, {place}", "names no image"))
            continue
        path = next(paths)
        if image in columns.paths and not (path.suffix or path.is_file()):
            raise ValueError(f"{file}, {place}: expected an image's path, not {name!r}")
        rows += [Row(path, label, box) for label, box in found]
        if found[0][0] is None:
            why_unlabelled = why_unlabelled or f"{place} has no label"
    layout = f"the list {file.name}"
    if label_columns and sheet.headings:
        layout += f", with labels in {listed([columns.name(at) for at in label_columns])}"
    why_unlabelled = why_unlabelled if label_columns else "it lists no labels"
    table = Table(layout, rows, left_out, why_unlabelled=why_unlabelled)
    return _name_numbers(file, table) if len(label_columns) == 1 else table


def _annotations(
    columns: Columns, image: int, options: ReadOptions, may_guess: bool
) -> tuple[list[int], list[list[Annotation]]]:
    """Returns the columns that hold the labels, and what each row says about its image."""
    file, rows = columns.file, columns.sheet.rows
    if not options.reads_annotations:
        return [], [[(None, None)]] * len(rows)
    # Naming the label's column says that whole images are meant, unless crops are asked for.
    box = columns.box() if options.crops or not options.label_column else None
    box_columns, has_extents = box or ([], False)
    label_columns = (
        [columns.chosen(options.label_column, "--label-column")]
        if options.label_column
        else columns.labels([image, *box_columns], may_guess)
    )
    annotations = []
    for row, (place, _) in enumerate(rows):
        cells = [columns.cells[at][row] for at in label_columns]
        with well_formed(f"{file}, {place}", "a label or a box"):
            if len(label_columns) > 1:
                flags = zip(label_columns, map(number_in, cells), strict=True)
                cells = [columns.name(at) for at, flag in flags if flag == 1]
            found = [each for cell in cells for each in _parse(cell)] or [(None, None)]
            if all(edges := [columns.cells[at][row] for at in box_columns]) and edges:
                numbers = list(map(number_in, edges))
                drawn = boxes.extents_to_edges(numbers) if has_extents else numbers
                found = [(found[0][0], Box(drawn, is_relative=max(drawn) <= 1))]
        if len(labels := [str(label) for label, box in found if not box]) > 1:
            raise ValueError(
                f"{file}, {place}: an image needs exactly one class, not {listed(labels)}. If "
                "one column holds the class, name it with --label-column."
            )
        annotations.append(found)
    return label_columns, annotations


def _parse(cell: str) -> list[Annotation]:
    """Reads a label, or the JSON in which Label Studio and Hugging Face put choices and boxes."""
    if re.match(r'\[\s*([\[{"\]]|\d+\s*[,\]])|\{\s*"', cell):
        return _unpack(json.loads(cell))
    if re.fullmatch(r"\d+( \d+)+", cell):
        return [(number, None) for number in cell.split()]
    # Spreadsheets and data frames write the class 3 as 3.0.
    return [] if cell in NO_LABEL else [(re.sub(r"^(\d+)[.,]0+$", r"\1", cell), None)]


def _unpack(value: Any) -> list[Annotation]:
    if isinstance(value, list):
        return [each for item in value for each in _unpack(item)]
    if not isinstance(value, dict):
        return [(str(value), None)]
    if "rectanglelabels" in value:
        edges = boxes.extents_to_edges([value[key] / 100 for key in ("x", "y", "width", "height")])
        if value.get("rotation"):
            raise TypeError("rotated boxes are not read")
        return [(label, Box(edges, is_relative=True)) for label in value["rectanglelabels"]]
    if "bbox" in value:
        pairs = zip(value.get("categories") or value["category"], value["bbox"], strict=True)
        return [(str(label), Box(boxes.extents_to_edges(box))) for label, box in pairs]
    return _unpack(value["choices"])


def _name_numbers(file: Path, table: Table) -> Table:
    """Replaces class numbers by the names in a file such as `classes.txt`, or by their folders'."""
    labels = table.labels
    if not labels or not all(map(str.isdecimal, labels)):
        return table
    numbers = set(map(int, labels))
    if found := find_class_names(sorted(each for each in file.parent.iterdir() if each != file)):
        origin, names = found[0].name, found[1]
        if labels <= set(names.values()):
            return table
        if 0 in names and 0 not in numbers and max(numbers) == len(names):
            names = {number + 1: name for number, name in names.items()}
        if unnamed := numbers - names.keys():
            raise ValueError(f"{file} has the class {min(unnamed)}, which {found[0]} does not name")
    else:
        origin, names = "their folders", _folder_names(table.rows)
    if not names:
        return table
    return replace(
        table,
        layout=f"{table.layout}, whose class numbers are named by {origin}",
        rows=[row._replace(label=row.label and names[int(row.label)]) for row in table.rows],
        class_order=list(names.values()),
    )


def _folder_names(rows: list[Row]) -> dict[int, str]:
    """Lists often count the folders that hold their classes, as in `back_pack/1.jpg 0`."""
    pairs = {(int(row.label), row.path.parent.name) for row in rows if row.label}
    names = dict(sorted(pairs))
    if not 1 < len(pairs) == len(names) == len(set(names.values())):
        return {}
    # A list may lack some of the classes, whose folders count all the same.
    folders = max(len(names), sum(1 for _ in rows[0].path.parent.parent.glob("*/")))
    return names if max(names) - min(*names, 1) < folders else {}
