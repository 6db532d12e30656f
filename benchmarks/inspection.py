"""CPU time and memory of `kerasda inspect` as the data grows tenfold. Linux only."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from PIL import Image

from benchmarks.records import write_table

COMMAND = [sys.executable, "-c", "from kerasda_apps.cli import main; main()", "inspect"]
FILES, CLASSES = (1, 20_000, 200_000), 10
MINUTES, RATE, HEIGHT, WIDTH = (6, 60), 25, 360, 640


def write_images(folder: Path, numbers: range) -> None:
    for number in numbers:
        (path := folder / str(number % CLASSES) / f"{number}.jpg").parent.mkdir(exist_ok=True)
        pixels = np.random.default_rng(number).integers(0, 256, (32, 32, 3), np.uint8)
        Image.fromarray(pixels).save(path)


def write_minute(path: Path) -> None:
    """Writes a minute of a camera that pans across a scene."""
    patches = np.random.default_rng(0).integers(0, 256, (9, 16, 3), np.uint8)
    scene = np.asarray(Image.fromarray(patches).resize((WIDTH, HEIGHT)))
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", RATE, {"preset": "veryfast"})
        stream.codec_context.height, stream.codec_context.width = HEIGHT, WIDTH
        for index in range(60 * RATE):
            frame = av.VideoFrame.from_ndarray(np.roll(scene, index, axis=1), "rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def repeat(minute: Path, count: int, path: Path) -> None:
    """Joins copies of a minute of video without encoding it again."""
    with av.open(str(path), "w") as joined, av.open(str(minute)) as source:
        stream = joined.add_stream_from_template(source.streams.video[0])
        for start in range(0, 60 * count, 60):
            source.seek(0)
            for packet in source.demux(video=0):
                if packet.pts is not None and packet.dts is not None and packet.time_base:
                    shift = int(start / packet.time_base)
                    packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                    packet.stream = stream
                    joined.mux(packet)


def datasets(root: Path) -> Iterator[tuple[str, Path]]:
    (folder := root / "images").mkdir()
    for written, count in zip((0, *FILES), FILES, strict=False):
        write_images(folder, range(written, count))
        yield f"JPEG files of 32 pixels a side: {count:,}", folder
    write_minute(minute := root / "minute.mp4")
    for count in MINUTES:
        repeat(minute, count, video := root / f"{count}.mp4")
        yield f"minutes of {HEIGHT}p H.264 at {RATE} frames a second: {count}", video


def measure(location: Path) -> list[str]:
    """Returns the CPU seconds of all threads, and the peak of resident memory in megabytes."""
    process = subprocess.Popen([*COMMAND, location], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError("kerasda inspect failed")
    return [f"{usage.ru_utime + usage.ru_stime:.1f}", f"{usage.ru_maxrss // 1024:,}"]


def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        rows = [[name, *measure(location)] for name, location in datasets(Path(root))]
    header = ["data", "CPU seconds", "peak memory, MB"]
    write_table("inspection", header, rows)


if __name__ == "__main__":
    main()
