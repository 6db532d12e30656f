"""Makes a `Domain` of what lies at a location."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from kerasda.data import arrays, images, summary
from kerasda.data.classes import spelling_key
from kerasda.data.domain import Domain
from kerasda.data.preparation import file_of, prepare, without_unreadable
from kerasda.data.readers import read_table
from kerasda.data.table import ReadOptions, Table
from kerasda.data.tfds import read_tfds
from kerasda_runtime import PixelRange, Region

Location = str | os.PathLike[str]


def load(
    location: Location | Sequence[Location],
    skip_unreadable: bool = False,
    *,
    labelled: bool | None = None,
    crops: bool = False,
    image_column: str | Sequence[str] | None = None,
    label_column: str | Sequence[str] | None = None,
    region: Region | None = None,
    pixel_range: PixelRange | None = None,
    max_frames: int | None = None,
    verbose: bool = False,
) -> Domain:
    """Reads a domain. Its images are decoded later, once their size is known.

    A warning names whatever is left out, such as an image that lies under two classes.

    Args:
        location: A folder of images or videos, a zip or tar archive of one, a text, CSV or JSON
            list, a video, `FILE.npz[:SPLIT]` or `tfds:NAME[:SPLIT]`. Several are joined.
        skip_unreadable: Whether to leave out images that cannot be read.
        labelled: With `True`, images without a label are left out. With `False`, no label is read.
            By default all images are kept, and the domain has labels only if each image has one.
        crops: Whether each box of a COCO, Pascal VOC or YOLO set becomes a labelled image.
        image_column: The heading, or the number from 1, of a list's column of images. Of several,
            each list takes the first that it has.
        label_column: The same for a list's column of labels.
        region: The left, top, width and height of the part of each upright image that is kept.
        pixel_range: The values that stand for black and white in images of more than 8 bits. By
            default, one range is chosen for all the images of a location.
        max_frames: The most frames that are sampled from all the videos of a location, by default
            2,000. Each video gives at least one.
        verbose: Whether to print the layout, the classes and what is left out, and not to warn.

    Example:

        source = kerasda.data.load("office31/amazon")
    """
    options = ReadOptions(
        labelled, crops, image_column, label_column, region, pixel_range, max_frames
    )
    domains = []
    for each in [location] if isinstance(location, str | os.PathLike) else location:
        if arrays.is_array_location(name := os.fspath(each)):
            domains.append(read_arrays(name, options))
            if verbose:
                print(summary.describe(name, summary.summarize_arrays(domains[-1])), flush=True)
            continue
        table = _read_files(name, options, skip_unreadable)
        report = summary.summarize(table)
        if verbose:
            print(summary.describe(name, report), flush=True)
        elif table.rows:
            for remark in summary.remarks(report):
                warnings.warn(f"{name}: {remark}", stacklevel=2)
        if not table.rows:
            raise ValueError(f"{name} has no usable image. {'; '.join(summary.remarks(report))}")
        domains.append(_to_domain(table, name))
    return join(domains)


def read_arrays(location: str, options: ReadOptions) -> Domain:
    if location.startswith("tfds:"):
        domain = read_tfds(location)
    else:
        stem, is_split, split = location.rpartition(".npz:")
        path = Path(f"{stem}.npz" if is_split else location).expanduser()
        if not path.is_file():
            raise FileNotFoundError(f"{location}: no such file or folder")
        domain = replace(arrays.read_npz(path, split if is_split else None), name=location)
    domain = arrays.preprocess(domain, options.region, options.pixel_range)
    return domain.unlabelled() if options.labelled is False else domain


def _read_files(name: str, options: ReadOptions, skip_unreadable: bool) -> Table:
    table = read_table(name, options)
    table, faults = prepare(table, name, options)
    if options.labelled and table.labels:
        table = table.without(lambda row: "no label" if row.label is None else None)
    if skip_unreadable:
        table, unreadable_images = without_unreadable(table)
        faults += unreadable_images
    messages = [table.shown(f"{path}: {reason}") for path, reason in faults]
    if messages and not skip_unreadable:
        raise images.unreadable_error(messages, name)
    for message in messages:
        warnings.warn(f"Skipped {message}", stacklevel=3)
    return table


def _to_domain(table: Table, name: str) -> Domain:
    paths = [row.path for row in table.rows]
    labels = [row.label for row in table.rows if row.label is not None]
    if masks := [row.mask for row in table.rows if row.mask]:
        why = "it is a segmentation set, with a mask for each image"
        domain = Domain(paths, None, table.class_order, name, why, masks=masks)
    elif len(labels) == len(paths):
        domain = Domain.from_names(paths, labels, name, table.class_order)
    else:
        advice = " (`labelled=True` makes `load` leave such images out)" if labels else ""
        domain = Domain(paths, name=name, why_unlabelled=table.shown(table.why_unlabelled) + advice)
    numbers: dict[Path, int] = {}
    clips = [
        numbers.setdefault(row.video or row.path, len(numbers)) if row.video or row.region else -1
        for row in table.rows
    ]
    return replace(
        domain,
        clips=np.array(clips) if numbers else None,
        files=[file_of(table, row) for row in table.rows] if numbers or table.unpacked else None,
        preprocessing=table.preprocessing,
    )


def join(domains: Sequence[Domain]) -> Domain:
    """Returns several domains as one, with the classes of all."""
    if len(domains) == 1:
        return domains[0]
    name = " + ".join(domain.name for domain in domains)
    inputs: list[Path] | np.ndarray
    if all(isinstance(domain.inputs, list) for domain in domains):
        inputs = [path for domain in domains for path in domain.inputs]
    elif len({domain.input_shape for domain in domains}) == 1:
        inputs = np.concatenate([np.asarray(domain.inputs) for domain in domains])
    else:
        raise ValueError(f"Cannot join {name}: they must be all files, or arrays of one shape")
    joined = Domain(
        inputs, name=name, clips=_join_clips(domains), preprocessing=domains[0].preprocessing
    )
    if isinstance(inputs, list):
        joined = replace(joined, files=[file for domain in domains for file in domain.image_files])
    if all(domain.masks for domain in domains):
        classes = list(dict.fromkeys(x for domain in domains for x in domain.mask_classes()))
        masks = [mask for domain in domains for mask in domain.masks or []]
        return replace(joined, masks=masks, class_names=classes)
    for domain in domains:
        if domain.labels is None:
            return replace(joined, why_unlabelled=f"in {domain.name}, {domain.why_unlabelled}")
    domains = [domain.with_classes() for domain in domains]
    names: list[str] = []
    for domain in domains:
        seen = set(map(spelling_key, names))
        names += [each for each in domain.class_names or [] if spelling_key(each) not in seen]
    labels = [domain.with_classes(names).required_labels() for domain in domains]
    return replace(joined, labels=np.concatenate(labels), class_names=names)


def _join_clips(domains: Sequence[Domain]) -> np.ndarray:
    """Numbers the clips so that no two domains share one."""
    parts, offset = [], 0
    for domain in domains:
        clips = np.full(len(domain), -1) if domain.clips is None else domain.clips
        parts.append(np.where(clips < 0, -1, clips + offset))
        offset += clips.max() + 1
    return np.concatenate(parts)
