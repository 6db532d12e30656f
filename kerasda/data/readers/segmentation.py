"""Pairs the images of a segmentation set with their masks, and reads its list of classes."""

import re
from collections import Counter
from pathlib import Path

from kerasda.data.classes import tidy
from kerasda.data.masks import Mask
from kerasda.data.readers.conventions import find_class_names, without_role, words
from kerasda.data.table import LeftOut, Row, Table
from kerasda.data.text import read_text

COLOUR_FILES = re.compile(r"(label_?map|.*colou?r.*|class_dict|classes|labels)\.(txt|csv)")
COLOUR = re.compile(r"(?<![^\s,;:\"])(\d{1,3})[\s,;]+(\d{1,3})[\s,;]+(\d{1,3})(?=[\s\"]*($|\D))")
INSTANCE_WORDS = {"object", "instance", "instances"}  # Such masks number objects, not classes.


def read_segmentation(
    images: list[Path], masks: set[Path], others: list[Path]
) -> tuple[Table, set[Path]]:
    """Returns the table, and the files that it has used."""
    of_classes = {x for x in masks if INSTANCE_WORDS.isdisjoint(words(x.parent.name))} or masks
    pairs = _pair(images, sorted(of_classes))
    # Pascal VOC has masks for only some images, and a test split often has none.
    with_masks = {image.parent for image in pairs if image.parent.name != "JPEGImages"}
    is_meant = [image in pairs or image.parent in with_masks or not pairs for image in images]
    rows, left_out = [], []
    for image, counts in zip(images, is_meant, strict=True):
        if counts:
            rows.append(Row(image, mask=Mask(pairs[image], image) if image in pairs else None))
        else:
            left_out.append(LeftOut(str(image), "has no mask"))
    tables = ((file, _read_colours(file)) for file in others)
    colour_file, colours = next((pair for pair in tables if pair[1]), (None, {}))
    names_file, names = find_class_names(x for x in others if x != colour_file) or (None, {})
    table = Table(
        f"a segmentation set with {len(pairs)} masks",
        rows,
        left_out,
        task="segmentation",
        legend={number: tidy(name) for number, name in names.items()},
        colour_legend=colours,
    )
    return table, {*pairs.values(), *filter(None, (colour_file, names_file))}


def _pair(images: list[Path], masks: list[Path]) -> dict[Path, Path]:
    """Gives each image the mask at its place, or else the only mask of its name."""

    def folders(path: Path) -> tuple[str, ...]:
        return tuple(filter(None, map(without_role, path.parts[:-1])))

    stems = Counter(image.stem for image in images)
    by_place = {(*folders(image), image.stem): image for image in images}
    by_stem = {image.stem: image for image in images if stems[image.stem] == 1}
    pairs: dict[Path, Path] = {}
    for mask in masks:
        # A mask's name often adds an ending to its image's, as in `0001_mask.png`.
        for stem in (mask.stem, re.sub(r"[_.-][^_.-]*$", "", mask.stem)):
            if image := by_place.get((*folders(mask), stem)) or by_stem.get(stem):
                if pairs.setdefault(image, mask) != mask:
                    raise ValueError(f"{image} has two masks: {pairs[image]} and {mask}")
                break
    return pairs


def _read_colours(file: Path) -> dict[int, str]:
    """Reads lines that hold a name and, before or after it, its red, green and blue."""
    colours: dict[int, str] = {}
    for line in read_text(file).splitlines() if COLOUR_FILES.fullmatch(file.name.lower()) else []:
        if not line.lstrip().startswith("#") and (match := COLOUR.search(line)):
            name = line[: match.start()].strip(' \t,;:"') or line[match.end() :].strip(' \t,;:"')
            red, green, blue = map(int, match.groups()[:3])
            if colours.setdefault(red << 16 | green << 8 | blue, tidy(name)) != tidy(name):
                raise ValueError(f"{file}: two classes have the colour {red},{green},{blue}")
    return colours
