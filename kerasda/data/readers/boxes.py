"""Reads boxes in the forms of COCO, Pascal VOC and YOLO."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from kerasda.data.masks import Mask, Outlines
from kerasda.data.readers.conventions import find_class_names, without_role
from kerasda.data.readers.locating import Locator
from kerasda.data.table import Box, LeftOut, Row, Table
from kerasda.data.text import read_text, well_formed

YOLO_LINE = re.compile(r"\s*\d+(\.0*)?(\s+[\d.e+-]+){4,}\s*")
VOC_EDGES = ("xmin", "ymin", "xmax", "ymax")


def extents_to_edges(extents: Sequence[float]) -> list[float]:
    left, top, width, height = map(float, extents)
    return [left, top, left + width, top + height]


def _size(width: Any, height: Any) -> tuple[int, int] | None:
    """Tools write 0 or nothing where they do not know an image's size."""
    size = int(float(width or 0)), int(float(height or 0))
    return size if all(size) else None


def is_coco(content: Any) -> bool:
    return isinstance(content, dict) and {"images", "annotations", "categories"} <= content.keys()


def read_coco(file: Path, content: dict[str, Any], locator: Locator, crops: bool) -> Table:
    """Reads outlines unless `crops` are wanted, or else boxes, or the labels of whole images."""
    with well_formed(file, "COCO"):
        names = {each["id"]: each["name"].strip() for each in content["categories"]}
        files = [str(image["file_name"]) for image in content["images"]]
    paths = locator.locate(files) if files else []
    rows, left_out, by_image = [], [], defaultdict(list)
    with well_formed(file, "COCO"):
        for annotation in content["annotations"]:
            by_image[annotation["image_id"]].append(annotation)
        if not crops and any(each.get("segmentation") for each in content["annotations"]):
            return _read_outlines(content["images"], paths, by_image, names)
        for image, path in zip(content["images"], paths, strict=True):
            size = _size(image.get("width"), image.get("height"))
            if image["id"] not in by_image:
                rows.append(Row(path))
            for each in by_image.pop(image["id"], []):
                box = Box(extents_to_edges(each["bbox"]), False, size) if each.get("bbox") else None
                if each.get("iscrowd"):
                    left_out.append(LeftOut(str(path), "a box that marks a crowd"))
                else:
                    rows.append(Row(path, names[each["category_id"]], box))
    left_out += [LeftOut(f"{file}, image {key}", "annotated but not listed") for key in by_image]
    return Table("COCO annotations", rows, left_out, class_order=list(names.values()))


def _read_outlines(
    images: list[Any], paths: list[Path], by_image: dict[Any, list[Any]], names: dict[Any, str]
) -> Table:
    """Whatever no object covers is the background. Small objects are drawn over large ones."""
    used = {each["category_id"] for objects in by_image.values() for each in objects}
    # Roboflow adds a parent category, which no object has, under the id 0.
    kept = [key for key in names if key or key in used]
    numbers = {key: number for number, key in enumerate(kept, 1)}
    rows, left_out = [], []
    for image, path in zip(images, paths, strict=True):
        objects = sorted(by_image[image["id"]], key=lambda each: -each.get("area", 0))
        if not all(each.get("segmentation") for each in objects):
            left_out.append(LeftOut(str(path), "has an object without an outline"))
            continue
        outlines = [(numbers[each["category_id"]], each["segmentation"]) for each in objects]
        size = int(image["height"]), int(image["width"])
        rows.append(Row(path, mask=Mask(Outlines(size, outlines), path)))
    legend = {0: "background"} | {number: names[key] for key, number in numbers.items()}
    return Table("COCO outlines", rows, left_out, task="segmentation", legend=legend)


def read_sidecars(images: list[Path], others: list[Path]) -> tuple[Table, set[Path]] | None:
    """Reads Pascal VOC or YOLO, which have a file for each image, and returns the files used."""
    for suffix, read in ((".xml", _read_voc), (".txt", _read_yolo)):
        sidecars = [file for file in others if file.suffix.lower() == suffix]
        if sidecars and (found := read(_pair(sidecars, images), others))[0].has_boxes:
            return found
    return None


def _pair(sidecars: list[Path], images: list[Path]) -> dict[Path, Path]:
    """Gives each annotation file the image at its place, or else the only image of its name."""

    def place(path: Path) -> tuple[str, ...]:
        """`images/train/1.jpg` and `labels/train/1.txt` are at the same place."""
        folders = (without_role(name) for name in path.parts[:-1])
        return (*filter(None, folders), path.stem)

    by_place = {place(image): image for image in images}
    counts = Counter(image.stem for image in images) + Counter(file.stem for file in sidecars)
    by_stem = {image.stem: image for image in images if counts[image.stem] == 2}
    return {
        file: image
        for file in sidecars
        if (image := by_place.get(place(file)) or by_stem.get(file.stem))
    }


def _read_voc(pairs: dict[Path, Path], others: list[Path]) -> tuple[Table, set[Path]]:
    rows, used = [], set()
    for file, image in pairs.items():
        if "<annotation" not in (text := read_text(file)):
            continue
        used.add(file)
        with well_formed(file, "Pascal VOC", ElementTree.ParseError):
            root = ElementTree.fromstring(text.strip())
            size = _size(root.findtext("size/width"), root.findtext("size/height"))
            for each in root.iterfind("object[bndbox]"):
                edges = [float(each.findtext(f"bndbox/{edge}", "")) for edge in VOC_EDGES]
                label = each.findtext("name", "").strip() or None
                rows.append(Row(image, label, Box(edges, drawn_on=size)))
    return Table("Pascal VOC annotations", rows), used


def _read_yolo(pairs: dict[Path, Path], others: list[Path]) -> tuple[Table, set[Path]]:
    lines = {file: read_text(file).splitlines() for file in pairs}
    if not any(YOLO_LINE.fullmatch(line) for each in lines.values() for line in each):
        return Table("", []), set()
    names_file, names = _yolo_names(others)
    rows = []
    for file, image in pairs.items():
        for number, line in enumerate(lines[file], 1):
            if line.strip():
                with well_formed(f"{file}, line {number}", "YOLO"):
                    index, box = _yolo_box(line)
                    if names and index not in names:
                        raise ValueError(f"{names_file} does not name the class {index}")
                rows.append(Row(image, names.get(index, str(index)), box))
    table = Table("YOLO annotations", rows, class_order=list(names.values()))
    return table, {*pairs, *filter(None, [names_file])}


def _yolo_box(line: str) -> tuple[int, Box]:
    """Reads a centre and a size, perhaps with a confidence, or else the points of an outline."""
    index, *numbers = map(float, line.split())
    if max(numbers) > 1.5:
        raise ValueError("its numbers must be shares of the image's sides, not pixels")
    if len(numbers) >= 6 and len(numbers) % 2 == 0:
        xs, ys = numbers[::2], numbers[1::2]
        return int(index), Box([min(xs), min(ys), max(xs), max(ys)], is_relative=True)
    x, y, width, height = numbers[:4]
    edges = extents_to_edges([x - width / 2, y - height / 2, width, height])
    return int(index), Box(edges, is_relative=True)


def _yolo_names(files: list[Path]) -> tuple[Path | None, dict[int, str]]:
    for file in files:
        if file.suffix.lower() in (".yaml", ".yml"):
            with well_formed(file, "YOLO's settings", yaml.YAMLError):
                # Every value stays text, so that a class called `no` does not become `False`.
                settings = yaml.load(read_text(file), yaml.BaseLoader)
                if isinstance(settings, dict) and (names := settings.get("names")):
                    pairs = enumerate(names) if isinstance(names, list) else names.items()
                    return file, {int(index): str(name) for index, name in pairs}
    return find_class_names(files) or (None, {})
