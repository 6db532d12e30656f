"""Reads every mask of a segmentation set once, to learn which class each value stands for."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kerasda.data.classes import spelling_key
from kerasda.data.masks import GREY, IGNORED, Mask
from kerasda.data.table import LeftOut, Row, Table
from kerasda.progress import track
from kerasda_runtime import PALETTE, batched, map_ahead

MOST_VALUES_A_MASK = 64
IGNORED_NAMES = {"void", "ignore", "ignored"}
WHITES = (255, 65535)
USUAL_COLOURS = {int.from_bytes(bytes(colour)): at for at, colour in enumerate(PALETTE)}
USUAL_COLOURS[0xE0E0C0] = IGNORED  # Pascal VOC draws borders in this.


class Census(NamedTuple):
    """Holds the distinct values of one mask, with the colour and the pixel count of each."""

    row: Row
    values: list[int]
    colours: list[int]
    counts: list[int]
    is_colour: bool
    has_palette: bool


def with_mask_classes(table: Table, name: str) -> tuple[Table, list[LeftOut]]:
    """Returns the table with masks that know their classes, and the rows that have faults."""
    region = table.preprocessing.region

    def count(row: Row) -> Census | LeftOut:
        if row.mask is None:
            return LeftOut(str(row.path), "has no mask")
        try:
            drawing = row.mask._replace(region=region).drawing()
        except ValueError as error:
            return LeftOut.from_error(_file_of(row), error)
        values, counts = np.unique(drawing.values, return_counts=True)
        is_jpeg = _file_of(row).suffix.lower() in (".jpg", ".jpeg") and _file_of(row) != row.path
        if len(values) > (2 if is_jpeg else max(MOST_VALUES_A_MASK, len(table.legend) + 1)):
            return LeftOut(
                str(_file_of(row)),
                f"has {len(values)} colours, as JPEG or antialiasing leaves them; save masks as "
                "PNG, with one exact colour a class",
            )
        lists = values.tolist(), drawing.colours_of(values).tolist(), counts.tolist()
        return Census(row, *lists, drawing.is_colour, drawing.palette is not None)

    batches = map_ahead(lambda rows: list(map(count, rows)), batched(table.rows))
    found = [x for batch in track(batches, len(table.rows), "Reading masks") for x in batch]
    faults = [each for each in found if isinstance(each, LeftOut)]
    censuses = [each for each in found if isinstance(each, Census)]
    by_colour = _are_colours(censuses, table)
    places: dict[int, Path] = {}
    for each in censuses:
        places |= dict.fromkeys(each.colours if by_colour else each.values, _file_of(each.row))
    classes = (_name_colours if by_colour else _name_values)(places, table)
    classes = {key: x for key, x in classes.items() if spelling_key(x) not in IGNORED_NAMES}
    order = list(dict.fromkeys(classes.values()))
    if len(order) >= IGNORED:
        raise ValueError(f"The masks of {name} have {len(order)} classes, and at most 254 may")
    pixels = Counter[str]()
    for each in censuses:
        for key, size in zip(each.colours if by_colour else each.values, each.counts, strict=True):
            pixels[classes.get(key, "")] += size
    rows = [
        row._replace(mask=Mask(row.mask.stored, row.path, classes, by_colour, region))
        for row in (each.row for each in censuses)
        if row.mask
    ]
    shares = {x: pixels[x] / max(1, pixels.total()) for x in order}
    return replace(table, rows=rows, class_order=order, pixel_shares=shares), faults


def _file_of(row: Row) -> Path:
    return row.mask.stored if row.mask and isinstance(row.mask.stored, Path) else row.path


def _are_colours(censuses: list[Census], table: Table) -> bool:
    """A palette's indices are classes, unless a table names its colours or the files disagree."""
    with_palette = [each for each in censuses if each.has_palette]
    pairs = {pair for x in with_palette for pair in zip(x.values, x.colours, strict=True)}
    colours = {colour for each in censuses for colour in each.colours}
    is_mixed = 0 < len(with_palette) < len(censuses) and colours <= {0, 255 * GREY}
    return (
        any(each.is_colour for each in censuses)
        or (len(dict(pairs)) < len(pairs) or is_mixed)
        or (bool(colours - {0}) and colours <= table.colour_legend.keys())
        or (len(colours) == 2 and colours == {0, 255 * GREY} and bool(with_palette))
    )


def _name_values(places: dict[int, Path], table: Table) -> dict[int, str]:
    legend = table.legend or dict(enumerate(table.colour_legend.values()))
    if len(legend) == 1:  # A single name is that of the object.
        legend = {1: next(iter(legend.values()))}
    legend = {0: "background"} | legend if legend else {}
    whites = [each for each in WHITES if each in places]
    if whites and places.keys() <= {0, *whites} and len(legend) <= 2:
        names = [*legend.values()] or ["0", "1"]
        return {0: names[0]} | dict.fromkeys(whites, names[-1])
    values = sorted(places.keys() - set(WHITES))
    if not legend:
        highest = max(values, default=0)
        return {x: str(x) for x in (range(highest + 1) if highest < 4 * len(values) else values)}
    if set(values) <= legend.keys():
        return legend
    for levels in (sorted(places), values):  # Grey levels may be spread out, to be visible.
        if len(levels) == len(legend) and max(levels) > 2 * len(legend):
            return dict(zip(levels, legend.values(), strict=True))
    value = min(set(values) - legend.keys())
    raise ValueError(
        f"{places[value]} has the value {value}, but the list of classes names only "
        f"{min(legend)} to {max(legend)}. Add a line for it; a class named `void` is ignored."
    )


def _name_colours(places: dict[int, Path], table: Table) -> dict[int, str]:
    if table.colour_legend:
        others = places.keys() - table.colour_legend.keys()
        if unnamed := [x for x in others if USUAL_COLOURS.get(x) != IGNORED]:
            raise ValueError(
                f"{places[min(unnamed)]} has the colour #{min(unnamed):06x}, which the colour "
                "table does not name. If it comes from antialiasing, draw the masks without that."
            )
        return table.colour_legend
    if len(places) <= 2 and 0 in places and len(table.legend) <= 2:
        names = _name_values(dict.fromkeys([0, 255], Path()), table)
        return {colour: names[255 * bool(colour)] for colour in sorted(places)}
    if places.keys() <= USUAL_COLOURS.keys():
        names = _name_values({USUAL_COLOURS[x]: file for x, file in places.items()}, table)
        return {colour: names[at] for colour, at in USUAL_COLOURS.items() if at in names}
    if table.legend:
        raise ValueError(
            f"{places[max(places)]} has colours, and the list of classes does not say which is "
            "which. Add a labelmap.txt with lines of `name:red,green,blue`."
        )
    return {colour: f"#{colour:06x}" for colour in sorted(places)}
