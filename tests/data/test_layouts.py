"""Random datasets, written in every layout, read back as the same labelled pixels."""

import csv
import io
import json
import random
from shutil import make_archive

import numpy as np
import pytest

from kerasda.data import inspect, load
from tests.data.files import noise, write

NAMES = ["cat", "hot dog", "猫", "maçã", "target", "no", "train", "R&D", "A-12", "text"]
HEIGHT, WIDTH, SIDE = 20, 30, 6


def table(rows, choose):
    csv.writer(text := io.StringIO(), delimiter=choose(",;\t")).writerows(rows)
    return text.getvalue().encode(choose(["utf-8", "utf-8-sig", "utf-16"]))


def class_folders(labels, names, choose):
    splits = choose([[""], ["x/"], ["train/", "val/"], ["a_train/a_train/", "Test Set/"]])
    # The first split has every class.
    return {
        stem: f"{splits[0] if at < len(names) else choose(splits)}{label}/"
        for at, (stem, label) in enumerate(labels.items())
    }, {}


def kaggle(labels, names, choose):
    rows = [("id", "breed"), *labels.items()]
    return dict.fromkeys(labels, "train/"), {"train.csv": table(rows, choose)}


def darknet(labels, names, choose):
    text = "".join(f"img/{stem}.png {names.index(name)}\n" for stem, name in labels.items())
    return dict.fromkeys(labels, "img/"), {"train.txt": text, "synsets.txt": "\n".join(names)}


def roboflow(labels, names, choose):
    rows = [[f"{stem}.png", *(int(name == x) for x in names)] for stem, name in labels.items()]
    files = {"train/_classes.csv": table([["filename", *names], *rows], choose)}
    return dict.fromkeys(labels, "train/"), files


def hugging_face(labels, names, choose):
    folders = {stem: choose(["00/", "01/"]) for stem in labels}
    rows = [{"file_name": f"{folders[stem]}{stem}.png", "label": x} for stem, x in labels.items()]
    return folders, {"metadata.jsonl": "\n".join(map(json.dumps, rows))}


def label_studio(labels, names, choose):
    rows = [
        (at, name, f"/data/upload/3/0a1b2c3d-{stem}.png")
        for at, (stem, name) in enumerate(labels.items())
    ]
    return dict.fromkeys(labels, ""), {
        "export.csv": table([("id", "choice", "image"), *rows], choose)
    }


def pandas(labels, names, choose):
    rows = [(at, f"all\\{stem}.png", name) for at, (stem, name) in enumerate(labels.items())]
    return dict.fromkeys(labels, "all/"), {"data.csv": table([("", "file", "kind"), *rows], choose)}


def contents(domain):
    names = [domain.class_names[label] for label in domain.labels]
    return sorted(zip(names, map(bytes, domain.pixels((SIDE, SIDE))), strict=True))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    "layout", [class_folders, kaggle, darknet, roboflow, hugging_face, label_studio, pandas]
)
def test_whole_images(layout, seed, tmp_path):
    chance = random.Random(seed)
    names = chance.sample(NAMES, chance.randint(2, 5))
    form = chance.choice(["{}", "IMG_{:04}", "día {}", "a.{}"])
    every = names + chance.choices(names, k=chance.randint(0, 8))
    labels = {form.format(at): name for at, name in enumerate(every)}
    pixels = {stem: noise(at, SIDE, SIDE) for at, stem in enumerate(labels)}
    folders, files = layout(labels, names, chance.choice)
    root = write(tmp_path / "data", files | {f"{folders[x]}{x}.png": pixels[x] for x in labels})
    locations = [
        root,
        make_archive(tmp_path / "data", "zip", root),
        *(root / x for x in list(files)[:1]),
    ]
    for location in locations:
        assert contents(load(location)) == sorted((labels[x], bytes(pixels[x])) for x in labels)
    assert inspect(root)["left_out"] == []


def coco(boxes, names):
    content = {
        "images": [
            {"id": x, "file_name": f"{x}.png", "width": WIDTH, "height": HEIGHT} for x in boxes
        ],
        "categories": [{"id": 3 * at + 1, "name": name} for at, name in enumerate(names)],
        "annotations": [
            {"image_id": stem, "category_id": 3 * names.index(name) + 1, "bbox": [x, y, SIDE, SIDE]}
            for stem in boxes
            for name, x, y in boxes[stem]
        ],
    }
    return "train2017", {"annotations/instances_train2017.json": json.dumps(content)}


def voc(boxes, names):
    def element(name, x, y):
        edges = f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + SIDE}</xmax><ymax>{y + SIDE}</ymax>"
        return f"<object><name>{name.replace('&', '&amp;')}</name><bndbox>{edges}</bndbox></object>"

    return "JPEGImages", {
        f"Annotations/{stem}.xml": '<?xml version="1.0" encoding="utf-8"?>\n'
        f"<annotation>{''.join(element(*box) for box in boxes[stem])}</annotation>"
        for stem in boxes
    }


def yolo(boxes, names):
    def line(name, x, y):
        shares = np.divide([x + SIDE / 2, y + SIDE / 2, SIDE, SIDE], [WIDTH, HEIGHT] * 2)
        return f"{names.index(name)} {' '.join(f'{share:.6f}' for share in shares)}\n"

    files = {f"labels/val/{stem}.txt": "".join(line(*box) for box in boxes[stem]) for stem in boxes}
    return "images/val", files | {"data.yaml": f"names: [{', '.join(names)}]"}


def box_list(boxes, names):
    rows = [
        (f"{stem}.png", WIDTH, name, x, y, x + SIDE, y + SIDE)
        for stem in boxes
        for name, x, y in boxes[stem]
    ]
    headings = ("filename", "width", "class", "xmin", "ymin", "xmax", "ymax")
    return "a", {"a/_annotations.csv": table([headings, *rows], min)}


def label_studio_boxes(boxes, names):
    def result(name, x, y):
        percents = np.divide([x, y, SIDE, SIDE], [WIDTH, HEIGHT] * 2) * 100
        value = dict(zip(("x", "y", "width", "height"), percents, strict=True))
        return {"from_name": "label", "value": value | {"rectanglelabels": [name]}}

    tasks = [
        {"data": {"image": f"{stem}.png"}, "annotations": [{"result": [result(*x) for x in found]}]}
        for stem, found in boxes.items()
    ]
    return "upload", {"project.json": json.dumps(tasks)}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("layout", [coco, voc, yolo, box_list, label_studio_boxes])
def test_boxes(layout, seed, tmp_path):
    chance = random.Random(seed)
    names = chance.sample(NAMES, 3)
    boxes = {
        str(stem): [
            (chance.choice(names), x, chance.randint(0, HEIGHT - SIDE))
            for x in chance.sample(range(WIDTH - SIDE), chance.randint(1, 3))
        ]
        for stem in range(4)
    }
    pixels = {stem: noise(int(stem), HEIGHT, WIDTH) for stem in boxes}
    folder, files = layout(boxes, names)
    write(tmp_path, files | {f"{folder}/{stem}.png": pixels[stem] for stem in boxes})
    with pytest.raises(ValueError, match=r"holds boxes .* --crops"):
        load(tmp_path)
    domain = load(tmp_path, crops=True)
    assert contents(domain) == sorted(
        (name, bytes(pixels[stem][y : y + SIDE, x : x + SIDE].copy()))
        for stem in boxes
        for name, x, y in boxes[stem]
    )
    assert (len(set(domain.digests)), len(set(domain.groups))) == (len(domain), 4)
    assert inspect(tmp_path, labelled=False)["images"] == 4


def test_boxes_outrank_folders_unless_they_name_the_same_classes(tmp_path):
    write(tmp_path, ["left/1.png", "right/2.png"])
    text = "file,class,x1,y1,x2,y2\nleft/1.png,{},0,0,5,5\nright/2.png,{},0,0,5,5"
    with pytest.raises(ValueError, match="holds boxes"):
        load(write(tmp_path, {"export.csv": text.format("cat", "dog")}))
    report = inspect(write(tmp_path, {"export.csv": text.format("left", "right")}))
    assert (report["classes"], report["sizes"]) == ({"left": 1, "right": 1}, {"12x12": 2})


def test_boxes_that_cannot_be_cut_are_reported(tmp_path):
    boxes = {
        "over": [("a", 27, -2)],
        "outside": [("a", 40, 0)],
        "resized": [("a", 0, 0)],
        "bare": [],
    }
    folder, files = coco(boxes, ["a"])
    write(tmp_path, files | {f"{folder}/{stem}.png": noise(0, HEIGHT, WIDTH) for stem in boxes})
    write(tmp_path, [f"{folder}/resized.png"])
    report = inspect(tmp_path / next(iter(files)), crops=True)
    assert report["sizes"] == {"3x4": 1}
    assert [each["reason"][:20] for each in report["left_out"]] == [
        "its box is empty or ",
        "its box was drawn on",
        "has no box",
    ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"1.txt": "0 0.5 0.5 0.2 0.2\n0 0.5"}, r"1\.txt, line 2: cannot be read as YOLO"),
        ({"1.txt": "0 5 5 2 2"}, "not pixels"),
        ({"1.txt": "2 .5 .5 .2 .2", "classes.txt": "a\nb"}, "does not name the class 2"),
        ({"1.xml": "<annotation><object>"}, r"1\.xml: cannot be read as Pascal VOC"),
        ({"coco.json": '{"images": [{}], "annotations": [], "categories": []}'}, "'file_name'"),
    ],
)
def test_a_damaged_annotation_is_named(files, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        load(write(tmp_path, files | {"1.png": noise(0)}), crops=True)
