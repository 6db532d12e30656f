"""Loaders for the public benchmarks, in the layouts in which they are distributed."""

import gzip
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from kerasda.data.arrays import read_npz
from kerasda.data.domain import Domain
from kerasda.data.readers.folders import read_class_folders
from kerasda_runtime import is_image_or_video, list_files

# Office-Caltech's classes, each with its name in Office-31.
OFFICE_CALTECH = {"backpack": "back_pack", "laptop": "laptop_computer"} | {
    name: name
    for name in "bike calculator headphones keyboard monitor mouse mug projector".split()  # noqa: SIM905
}


def load_benchmark(name: str, part: str, root: str | Path | None = None) -> Domain:
    """Reads one domain or split of a public benchmark.

    | `name` | `part` | below `root` |
    |---|---|---|
    | `office31` | `amazon`, `dslr`, `webcam` | `office31/PART/images/CLASS/` |
    | `office_caltech` | those, `caltech` | `office_caltech/PART/CLASS/`, or `caltech10/` and `office31/` |
    | `office_home` | `Art`, `Clipart`, `Product`, `Real World` | `office_home/PART/CLASS/` |
    | `pacs`, `aerial`, `white_cells` | the name of a domain's folder | `NAME/PART/CLASS/` |
    | `imageclef` | `b`, `c`, `i`, `p` | `imageclef/PART/` and `imageclef/list/PARTList.txt` |
    | `mnist` | `train`, `test` | `mnist/` with the four gzipped IDX files |
    | `usps` | `train`, `test` | `usps/usps.h5` |
    | `mnist_m` | `train`, `test` | `mnist_m/mnist_m.npz`, or `mnist_m/mnist_m_PART/` and its list |

    `root` defaults to the environment variable `KERASDA_DATA`.
    """  # noqa: E501
    if name not in READERS:
        raise ValueError(f"Unknown benchmark {name!r}. Choose from: {', '.join(READERS)}")
    root = root or os.environ.get("KERASDA_DATA")
    if not root:
        raise ValueError("Pass `root`, or set KERASDA_DATA to the folder that holds the benchmarks")
    return replace(READERS[name](Path(root, name), part), name=f"{name}/{part}")


def _class_folders(folder: Path, part: str) -> Domain:
    """Keeps every image, even one under two classes, as published results do."""
    paths = list(filter(is_image_or_video, list_files(folder / part)))
    rows = read_class_folders(folder / part, paths).rows
    return Domain.from_names(paths, [str(row.label) for row in rows], part)


def _office_caltech(folder: Path, part: str) -> Domain:
    if folder.is_dir():
        return _class_folders(folder, part)
    if part == "caltech":
        return _class_folders(folder.parent, "caltech10")
    office = _class_folders(folder.parent / "office31", part)
    renamed = {old: new for new, old in OFFICE_CALTECH.items()}
    paths = [path for path in office.inputs if path.parent.name in renamed]
    return Domain.from_names(paths, [renamed[path.parent.name] for path in paths], part)


def _listed(images: Path, list_file: Path) -> Domain:
    """These lists hold paths on their authors' machines, so only the file names count."""
    rows = [line.rsplit(maxsplit=1) for line in list_file.read_text().splitlines() if line.strip()]
    paths = [images / PurePosixPath(path).name for path, _ in rows]
    return Domain.from_names(paths, [label for _, label in rows], images.name)


def _imageclef(folder: Path, part: str) -> Domain:
    return _listed(folder / part, folder / "list" / f"{part}List.txt")


def _mnist(folder: Path, part: str) -> Domain:
    def read(kind: str, header_bytes: int) -> np.ndarray:
        file = folder / f"{'t10k' if part == 'test' else part}-{kind}-ubyte.gz"
        return np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=header_bytes)

    return Domain(read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8).astype(int))


def _usps(folder: Path, part: str) -> Domain:
    import h5py  # It would slow the start of every command.

    with h5py.File(folder / "usps.h5") as file:
        images, labels = file[part]["data"][:], file[part]["target"][:]
    return Domain((images.reshape(-1, 16, 16) * 255).round().astype(np.uint8), labels)


def _mnist_m(folder: Path, part: str) -> Domain:
    if (folder / "mnist_m.npz").is_file():
        return read_npz(folder / "mnist_m.npz", part)
    return _listed(folder / f"mnist_m_{part}", folder / f"mnist_m_{part}_labels.txt")


READERS: dict[str, Callable[[Path, str], Domain]] = {
    "office31": _class_folders,
    "office_caltech": _office_caltech,
    "office_home": _class_folders,
    "pacs": _class_folders,
    "aerial": _class_folders,
    "white_cells": _class_folders,
    "imageclef": _imageclef,
    "mnist": _mnist,
    "usps": _usps,
    "mnist_m": _mnist_m,
}
