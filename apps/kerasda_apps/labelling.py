"""Writes the list and the page with which a person labels the images that were picked."""

import csv
import hashlib
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from kerasda.data import Domain
from kerasda.data.classes import UNKNOWN
from kerasda.data.images import data_uri
from kerasda.recipe.picking import Picks
from kerasda_apps.pages import render
from kerasda_export.folder import staged
from kerasda_runtime import as_text

LIST_FILE, PAGE_FILE, COPIES_FOLDER = "labels.csv", "label.html", "images"
SHOWN_SIDE, LONGEST_COPIED_SIDE = 900, 4096


def write_picks(picks: Picks, out: Path) -> None:
    """Fills a new or empty folder with `labels.csv` and `label.html`."""
    images, names = picks.images, picks.class_names
    orders = np.argsort(-picks.probabilities, axis=1, kind="stable")
    with staged(out) as staging:
        paths = [str(_lasting_path(images, row, staging).absolute()) for row in range(len(images))]
        with (staging / LIST_FILE).open("w", encoding="utf-8-sig", newline="") as file:
            rows = ([path, "", as_text(names[x[0]])] for path, x in zip(paths, orders, strict=True))
            csv.writer(file).writerows([["path", "label", "suggestion"], *rows])
        items = [
            {
                "path": paths[row],
                "picture": data_uri(images.picture(row, SHOWN_SIDE), SHOWN_SIDE),
                "order": orders[row].tolist(),
            }
            for row in range(len(images))
        ]
        key = hashlib.sha256(repr((out.resolve(), images.keys, names)).encode()).hexdigest()
        task = {"key": key, "classes": names, "unknown": UNKNOWN, "items": items}
        render("label.html.jinja", staging / PAGE_FILE, task=task)


def _lasting_path(images: Domain, row: int, staging: Path) -> Path:
    """Returns an image's own file or, if it is part of a video, archive, photo or array, a copy."""
    file = images.image_files[row] if images.image_files else None
    if file and file.name == str(file.path):
        return file.path
    is_whole = file and file.preprocessing == images.preprocessing
    name = Path(COPIES_FOLDER, f"{row + 1:04}{file.path.suffix if file and is_whole else '.png'}")
    (staging / COPIES_FOLDER).mkdir(exist_ok=True)
    if file and is_whole:
        shutil.copyfile(file.path, staging / name)
    else:
        Image.fromarray(images.picture(row, LONGEST_COPIED_SIDE)).save(staging / name)
    return staging.parent / name
