"""Replaces the videos in a table by a sample of their frames."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from kerasda.data.storage import scratch_folder, temporary_space
from kerasda.data.table import LeftOut, Row, Table
from kerasda.progress import track
from kerasda_runtime import Preprocessing, decode_video, decoding, is_video, to_pixels

MAX_FRAMES = 2000
# A frame is new if any cell of this grid has changed by this many of 255 levels. Averaging over a
# cell removes sensor noise, and taking the largest change keeps a small object that moves.
GRID, LEAST_CHANGE = (32, 32), 8


def sample_videos(table: Table, max_frames: int | None) -> tuple[Table, list[LeftOut]]:
    """Samples all videos at one rate, and returns the table and the videos that cannot be read."""
    durations: dict[Path, float] = {}
    faults = []
    for path in dict.fromkeys(row.path for row in table.rows if is_video(row.path)):
        try:
            durations[path] = _duration(path)
        except ValueError as error:
            faults.append(LeftOut.from_error(path, error))
    if not durations and not faults:
        return table, []
    total = sum(durations.values()) or 1
    frames: dict[Path, list[Row]] = {}
    for path, duration in durations.items():
        count = max(1, int((max_frames or MAX_FRAMES) * duration / total))
        try:
            frames[path] = list(_sample(path, count, duration / count, table.preprocessing))
        except ValueError as error:
            faults.append(LeftOut.from_error(path, error))
    rows = []
    for row in table.rows:
        is_still = not is_video(row.path)
        rows += (
            [row] if is_still else [x._replace(label=row.label) for x in frames.get(row.path, [])]
        )
    kept = sum(map(len, frames.values()))
    layout = f"{table.layout}, with {kept} distinct frames from {total:.0f} s of video"
    return replace(table, layout=layout, rows=rows), faults


def _duration(path: Path) -> float:
    with decoding(path):
        import av  # It is an extra.

        with av.open(str(path.absolute())) as container:
            if not container.streams.video:
                raise ValueError("no video in this file")
            if container.duration:
                return container.duration / av.time_base
            stream = container.streams.video[0]  # A bare stream does not state its length.
            return sum(1 for _ in container.demux(stream)) / float(stream.guessed_rate or 25)


def _sample(path: Path, count: int, every: float, preprocessing: Preprocessing) -> Iterator[Row]:
    """Saves each sampled frame that differs from the last one saved."""
    folder, last = scratch_folder(), None
    frames = ([frame] for frame in islice(decode_video(path, every), count))
    for index, ((seconds, image),) in enumerate(track(frames, count, f"Reading {path.name}")):
        with decoding(path):
            cells = to_pixels(image, GRID, preprocessing=preprocessing).astype(int)
        if last is not None and np.abs(cells - last).max() < LEAST_CHANGE:
            continue
        last = cells
        with temporary_space():
            if isinstance(image, np.ndarray):
                Image.fromarray(image).save(file := folder / f"{index}.tif")
            else:
                image.save(file := folder / f"{index}.jpg", quality=95, subsampling=0)
        yield Row(file, video=path, time=seconds)
    if last is None:
        raise ValueError(f"{path}: no frames in this video")
