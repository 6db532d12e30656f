"""Makes the rows of a table ready to train on: each one image, under at most one class."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from kerasda.data import images
from kerasda.data.classes import listed, tidy, usual_spellings
from kerasda.data.mask_classes import with_mask_classes
from kerasda.data.table import Box, LeftOut, ReadOptions, Row, Table
from kerasda.data.video import sample_videos
from kerasda.progress import track
from kerasda_runtime import Preprocessing, Region, batched, map_ahead, measure_pixel_range

Result = TypeVar("Result")


def prepare(table: Table, name: str, options: ReadOptions) -> tuple[Table, list[LeftOut]]:
    """Returns the prepared table, and the videos and masks in it that cannot be read."""
    if table.has_boxes and options.crops:
        table = _cut_boxes(table)
    elif table.has_boxes and options.labelled is not False:
        raise ValueError(
            f"{name} holds boxes ({table.layout}), not one class for each image. Pass --crops to "
            "make each box a labelled image (in Python, `crops=True` to `load`, or "
            "`labelled=False` for the whole images)."
        )
    else:
        table = whole_images(table)
    if options.labelled is False:
        rows = [row._replace(label=None, mask=None) for row in table.rows]
        table = replace(
            table, rows=rows, notes=[], task=Table.task, why_unlabelled="its labels were not read"
        )
    paths = dict.fromkeys(row.path for row in table.rows)
    pixel_range = options.pixel_range or measure_pixel_range(paths, options.region)
    table = replace(table, preprocessing=Preprocessing(options.region, pixel_range))
    if table.task == "segmentation":
        return with_mask_classes(table, name)
    table, faults = sample_videos(table, options.max_frames)
    return _without_conflicts(_merge_spellings(table)), faults


def whole_images(table: Table) -> Table:
    """Replaces any boxes by one row for each image."""
    if not table.has_boxes:
        return table
    return replace(table, rows=list(dict.fromkeys(Row(row.path) for row in table.rows)))


def file_of(table: Table, row: Row) -> images.ImageFile:
    return images.ImageFile(row.path, table.shown(row.name), table.preprocessing_of(row))


def read_each(
    table: Table, read: Callable[[images.ImageFile], Result]
) -> Iterator[tuple[Row, Result | LeftOut]]:
    """Yields each row with what `read` makes of its file, or with why that fails, on all cores."""

    def attempt(row: Row) -> tuple[Row, Result | LeftOut]:
        file = file_of(table, row)
        try:
            return row, read(file)
        except ValueError as error:
            return row, LeftOut.from_error(file.name, error)

    batches = map_ahead(lambda rows: list(map(attempt, rows)), batched(table.rows))
    for batch in track(batches, len(table.rows), "Checking"):
        yield from batch


def without_unreadable(table: Table) -> tuple[Table, list[LeftOut]]:
    rows, faults = [], []
    for row, result in read_each(table, lambda file: file.read((8, 8))):
        if isinstance(result, LeftOut):
            faults.append(result)
        else:
            rows.append(row)
    return replace(table, rows=rows), faults


def _cut_boxes(table: Table) -> Table:
    header_of = lru_cache(1)(images.read_header)  # An image's boxes follow each other.
    rows, left_out = [], list(table.left_out)
    for row in table.rows:
        try:
            header = header_of(row.path)
        except ValueError:
            rows.append(row._replace(box=None))  # It is reported with other unreadable files.
            continue
        try:
            rows.append(row._replace(region=_region(row.box, header.width, header.height)))
        except ValueError as error:
            left_out.append(LeftOut(str(row.path), str(error)))
    return replace(table, layout=f"{table.layout}, a crop a box", rows=rows, left_out=left_out)


def _region(box: Box | None, width: int, height: int) -> Region:
    """Returns the whole pixels of a box that lie inside its image."""
    if box is None:
        raise ValueError("has no box")
    if box.drawn_on not in (None, (width, height)):
        raise ValueError(
            f"its box was drawn on {box.drawn_on} pixels, but upright it has {(width, height)}"
        )
    left, top, right, bottom = (
        round(min(max(edge * side if box.is_relative else edge, 0), side))
        for edge, side in zip(box.edges, (width, height) * 2, strict=True)
    )
    if right <= left or bottom <= top:
        raise ValueError("its box is empty or lies outside the image")
    return left, top, right - left, bottom - top


def _merge_spellings(table: Table) -> Table:
    rows = [row._replace(label=(row.label and tidy(row.label)) or None) for row in table.rows]
    usual = usual_spellings(row.label for row in rows if row.label is not None)
    if not (respelled := {name: to for name, to in usual.items() if name != to}):
        return replace(table, rows=rows)
    rows = [row._replace(label=row.label and usual[row.label]) for row in rows]
    note = f"Read {listed(list(respelled))} as {listed(list(respelled.values()))}."
    return replace(table, rows=rows, notes=[*table.notes, note])


def _without_conflicts(table: Table) -> Table:
    """Leaves out each image that occurs under two classes, as at least one of them is wrong."""

    def disputed(rows: list[Row], key: Callable[[Row], Hashable]) -> list[list[Row]]:
        groups = defaultdict(list)
        for row in rows:
            with suppress(OSError):
                groups[key(row)].append(row)
        return [group for group in groups.values() if len({row.label for row in group}) > 1]

    labelled = [row for row in table.rows if row.label is not None]
    reasons: dict[tuple[Path, Region | None], str] = {}
    # Only files of one size can be equal, which spares reading most of them.
    for same_size in disputed(labelled, lambda row: (os.path.getsize(row.path), row.region)):
        for same in disputed(same_size, lambda row: images.file_digest(row.path)):
            with suppress(ValueError):  # Equal files that are no images are simply unreadable.
                images.read_header(same[0].path)
                classes = listed(sorted({str(row.label) for row in same}))
                reason = f"the same image is under the classes {classes}"
                reasons |= {(row.path, row.region): reason for row in same}
    if not reasons:
        return table
    undisputed = table.without(lambda row: reasons.get((row.path, row.region)))
    if undisputed.labels:
        return undisputed
    note = f"Every image is under several of the classes {listed(sorted(table.labels))}."
    return replace(table, notes=[*table.notes, f"{note} All are kept, as none would remain."])
