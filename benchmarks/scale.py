"""Time and memory of `kerasda adapt` as the target grows tenfold. Linux only."""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.records import write_table
from kerasda_apps import digits

SIZES = (20_000, 200_000)
COMMAND = [sys.executable, "-c", "from kerasda_apps.cli import main; main()", "adapt"]


def write_target(folder: Path, numbers: range) -> None:
    """Handwritten digits, each copy with noise of its own."""
    images = digits.handwritten().pixels((16, 16))[..., 0]
    random = np.random.default_rng(len(numbers))
    for number in numbers:
        noisy = images[number % len(images)] // 2 + random.integers(0, 64, (16, 16), np.uint8)
        Image.fromarray(noisy).save(folder / f"{number}.bmp")


def measure(arguments: list[str]) -> tuple[float, int]:
    """Seconds, and the most megabytes that the system could not simply read from disk again."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"RssAnon:\s*(\d+)", status))])
            time.sleep(0.05)
    if process.returncode:
        raise RuntimeError("kerasda adapt failed")
    return time.perf_counter() - start, peak // 1024


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as root:
        printed, target = digits.printed(), Path(root, "target")
        source = Path(root, "source.npz")
        np.savez(source, x=np.asarray(printed.inputs), y=printed.required_labels())
        target.mkdir()
        for written, size in zip((0, *SIZES), SIZES, strict=False):
            write_target(target, range(written, size))
            places = {"source": source, "target": target, "out": Path(root, str(size))}
            arguments = [f"--{name}={place}" for name, place in places.items()]
            seconds, megabytes = measure([*arguments, "--image-size=16", "--steps=2"])
            rows.append([f"{size:,}", f"{seconds:.0f}", f"{megabytes:,}"])
    write_table("scale", ["target images", "seconds", "peak memory, MB"], rows)


if __name__ == "__main__":
    main()
