"""Fills an output folder without overwriting anything or leaving half a result."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from kerasda_runtime import is_clutter

LOCK_FILE = ".kerasda.lock"
STAGING_FOLDER = ".kerasda-staging"
READY_FOLDER = ".kerasda-ready"
LAST_FILE = "report.json"  # A folder that has this file is whole.


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Holds a folder that is new or empty against other runs. Claims may nest."""
    if folder.exists() and not folder.is_dir():
        raise FileExistsError(f"{folder} is a file; the output must be a new or empty folder")
    is_new = not folder.exists()
    if not is_new and (held := [each for each in folder.iterdir() if not is_clutter(each.name)]):
        raise FileExistsError(
            f"{folder} already holds {min(held).name}; the output must be a new or empty folder"
        )
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder.resolve() / LOCK_FILE, timeout=0, is_singleton=True)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise FileExistsError(f"Another run is writing to {folder}") from None
    try:
        yield
    finally:
        lock.release()
        if not lock.is_locked:
            with suppress(OSError):
                (folder / LOCK_FILE).unlink(missing_ok=True)
                if is_new:
                    folder.rmdir()  # Succeeds only if nothing was written.


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yields a place for files, which move into `folder` only if all of them get written."""
    with claim(folder):
        staging = folder / STAGING_FOLDER
        shutil.rmtree(staging, ignore_errors=True)  # Left by a run that was killed.
        staging.mkdir()
        try:
            yield staging
            staging.rename(folder / READY_FOLDER)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        complete(folder)


def complete(folder: Path) -> bool:
    """Moves staged files into place, also for a run that was killed while doing so.

    Returns whether the folder holds a whole bundle.
    """
    if (ready := folder / READY_FOLDER).is_dir():
        for file in sorted(ready.iterdir(), key=lambda file: file.name == LAST_FILE):
            file.rename(folder / file.name)
        ready.rmdir()
    return (folder / LAST_FILE).is_file()
