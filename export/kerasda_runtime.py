"""Classify images with a model that kerasda exported.

    python predict.py MODEL IMAGE_OR_FOLDER...    prints path,label,confidence as CSV
    python predict.py MODEL --check               tests the model on this device

Needs NumPy, Pillow and the model's runtime: `onnxruntime` for `.onnx` files, `ai-edge-litert`
for `.tflite` files. Other scripts can `from predict import Classifier`.
"""

from __future__ import annotations

import argparse
import csv
import json
import math
import os
import re
import sys
import threading
import time
import zipfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image, ImageOps, ImageTransform

HEIF_HEADERS = (b"ftyphei", b"ftyphev", b"ftypmif")  # Phones also name such files `.jpg`.
IMAGE_SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpe", ".jpeg", ".jpg"),
    *(".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
}
SAMPLE_FILE = "sample.npz"
CSV_HEADER = "path,label,confidence"
BATCH_SIZE = 16
CGROUP_FOLDER = Path("/sys/fs/cgroup")
CPU_QUOTA_FILES = [["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]]  # v2 and v1.

Size = tuple[int, int]  # Height, width.
Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> int:
    """Counts the cores that this process may use, within its affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    for names in CPU_QUOTA_FILES:
        # The files are absent outside Linux, and say "max" or -1 where there is no quota.
        with suppress(OSError, ValueError):
            text = " ".join((CGROUP_FOLDER / name).read_text() for name in names)
            quota, period = map(int, text.split())
            if quota > 0:
                limits.append(math.ceil(quota / period))
    return min(limits)


def is_clutter(name: str) -> bool:
    """Whether an operating system or a notebook left this file or folder, not the user."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def list_images(path: Path, parents: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yields the images below a folder in name order, following links but not loops."""
    if path.resolve() in parents:
        return
    with os.scandir(path) as entries:
        children = sorted((entry.name, entry.is_dir()) for entry in entries)
    for name, is_folder in children:
        if is_clutter(name):
            continue
        if is_folder:
            yield from list_images(path / name, parents | {path.resolve()})
        elif os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES:
            yield path / name


def to_pixels(image: Image.Image, size: Size, antialias: bool = True) -> np.ndarray:
    """Stretches a whole image to `size` and returns it as uint8 RGB. Phones do not antialias."""
    if image.mode == "F":
        raise ValueError("floating-point pixels have no known range: save them in 8 or 16 bits")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey rather than scale it.
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    image = image if image.mode == "RGB" else image.convert("RGB")
    if antialias:
        return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))
    whole = ImageTransform.ExtentTransform((0, 0, *image.size))
    return np.asarray(image.transform(size[::-1], whole, resample=Image.Resampling.BILINEAR))


def read_image(path: Path, size: Size, antialias: bool = True) -> np.ndarray:
    """Reads an image file upright, as uint8 RGB of `size`. Raises `ValueError` if it cannot."""
    try:
        with open(path, "rb") as file:
            if file.read(11)[4:] in HEIF_HEADERS:
                import pillow_heif

                pillow_heif.register_heif_opener()
        with Image.open(path) as image:
            if antialias:  # A JPEG decodes several times faster at a half to an eighth of its size.
                image.draft(None, (max(size), max(size)))
            ImageOps.exif_transpose(image, in_place=True)
            return to_pixels(image, size, antialias)
    except ImportError:
        raise ValueError(f"{path}: HEIC needs pillow-heif (kerasda's `heic` extra)") from None
    except Image.UnidentifiedImageError:
        raise ValueError(f"{path}: not an image") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
) -> Iterator[Result]:
    """`map` on all cores, in order, a bounded number of items ahead of the consumer."""
    workers = workers or usable_cores()
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def read_batches(
    paths: Iterable[Path],
    size: Size,
    on_error: Callable[[ValueError], None],
    then: Callable[[np.ndarray], np.ndarray] = np.asarray,
    workers: int | None = None,
) -> Iterator[tuple[list[Path], np.ndarray]]:
    """Yields the readable paths with what `then` makes of their pixels, all done in parallel."""

    def read(batch: list[Path]) -> tuple[list[Path], np.ndarray]:
        readable, pixels = [], []
        for path in batch:
            try:
                pixels.append(read_image(path, size))
                readable.append(path)
            except ValueError as error:
                on_error(error)
        return readable, then(np.stack(pixels)) if pixels else np.empty(0)

    remaining = iter(paths)
    batches = iter(lambda: list(islice(remaining, BATCH_SIZE)), [])
    return (result for result in map_ahead(read, batches, workers) if result[0])


class Classifier:
    """An exported model, ready to classify. Several threads may call it at once.

    Args:
        path: A `.onnx` or `.tflite` file. It holds its own class names and input size.
        threads: How many threads may work on one image. Defaults to all cores.
        provider: An ONNX Runtime execution provider.

    Example:

        label, confidence = Classifier("model.int8.onnx").classify(rgb_frame)
    """

    class_names: list[str]
    size: Size

    def __init__(
        self, path: str | Path, threads: int | None = None, provider: str = "CPUExecutionProvider"
    ) -> None:
        path = Path(path)
        if not path.is_file():
            raise FileNotFoundError(f"{path}: no such file")
        if path.suffix not in (".onnx", ".tflite"):
            raise ValueError(f"{path}: expected a .onnx or .tflite file")
        threads = threads or usable_cores()
        try:
            self._run = (
                self._open_onnx(path, threads, provider)
                if path.suffix == ".onnx"
                else self._open_tflite(path, threads)
            )
        except ImportError as error:
            raise ValueError(f"{path} needs the package {error.name}") from error
        except Exception as error:  # ONNX Runtime's errors share no narrower base class.
            raise ValueError(f"{path}: cannot be opened as a kerasda model ({error})") from error

    def _open_onnx(self, path: Path, threads: int, provider: str) -> Callable[..., np.ndarray]:
        import onnxruntime

        if provider not in (available := onnxruntime.get_available_providers()):
            raise ValueError(f"provider {provider} is not one of {', '.join(available)}")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options, providers=[provider])
        (pixels_input,) = session.get_inputs()
        self.size = tuple(pixels_input.shape[1:3])
        self.class_names = json.loads(session.get_modelmeta().custom_metadata_map["class_names"])
        return lambda pixels: session.run(None, {pixels_input.name: pixels})[0]

    def _open_tflite(self, path: Path, threads: int) -> Callable[..., np.ndarray]:
        from ai_edge_litert.interpreter import Interpreter

        local = threading.local()  # An interpreter serves one thread at a time.

        def interpreter() -> Interpreter:
            if not vars(local):
                local.interpreter = Interpreter(model_path=str(path), num_threads=threads)
                local.interpreter.allocate_tensors()
            return local.interpreter

        (pixels_input,) = interpreter().get_input_details()
        (output,) = interpreter().get_output_details()
        self.size = int(pixels_input["shape"][1]), int(pixels_input["shape"][2])
        with zipfile.ZipFile(path) as attached:
            self.class_names = attached.read("labels.txt").decode().removesuffix("\n").split("\n")

        def run(pixels: np.ndarray) -> np.ndarray:
            interpreter().set_tensor(pixels_input["index"], pixels)
            interpreter().invoke()
            return interpreter().get_tensor(output["index"])

        return run

    def predict(self, pixels: np.ndarray) -> np.ndarray:
        """Class probabilities for uint8 RGB images `[N, H, W, 3]` of the model's size."""
        # One image at a time keeps its activations in the processor's cache.
        return np.concatenate([self._run(image[None]) for image in pixels])

    def classify(self, frame: np.ndarray) -> tuple[str, float]:
        """The label and confidence for one uint8 grey or RGB (not BGR) frame of any size."""
        if frame.dtype != np.uint8:
            raise ValueError(f"`frame` must be uint8 pixels in 0..255. Received: {frame.dtype}")
        (probabilities,) = self.predict(to_pixels(Image.fromarray(frame), self.size)[None])
        return self.class_names[probabilities.argmax()], float(probabilities.max())

    def latency_ms(self, seconds: float = 0.3) -> float:
        """The median time that one image takes."""
        pixels = np.random.default_rng(0).integers(0, 256, (1, *self.size, 3), np.uint8)
        times: list[float] = []
        while len(times) < 5 or (len(times) < 500 and sum(times) < seconds):
            start = time.perf_counter()
            self._run(pixels)
            times.append(time.perf_counter() - start)
        return float(np.median(times)) * 1000


def as_text(cell: str) -> str:
    """Keeps a spreadsheet from running a name as a formula."""
    is_formula = re.match(r"\s*[=+@-]", cell) and not re.fullmatch(r"[+-]?[\d.]*", cell)
    return f"'{cell}" if is_formula else cell


def find_images(locations: Iterable[Path]) -> list[Path]:
    """The images that files and folders stand for."""
    paths = []
    for location in locations:
        found = list(list_images(location)) if location.is_dir() else [location]
        if not found:
            raise ValueError(f"{location}: no images in this folder")
        paths += found
    return paths


def print_rows(names: Iterable[Any], probabilities: np.ndarray, class_names: Sequence[str]) -> None:
    csv.writer(sys.stdout, lineterminator="\n").writerows(
        (as_text(str(name)), as_text(class_names[row.argmax()]), f"{row.max():.4f}")
        for name, row in zip(names, probabilities, strict=True)
    )


def print_predictions(classifier: Classifier, paths: Iterable[Path], threads: int | None) -> int:
    """Prints a CSV row for each image, and returns how many could not be read.

    Whole images on each thread are faster than all threads on each image, so the classifier should
    have one thread.
    """
    errors: list[ValueError] = []
    for batch in read_batches(paths, classifier.size, errors.append, classifier.predict, threads):
        print_rows(*batch, classifier.class_names)
    for error in errors:
        print(f"error: {error}", file=sys.stderr)
    return len(errors)


def check(classifier: Classifier, model: Path) -> bool:
    """Compares this device's outputs on the bundle's sample with those at export."""
    with np.load(model.parent / SAMPLE_FILE) as sample:
        actual, expected = classifier.predict(sample["pixels"]), sample[model.name]
    difference = np.abs(actual - expected).max()
    print(f"same label as at export: {np.mean(actual.argmax(1) == expected.argmax(1)):.0%}")
    print(f"largest difference in probability: {difference:.4f}")
    print(f"latency: {classifier.latency_ms():.2f} ms")
    return bool(difference < 0.1)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("images", type=Path, nargs="*")
    parser.add_argument("--threads", type=int, help="default: all cores, or 1 for --check")
    parser.add_argument("--provider", default="CPUExecutionProvider", help="for ONNX Runtime")
    parser.add_argument("--check", action="store_true", help="print agreement and latency")
    arguments = parser.parse_intermixed_args()
    if not arguments.images and not arguments.check:
        parser.error("name at least one image or folder")
    try:
        threads = (arguments.check and arguments.threads) or 1
        classifier = Classifier(arguments.model, threads, arguments.provider)
        if arguments.check:
            return 0 if check(classifier, arguments.model) else 1
        paths = find_images(arguments.images)
        print(CSV_HEADER)
        return 1 if print_predictions(classifier, paths, arguments.threads) else 0
    except (OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
