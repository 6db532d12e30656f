"""Temporary storage on disk, so that data larger than memory still fits."""

import atexit
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np


def stack(chunks: Iterable[np.ndarray]) -> np.ndarray:
    """Concatenates arrays into one that the operating system pages in and out."""
    with tempfile.TemporaryFile() as file:
        rows, last = 0, None
        for chunk in chunks:
            if last is not None and chunk.shape[1:] != last.shape[1:]:
                raise ValueError(f"Inputs differ in shape: {last.shape[1:]} and {chunk.shape[1:]}")
            file.write(np.ascontiguousarray(chunk).data)
            rows, last = rows + len(chunk), chunk
        if last is None:
            return np.empty(0)
        file.flush()
        return np.asarray(np.memmap(file, last.dtype, "r", shape=(rows, *last.shape[1:])))


def slices(array: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (array[start : start + size] for start in range(0, len(array), size))


def select(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`array[rows]`, without holding it in memory."""
    if np.array_equal(rows, np.arange(len(array))):
        return array
    return stack(array[some] for some in slices(rows, 256))


def scratch_folder() -> Path:
    """A folder that is deleted when the process ends."""
    folder = tempfile.mkdtemp(prefix="kerasda-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
