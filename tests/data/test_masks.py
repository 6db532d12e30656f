"""Segmentation sets, as people really have them."""

import json

import numpy as np
import pytest
from PIL import ExifTags, Image
from pycocotools import mask as coco

from kerasda.data import load
from kerasda.data.inspection import inspect
from kerasda_runtime import PALETTE

MASK = np.zeros((12, 16), np.uint8)
MASK[2:6, 1:9], MASK[8:, 12:] = 1, 2
OBJECT = np.uint8(MASK > 0)
NAMES = ["ground", "bar", "block"]
LIST = {"classes.txt": "\n".join(NAMES)}
COLOURS = np.uint8([[10, 0, 0], [250, 50, 83], [0, 9, 200]])
LABELMAP = "# label:color_rgb:parts:actions\nground:10,0,0::\nbar:250,50,83::\nblock:0,9,200::\n"


def indexed(values, colours):
    image = Image.fromarray(values)
    image.putpalette(np.uint8(colours).ravel())
    return image


def save(root, files):
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content)
        else:
            (Image.fromarray(content) if isinstance(content, np.ndarray) else content).save(path)
    return root


def first_mask(root, row=0):
    domain = load(root)
    return domain.class_names, domain.mask_reader(domain.class_names)(row).tolist()


@pytest.mark.parametrize(
    ("stored", "extras", "names", "expected"),
    [
        (MASK, LIST, NAMES, MASK),
        (MASK, {}, ["0", "1", "2"], MASK),
        (np.uint16(MASK), LIST, NAMES, MASK),
        (np.uint8([0, 128, 255])[MASK], LIST, NAMES, MASK),
        (np.uint8([0, 1, 255])[MASK], {}, ["0", "1"], np.uint8([0, 1, 255])[MASK]),
        (MASK, {"classes.txt": "ground\nbar\nvoid"}, NAMES[:2], np.uint8([0, 1, 255])[MASK]),
        (MASK[..., None].repeat(3, -1), LIST, NAMES, MASK),
        (indexed(MASK, COLOURS), LIST, NAMES, MASK),
        (indexed(2 - MASK, COLOURS[::-1]), {"labelmap.txt": LABELMAP}, NAMES, MASK),
        (COLOURS[MASK], {"labelmap.txt": LABELMAP}, NAMES, MASK),
        (np.dstack([COLOURS[MASK], 255 + 0 * MASK]), {"labelmap.txt": LABELMAP}, NAMES, MASK),
        (
            COLOURS[MASK],
            {"class_dict.csv": "name,r,g,b\nground,10,0,0\nbar,250,50,83\nblock,0,9,200"},
            NAMES,
            MASK,
        ),
        (COLOURS[MASK], {}, ["#0009c8", "#0a0000", "#fa3253"], np.uint8([1, 2, 0])[MASK]),
        (np.uint8(PALETTE)[MASK], LIST, NAMES, MASK),
        (255 * OBJECT, {}, ["0", "1"], OBJECT),
        (255 * OBJECT, {"classes.txt": "crack"}, ["background", "crack"], OBJECT),
        (255 * OBJECT[..., None].repeat(3, -1), {"classes.txt": "a\nb"}, ["a", "b"], OBJECT),
        (65535 * np.uint16(OBJECT), {}, ["0", "1"], OBJECT),
        (OBJECT > 0, {}, ["0", "1"], OBJECT),
    ],
)
def test_each_form_of_mask_gives_the_same_classes(stored, extras, names, expected, tmp_path):
    save(tmp_path, {"images/1.jpg": MASK, "masks/1.png": stored, **extras})
    assert first_mask(tmp_path) == (names, expected.tolist())


@pytest.mark.parametrize(
    "layout",
    [
        ("images/train/1.jpg", "labels/train/1.png", "images/val/1.jpg", "labels/val/1.png"),
        (
            "a/train/images/1.jpg",
            "a/train/masks/1_mask.png",
            "a/val/images/1.jpg",
            "a/val/masks/1_mask.png",
        ),
        (
            "JPEGImages/1.jpg",
            "SegmentationClass/1.png",
            "JPEGImages/2.jpg",
            "SegmentationClass/2.png",
        ),
    ],
)
def test_each_image_finds_its_own_mask(layout, tmp_path):
    save(tmp_path, dict(zip(layout, [MASK, MASK, 9 * MASK, 2 - MASK], strict=True)))
    assert [first_mask(tmp_path, row)[1] for row in (0, 1)] == [MASK.tolist(), (2 - MASK).tolist()]


@pytest.mark.parametrize("is_drawn_upright", [False, True])
def test_a_mask_turns_with_its_image(is_drawn_upright, tmp_path):
    upright = np.rot90(MASK, -1)
    save(tmp_path, {"masks/1.png": upright if is_drawn_upright else MASK, "images/1.jpg": MASK})
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    Image.fromarray(MASK).save(tmp_path / "images/1.jpg", exif=exif)
    assert first_mask(tmp_path)[1] == upright.tolist()


def test_coco_polygons_and_runs(tmp_path):
    runs = coco.encode(np.asfortranarray(np.uint8(MASK == 2)))
    outlines = {7: [[1, 2, 9, 2, 9, 6, 1, 6]], 9: runs | {"counts": runs["counts"].decode()}}
    content = {
        "images": [{"id": 1, "file_name": "1.jpg", "width": 16, "height": 12}],
        "categories": [{"id": 7, "name": "bar"}, {"id": 9, "name": "block"}],
        "annotations": [
            {"image_id": 1, "category_id": key, "segmentation": each, "bbox": [1, 2, 8, 4]}
            for key, each in outlines.items()
        ],
    }
    save(tmp_path, {"images/1.jpg": MASK, "annotations.json": json.dumps(content)})
    assert first_mask(tmp_path) == (["background", "bar", "block"], MASK.tolist())
    assert inspect(tmp_path)["pixel_shares"]["bar"] == pytest.approx(np.mean(MASK == 1))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, r"2\.jpg: has no mask"),
        ({"masks/2.png": MASK[:6]}, r"2\.png: the mask has 16x6 pixels, but 2\.jpg has 16x12"),
        ({"masks/2.png": np.uint8(np.arange(192).reshape(12, 16))}, r"2\.png: has 192 colours"),
        ({"masks/2.jpg": 255 * OBJECT}, r"2\.jpg: has \d+ colours, as JPEG"),
        ({"masks/2.png": MASK + 1, **LIST}, r"2\.png has the value 3"),
        ({"masks/2.png": COLOURS[MASK], **LIST}, "Add a labelmap.txt"),
    ],
)
def test_a_faulty_mask_is_named(files, message, tmp_path):
    save(tmp_path, {"images/1.jpg": MASK, "masks/1.png": MASK, "images/2.jpg": 9 * MASK, **files})
    with pytest.raises(ValueError, match=message):
        load(tmp_path)
