"""Looks at every image of a dataset, to say what training would get."""

import os
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from kerasda.data import images, summary
from kerasda.data.arrays import is_array_location
from kerasda.data.loading import Location, read_arrays
from kerasda.data.preparation import prepare, read_each
from kerasda.data.readers import read_table
from kerasda.data.table import LeftOut, ReadOptions, Row

THUMBNAIL = (32, 32)
BLANK_LEVELS = 4  # Of 255, between the darkest and the brightest part of an image.


def inspect(location: Location, **options: Any) -> dict[str, Any]:
    """Says what `load` would read, and what is wrong with it. Every image is decoded once.

    Args:
        location: One location, of any kind that `load` takes.
        **options: The keyword-only options of `load`, such as `crops`.

    Returns:
        The `task` and the `layout`; the number of readable `images`, of each of the `classes` and
        of `unlabelled` images; what is `left_out`, each with a `path` and a `reason`; `notes`; the
        `region` and the `pixel_range`; the counts of `sizes` and `bit_depths`; the groups of exact
        `duplicates`; and the images that are `blank`.
    """
    name, settings = os.fspath(location), ReadOptions(**options)
    if is_array_location(name):
        return _inspect_arrays(name, settings)
    table, faults = prepare(read_table(name, settings), name, settings)
    rows, blank = [], []
    sizes, bit_depths = Counter[str](), Counter[str]()
    first_rows: dict[bytes, Row] = {}
    duplicates: dict[bytes, list[str]] = {}
    for row, result in read_each(table, _examine):
        if isinstance(result, LeftOut):
            faults.append(result)
            continue
        header, digest, is_blank = result
        rows.append(row)
        sizes["{}x{}".format(*(row.region[2:] if row.region else header[:2]))] += 1
        bit_depths[str(header.bits)] += 1
        if is_blank:
            blank.append(table.shown(row.name))
        if digest in first_rows:
            group = duplicates.setdefault(digest, [table.shown(first_rows[digest].name)])
            group.append(table.shown(row.name))
        first_rows.setdefault(digest, row)
    return summary.summarize(replace(table, rows=rows, left_out=table.left_out + faults)) | {
        "sizes": dict(sizes.most_common()),
        "bit_depths": dict(bit_depths.most_common()),
        "duplicates": list(duplicates.values()),
        "blank": blank,
    }


def _examine(file: images.ImageFile) -> tuple[images.Header, bytes, bool]:
    pixels = file.read(THUMBNAIL)
    is_blank = np.ptp(pixels, axis=(0, 1)).max() <= BLANK_LEVELS
    return images.read_header(file.path), file.digest(), bool(is_blank)


def _inspect_arrays(name: str, options: ReadOptions) -> dict[str, Any]:
    domain = read_arrays(name, options)
    groups: dict[bytes, list[str]] = {}
    for digest, input_name in zip(domain.digests, domain.input_names, strict=True):
        groups.setdefault(digest, []).append(input_name)
    report = summary.summarize_arrays(domain)
    report |= {"sizes": {}, "bit_depths": {}, "blank": []}
    if not isinstance(domain.inputs, list):
        report["sizes"] = {"x".join(map(str, domain.input_shape[1::-1])): len(domain)}
        report["bit_depths"] = {str(8 * domain.inputs.itemsize): len(domain)}
    return report | {"duplicates": [group for group in groups.values() if len(group) > 1]}


def describe(name: str, report: dict[str, Any]) -> str:
    """Returns the result of `inspect` as text for a terminal."""
    lines = [summary.describe(name, report, most_classes=None)]
    if report["sizes"]:
        lines.append(f"sizes: {summary.counted(report['sizes'])}")
        lines.append(f"bits a channel: {summary.counted(report['bit_depths'])}")
    if groups := [" = ".join(list(dict.fromkeys(each))[:3]) for each in report["duplicates"]]:
        lines.append(f"duplicates ({len(groups)}): {summary.examples(groups)}")
    if report["blank"]:
        lines.append(f"blank ({len(report['blank'])}): {summary.examples(report['blank'])}")
    return "\n  ".join(lines)
