import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from kerasda.data import archives
from kerasda.data.arrays import read_npz
from kerasda.data.classes import spelling_key
from kerasda.data.domain import Domain
from kerasda.data.folders import read_folder
from kerasda.data.label_lists import read_label_list
from kerasda.data.tfds import read_tfds
from kerasda_runtime import IMAGE_SUFFIXES

Location = str | os.PathLike[str]


def load(location: Location | Sequence[Location], skip_unreadable: bool = False) -> Domain:
    """Reads a domain. Its images are decoded later, once their size is known.

    Args:
        location: A folder of class folders or of images, a zip or tar archive of one, a text or
            CSV list of `path label`, `FILE.npz[:SPLIT]` or `tfds:NAME[:SPLIT]`. Several are joined.
        skip_unreadable: Whether to leave out, with a warning, images that cannot be read.

    Example:

        source = kerasda.data.load("office31/amazon")
    """
    if isinstance(location, str | os.PathLike):
        domain = _read(os.fspath(location))
    else:
        domain = join([_read(os.fspath(each)) for each in location])
    if skip_unreadable:
        domain, faults = domain.readable()
        for fault in faults:
            warnings.warn(f"Skipped {fault}", stacklevel=2)
    return domain


def join(domains: Sequence[Domain]) -> Domain:
    """Several domains as one, with the classes of all."""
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
    for domain in domains:
        if domain.labels is None:
            return Domain(inputs, name=name, why_unlabelled=f"{domain.name} has none")
    domains = [domain.with_classes() for domain in domains]
    names: list[str] = []
    for domain in domains:
        seen = set(map(spelling_key, names))
        names += [each for each in domain.class_names or [] if spelling_key(each) not in seen]
    labels = [domain.with_classes(names).required_labels() for domain in domains]
    return Domain(inputs, np.concatenate(labels), names, name)


def _read(location: str) -> Domain:
    if location.startswith("tfds:"):
        return read_tfds(location)
    stem, is_split, split = location.rpartition(".npz:")
    path = Path(f"{stem}.npz" if is_split else location).expanduser()
    if not location or not path.exists():
        raise FileNotFoundError(f"{location}: no such file or folder")
    if path.is_dir():
        return read_folder(path, location)
    if path.suffix.lower() == ".npz":
        return replace(read_npz(path, split if is_split else None), name=location)
    if path.name.lower().endswith(archives.SUFFIXES):
        return read_folder(archives.unpack(path), location)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return Domain([path], name=location, why_unlabelled="it is a single image")
    return read_label_list(path)
