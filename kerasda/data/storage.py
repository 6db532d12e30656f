"""Temporary storage on disk, so that data larger than memory still fits."""

import atexit
import errno
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np


@contextmanager
def naming_when_full(folder: Path | str, variable: str) -> Iterator[None]:
    """Tells which environment variable moves a folder, if writing there runs out of space."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(
            f"{folder} is full ({error.strerror}): set {variable} to a folder with more space"
        ) from error


def temporary_space() -> AbstractContextManager[None]:
    """Surrounds code that writes to the temporary folder."""
    return naming_when_full(tempfile.gettempdir(), "TMPDIR")


def stack(chunks: Iterable[np.ndarray]) -> np.ndarray:
    """Concatenates arrays into one that the operating system pages in and out."""
    with temporary_space(), tempfile.TemporaryFile() as file:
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
    """Returns `array[rows]`, without holding it in memory."""
    if np.array_equal(rows, np.arange(len(array))):
        return array
    return stack(array[some] for some in slices(rows, 256))


def scratch_folder() -> Path:
    """Returns a new folder that is deleted when the process ends."""
    with temporary_space():
        folder = tempfile.mkdtemp(prefix="kerasda-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
