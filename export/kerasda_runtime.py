"""Classify images with a model that kerasda exported.

    python predict.py MODEL IMAGE_VIDEO_OR_FOLDER...    prints path,label,confidence as CSV
    python predict.py SEGMENTER IMAGES --masks DIR      writes masks, and prints each class's area
    python predict.py MODEL --check                     tests the model on this device

It needs Python 3.9, NumPy, Pillow 9.4 and the model's runtime: `onnxruntime` for `.onnx` files,
`ai-edge-litert` for `.tflite` files. Video needs `av`. Other scripts can
`from predict import Classifier`.
"""

from __future__ import annotations

import argparse
import csv
import io
import json
import math
import os
import re
import sys
import tempfile
import threading
import time
import zipfile
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, Union

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageStat, ImageTransform

HEIF_HEADERS = (b"ftyphei", b"ftyphev", b"ftypmif")  # Phones also name such files `.jpg`.
# Images that cannot be decoded here. Most are TIFF inside, of which Pillow would read a thumbnail.
UNSUPPORTED_SUFFIXES = {
    *(".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".raw", ".rw2", ".srw"),
    *(".dcm", ".exr", ".fits", ".hdr", ".jxl", ".nii", ".svg"),
}
DEEP_SUFFIXES = {".jp2", ".pfm", ".pgm", ".png", ".pnm", ".tif", ".tiff"}  # May pass 8 bits.
IMAGE_SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpe", ".jpeg", ".jpg", ".mpo"),
    *(".pbm", ".ppm", ".tga", ".webp", *DEEP_SUFFIXES, *UNSUPPORTED_SUFFIXES),
}
VIDEO_SUFFIXES = {
    *(".3gp", ".avi", ".flv", ".h264", ".h265", ".m2ts", ".m4v", ".mjpeg", ".mkv", ".mov"),
    *(".mp4", ".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv"),
}
LITTER = {"__macosx", "@eadir", "thumbs.db", "desktop.ini"}
# What turns an image upright, for each EXIF orientation.
TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
USUAL_WHITES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
PREPROCESSING_FILE = "preprocessing.json"
SAMPLE_FILE = "sample.npz"
TASK_FILE = "task.txt"
BATCH_SIZE = 16
LABEL_TASKS = ("classification", "multi_label")  # The outputs of the others are plain numbers.
UNKNOWN = "unknown"
IGNORED = 255  # In a mask, this marks what lies outside the model's region.
# These are Pascal VOC's colours, in which the bits of an index are dealt out to the channels.
PALETTE = [
    [sum((index >> 3 * bit + channel & 1) << 7 - bit for bit in range(3)) for channel in range(3)]
    for index in range(256)
]
CGROUP_FOLDER = Path("/sys/fs/cgroup")
CPU_QUOTA_FILES = [["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]]  # v2 and v1.

Size = tuple[int, int]  # Height, width.
Region = tuple[int, int, int, int]  # Left, top, width, height.
PixelRange = tuple[float, float]  # The values that stand for black and white.
Decoded = Union[Image.Image, np.ndarray]  # An array holds pixels of more than 8 bits.
Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Preprocessing:
    """How a camera's frames are prepared before they are stretched to a model's size.

    Attributes:
        region: The left, top, width and height of the part of the upright frame that is kept.
        pixel_range: The values that stand for black and white in frames of more than 8 bits.
    """

    region: Region | None = None
    pixel_range: PixelRange | None = None

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> Preprocessing:
        return cls(**{name: value and tuple(value) for name, value in json.loads(text).items()})

    def attach_to(self, path: Path) -> None:
        """Stores this in a `.tflite` or `.keras` file, both of which are zip archives."""
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(zipfile.ZipInfo(PREPROCESSING_FILE), self.to_json())

    @classmethod
    def attached_to(cls, path: Path) -> Preprocessing:
        """Returns what `attach_to` has stored in a file, or else the default."""
        stored = zipfile.Path(path, PREPROCESSING_FILE)
        return cls.from_json(stored.read_bytes()) if stored.exists() else cls()


NO_PREPROCESSING = Preprocessing()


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
    return name.startswith(".") or name.lower() in LITTER


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def is_image_or_video(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES or is_video(path)


def list_files(path: Path, parents: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yields the files below a folder in name order, following links but not loops."""
    if path.resolve() in parents:
        return
    with os.scandir(path) as entries:
        children = sorted((entry.name, entry.is_dir()) for entry in entries)
    for name, is_folder in children:
        if is_clutter(name):
            continue
        if is_folder:
            yield from list_files(path / name, parents | {path.resolve()})
        else:
            yield path / name


@contextmanager
def decoding(path: Path | str) -> Iterator[None]:
    """Turns any failure to decode a file into a `ValueError` that names the file."""
    try:
        yield
    except ImportError as error:
        extra = "video" if error.name == "av" else "heic"
        raise ValueError(f"{path}: needs {error.name} (kerasda's `{extra}` extra)") from None
    except Image.UnidentifiedImageError:
        raise ValueError(f"{path}: not an image") from None
    except Exception as error:  # What decoders raise on damaged files shares no narrower class.
        raise ValueError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def open_image(path: Path) -> ImageFile.ImageFile:
    """Reads the header of an image file."""
    if (suffix := path.suffix.lower()) in UNSUPPORTED_SUFFIXES:
        raise ValueError(f"{suffix} files are unreadable: convert them to PNG, TIFF or JPEG")
    with open(path, "rb", buffering=0) as file:
        if file.read(11)[4:] in HEIF_HEADERS:
            import pillow_heif

            pillow_heif.register_heif_opener()
    return Image.open(path)


def bit_depth(image: ImageFile.ImageFile) -> int:
    """Returns how many bits a file that has just been opened stores for each channel."""
    if image.mode in ("I", "F"):
        return 32
    is_deep_colour = any(re.search(r"RGB[AX]?;16[BLN]", str(tile[3])) for tile in image.tile)
    return 16 if is_deep_colour or image.mode.startswith("I;16") else 8


def is_deep_image(path: Path) -> bool:
    """Whether a file is a readable image with more than 8 bits a channel."""
    with suppress(ValueError), decoding(path), open_image(path) as image:
        return bit_depth(image) > 8
    return False


def transposition(image: Image.Image) -> Image.Transpose | None:
    """Returns what turns an image upright. A damaged EXIF block says nothing about that."""
    with suppress(Exception):
        return TRANSPOSITIONS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _upright(image: Image.Image) -> Image.Image:
    image.load()  # Pillow turns a TIFF by itself as it loads.
    turn = transposition(image)
    return image if turn is None else image.transpose(turn)


def _low_bytes(path: Path) -> Image.Image:
    """Pillow keeps the high bytes of 16-bit colour. Told the wrong byte order, it keeps the low."""
    opposite = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}

    def swapped(arguments: Any) -> Any:
        if isinstance(arguments, str):
            return arguments[:-1] + opposite[arguments[-1]]
        return (swapped(arguments[0]), *arguments[1:])

    make_tile = getattr(ImageFile, "_Tile", lambda *fields: fields)  # Pillow 9 has plain tuples.
    with open_image(path) as image:
        image.tile = [make_tile(*tile[:3], swapped(tile[3])) for tile in image.tile]
        return _upright(image)


def decode_image(path: Path, least_side: int | None = None) -> Decoded:
    """Decodes a file upright. Given `least_side`, a JPEG may shrink, which is much faster."""
    with open_image(path) as image:
        if least_side:
            image.draft(None, (least_side, least_side))
        bits, upright = bit_depth(image), _upright(image)
    if bits == 8:
        return upright
    if len(upright.getbands()) == 1:
        return np.asarray(upright)
    return (np.asarray(upright, np.uint16) << 8 | np.asarray(_low_bytes(path)))[..., :3]


def decode_video(path: Path, every: float = 0) -> Iterator[tuple[float, Decoded]]:
    """Yields upright frames with their times, one in each stretch of `every` seconds, or all."""
    with decoding(path):
        import av

        with av.open(str(path.absolute())) as container:
            if not container.streams.video:
                raise ValueError("no video in this file")
            stream = container.streams.video[0]
            codec = stream.codec_context
            codec.thread_type, codec.thread_count = "AUTO", usable_cores()
            start, rate = (stream.start_time or 0) * (stream.time_base or 0), stream.guessed_rate
            due = 0.0
            for index, frame in enumerate(container.decode(stream)):
                # A bare H.264 stream, as a Raspberry Pi records it, has no timestamps.
                seconds = float(index / (rate or 25) if frame.time is None else frame.time - start)
                if every and seconds + 1e-6 < due:
                    continue
                due = every and every * (math.floor(seconds / every + 1e-6) + 1)
                is_deep = frame.format.name.startswith("gray1")
                pixels = frame.to_ndarray(format="gray16le" if is_deep else "rgb24")
                pixels = np.rot90(pixels, round(frame.rotation / 90))
                yield seconds, pixels if is_deep else Image.fromarray(pixels)


def crop(image: Decoded, region: Region | None) -> Any:
    """Returns the region of an image, which must lie inside it."""
    if region is None:
        return image
    left, top, width, height = region
    rows, columns = size_of(image)
    if left + width > columns or top + height > rows:
        raise ValueError(f"the region {region} does not fit in {columns}x{rows} pixels")
    if isinstance(image, Image.Image):
        return image.crop((left, top, left + width, top + height))
    return image[top : top + height, left : left + width]


def extremes(pixels: np.ndarray) -> PixelRange:
    """Returns the lowest and highest values, without the lone outliers of dead or stuck pixels."""
    values = np.where(np.isfinite(pixels), pixels, np.float32("nan"))
    pairs = [(values[1:], values[:-1]), (values[:, 1:], values[:, :-1])]
    lowest = min(np.fmin.reduce(np.maximum(*pair), None, initial=np.inf) for pair in pairs)
    highest = max(np.fmax.reduce(np.minimum(*pair), None, initial=-np.inf) for pair in pairs)
    margin = (highest - lowest) / 4  # Beyond the values that two neighbours reach.
    kept = values[(values >= lowest - margin) & (values <= highest + margin)]
    return float(kept.min(initial=lowest)), float(kept.max(initial=highest))


def choose_pixel_range(all_extremes: Iterable[PixelRange]) -> PixelRange | None:
    """Chooses one range for images with these extremes, so that their brightness stays comparable.

    That is the full range of the fewest usual bits that hold them, unless they span less than a
    quarter of it, as thermal images do. Then it is their own span.
    """
    values = [value for pair in all_extremes for value in pair if math.isfinite(value)]
    if not values:
        return None
    lowest, highest = min(values), max(values)
    white = next((white for white in USUAL_WHITES if highest <= white), highest)
    if lowest == highest or (lowest >= 0 and highest - lowest >= white / 4):
        return min(lowest, 0.0), float(white)
    return lowest, highest


def measure_pixel_range(paths: Iterable[Path], region: Region | None = None) -> PixelRange | None:
    """Chooses one range for those of the files that have more than 8 bits, if any do."""

    def measure(path: Path) -> list[PixelRange]:
        with suppress(ValueError), decoding(path):  # Whoever reads the file next reports its fault.
            if is_video(path):
                frames = (frame for _, frame in decode_video(path, every=1))
                deep = takewhile(lambda frame: isinstance(frame, np.ndarray), frames)
                return [extremes(crop(frame, region)) for frame in deep]
            return [extremes(crop(decode_image(path), region))]
        return []

    # Pillow reads headers in Python, so threads would only slow that down.
    candidates = (
        path
        for path in paths
        if is_video(path) or (path.suffix.lower() in DEEP_SUFFIXES and is_deep_image(path))
    )
    return choose_pixel_range(chain.from_iterable(map_ahead(measure, candidates)))


def to_8_bits(pixels: np.ndarray, pixel_range: PixelRange | None) -> np.ndarray:
    """Scales pixels to uint8. Without a range, they are taken to be a whole domain."""
    black, white = pixel_range or choose_pixel_range([extremes(pixels)]) or (0, 255)
    scaled = (pixels.astype(np.float32) - black) * (255 / (white - black))
    return np.nan_to_num(scaled).round().clip(0, 255).astype(np.uint8)


def _flatten(image: Image.Image) -> Image.Image:
    """Puts a transparent image on white, or on black if it is white itself and would vanish."""
    image = image.convert("RGBA")
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    ink = 255 - min(ImageStat.Stat(on_white).mean[:3])
    if ink >= 0.05 * ImageStat.Stat(image).mean[3]:
        return on_white
    return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image)


def to_pixels(
    image: Decoded,
    size: Size,
    antialias: bool = True,
    preprocessing: Preprocessing = NO_PREPROCESSING,
) -> np.ndarray:
    """Stretches an image to `size` and returns it as uint8 RGB. Phones do not antialias."""
    part = crop(image, preprocessing.region)
    if isinstance(part, np.ndarray):
        part = Image.fromarray(to_8_bits(part, preprocessing.pixel_range))
    if part.mode in ("LA", "La", "PA", "RGBA", "RGBa") or "transparency" in part.info:
        part = _flatten(part)
    part = part if part.mode == "RGB" else part.convert("RGB")
    if antialias:
        return np.asarray(part.resize(size[::-1], Image.Resampling.BILINEAR))
    whole = ImageTransform.ExtentTransform((0, 0, *part.size))
    return np.asarray(part.transform(size[::-1], whole, resample=Image.Resampling.BILINEAR))


def read_image(
    path: Path, size: Size, antialias: bool = True, preprocessing: Preprocessing = NO_PREPROCESSING
) -> np.ndarray:
    """Reads an image file upright, as uint8 RGB of `size`. Raises `ValueError` if it cannot."""
    may_shrink = antialias and not preprocessing.region
    with decoding(path):
        image = decode_image(path, max(size) if may_shrink else None)
        return to_pixels(image, size, antialias, preprocessing)


class Frame(NamedTuple):
    """One image to classify.

    Attributes:
        name: What the output calls it.
        read: Returns its pixels at the model's size, or raises `ValueError`.
        time: The seconds from the start of its video, if it comes from one.
        own_size: Returns the size that it had when upright, if that is known.
    """

    name: str
    read: Callable[[], np.ndarray]
    time: float | None = None
    own_size: Callable[[], Size] | None = None


def constant(value: Item) -> Callable[[], Item]:
    return lambda: value


def size_of(image: Decoded) -> Size:
    return image.size[::-1] if isinstance(image, Image.Image) else image.shape[:2]


def frames_of(
    path: Path, name: str, size: Size, preprocessing: Preprocessing, every: float = 0
) -> Iterator[Frame]:
    """Yields the one frame of an image file, or the frames of a video as `decode_video` does."""
    if not is_video(path):
        read = partial(read_image, path, size, preprocessing=preprocessing)
        yield Frame(name, read, own_size=lambda: size_of(decode_image(path)))
        return

    def fail(error: ValueError) -> np.ndarray:
        raise error

    try:
        for seconds, image in decode_video(path, every):
            with decoding(path):  # Shrunk at once, as many frames wait for their turn.
                pixels = to_pixels(image, size, preprocessing=preprocessing)
            yield Frame(name, pixels.view, seconds, constant(size_of(image)))
    except ValueError as error:
        yield Frame(name, partial(fail, error))


def batched(items: Iterable[Item]) -> Iterator[list[Item]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, BATCH_SIZE)), [])


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
) -> Iterator[Result]:
    """Works like `map`, on all cores and a bounded number of items ahead of the consumer."""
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
    frames: Iterable[Frame],
    on_error: Callable[[ValueError], None],
    then: Callable[[np.ndarray], np.ndarray] = np.asarray,
    workers: int | None = None,
) -> Iterator[tuple[list[Frame], np.ndarray]]:
    """Yields the readable frames with what `then` makes of their pixels, all done in parallel."""

    def read(batch: list[Frame]) -> tuple[list[Frame], np.ndarray]:
        readable, pixels = [], []
        for frame in batch:
            try:
                pixels.append(frame.read())
                readable.append(frame)
            except ValueError as error:
                on_error(error)
        return readable, then(np.stack(pixels)) if pixels else np.empty(0)

    return (result for result in map_ahead(read, batched(frames), workers) if result[0])


def to_input(pixels: np.ndarray, dtype: Any, channels_first: bool = False) -> np.ndarray:
    """Returns uint8 images `[N, H, W, 3]` in the type and the layout that a file takes."""
    if np.dtype(dtype) == np.int8:
        pixels = pixels.astype(np.int16) - 128
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2) if channels_first else pixels, dtype)


def from_output(output: np.ndarray, details: dict[str, Any]) -> np.ndarray:
    """Returns a TFLite output as real numbers, whether or not it is stored in integers."""
    if output.dtype == np.float32:
        return output
    parameters = details["quantization_parameters"]
    return ((output - parameters["zero_points"]) * parameters["scales"]).astype(np.float32)


def to_mask(probabilities: np.ndarray, size: Size, region: Region | None = None) -> np.ndarray:
    """Returns class indices for an image of `size`. The probabilities are resized, never these."""
    mask = np.full(size, IGNORED, np.uint8)
    inside, best = crop(mask, region), None
    for index in range(probabilities.shape[-1]):  # One class at a time keeps memory small.
        plane = Image.fromarray(np.ascontiguousarray(probabilities[..., index]))
        values = np.asarray(plane.resize(inside.shape[::-1], Image.Resampling.BILINEAR))
        np.copyto(inside, np.uint8(index), where=True if best is None else values > best)
        best = values if best is None else np.maximum(best, values)
    return mask


class Classifier:
    """An exported model, ready to classify. Several threads may call it at once.

    Args:
        path: A `.onnx` or `.tflite` file. It holds its class names, input size and preprocessing.
        threads: How many threads may work on one image. Defaults to all cores.
        provider: An ONNX Runtime execution provider.

    Example:

        label, confidence = Classifier("model.int8.onnx").classify(rgb_frame)
    """

    class_names: list[str]
    size: Size
    preprocessing: Preprocessing
    task: str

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
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        if provider not in (available := onnxruntime.get_available_providers()):
            raise ValueError(f"provider {provider} is not one of {', '.join(available)}")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options, providers=[provider])
        (pixels_input,) = session.get_inputs()
        dtype = "uint8" if pixels_input.type == "tensor(uint8)" else "float32"
        channels_first = pixels_input.shape[3] != 3
        self.size = tuple(pixels_input.shape[2:] if channels_first else pixels_input.shape[1:3])
        properties = session.get_modelmeta().custom_metadata_map
        self.class_names = json.loads(properties["class_names"])
        self.preprocessing = Preprocessing.from_json(properties.get(PREPROCESSING_FILE, "{}"))
        self.task = properties.get("task", "classification")

        def run(pixels: np.ndarray) -> np.ndarray:
            return session.run(None, {"pixels": to_input(pixels, dtype, channels_first)})[0]

        return run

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
            has_task = TASK_FILE in attached.namelist()
            self.task = attached.read(TASK_FILE).decode() if has_task else "classification"
        self.preprocessing = Preprocessing.attached_to(path)

        def run(pixels: np.ndarray) -> np.ndarray:
            interpreter().set_tensor(pixels_input["index"], to_input(pixels, pixels_input["dtype"]))
            interpreter().invoke()
            return from_output(interpreter().get_tensor(output["index"]), output)

        return run

    def predict(self, pixels: np.ndarray) -> np.ndarray:
        """Returns the outputs for uint8 RGB images `[N, H, W, 3]` of the model's size."""
        if pixels.dtype != np.uint8:
            raise ValueError(f"`pixels` must be uint8, in 0..255. Received: {pixels.dtype}")
        # One image at a time keeps its activations in the processor's cache.
        return np.concatenate([self._run(image[None]) for image in pixels])

    def predict_frame(self, frame: np.ndarray) -> np.ndarray:
        """Returns the outputs for one whole grey or RGB (not BGR) camera frame."""
        if frame.dtype != np.uint8 and not self.preprocessing.pixel_range:
            raise ValueError(f"`frame` must be uint8 pixels in 0..255. Received: {frame.dtype}")
        image = Image.fromarray(frame) if frame.dtype == np.uint8 else frame
        return self.predict(to_pixels(image, self.size, preprocessing=self.preprocessing)[None])[0]

    def classify(self, frame: np.ndarray) -> tuple[str, float]:
        """Returns the likeliest label and its probability for one whole camera frame."""
        if self.task not in LABEL_TASKS:
            raise ValueError(f"A {self.task} model has no labels: call `predict_frame`")
        probabilities = self.predict_frame(frame)
        return self.class_names[probabilities.argmax()], float(probabilities.max())

    def segment(self, frame: np.ndarray) -> np.ndarray:
        """Returns a segmenter's class index for each pixel of one whole camera frame."""
        return to_mask(self.predict_frame(frame), size_of(frame), self.preprocessing.region)

    def sample_outputs(self, pixels: np.ndarray) -> np.ndarray:
        """Works like `predict`, but averages a segmenter's maps, which are large."""
        outputs = (self.predict(image[None])[0] for image in pixels)
        return np.stack([each.reshape(-1, each.shape[-1]).mean(0) for each in outputs])

    def latency_ms(self, seconds: float = 0.3) -> float:
        """Returns the median time that one image takes."""
        pixels = np.random.default_rng(0).integers(0, 256, (1, *self.size, 3), np.uint8)
        times: list[float] = []
        while len(times) < 5 or (len(times) < 500 and sum(times) < seconds):
            start = time.perf_counter()
            self._run(pixels)
            times.append(time.perf_counter() - start)
        return float(np.median(times)) * 1000


@dataclass(frozen=True)
class Printing:
    """Which answers are printed, and how.

    Attributes:
        top: The most labels for one image. Defaults to 1, or to all for a multi-label model.
        threshold: The least confidence of a label. Defaults to 0, or to 0.5 for such a model.
        as_json: Whether to print a JSON object a line in place of CSV.
        masks: A new or empty folder for a segmenter's masks.
    """

    top: int | None = None
    threshold: float | None = None
    as_json: bool = False
    masks: Path | None = None

    def __post_init__(self) -> None:
        if self.top is not None and self.top < 1:
            raise ValueError(f"--top must be at least 1. Received: {self.top}")
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise ValueError(f"--threshold must be from 0 to 1. Received: {self.threshold}")

    def answers(self, classifier: Classifier, outputs: np.ndarray) -> list[dict[str, Any]]:
        """Returns the labels for one image, the likeliest first, or else one that says none is."""
        is_multi_label = classifier.task == "multi_label"
        top = self.top or (len(outputs) if is_multi_label else 1)
        threshold = 0.5 * is_multi_label if self.threshold is None else self.threshold
        answers = [
            {"label": classifier.class_names[at], "confidence": round(float(outputs[at]), 4)}
            for at in np.argsort(-outputs, kind="stable")[:top]
            if outputs[at] >= threshold
        ]
        return answers or [{"label": None if is_multi_label else UNKNOWN, "confidence": None}]

    def record(self, classifier: Classifier, frame: Frame, outputs: np.ndarray) -> dict[str, Any]:
        """Returns all that is printed about one frame."""
        if classifier.task in LABEL_TASKS:
            answers = self.answers(classifier, outputs)
            result = {**answers[0], "top": answers if answers[0]["confidence"] is not None else []}
        else:
            result = {"values": [float(f"{value:.6g}") for value in outputs]}
        seconds = {} if frame.time is None else {"time": round(frame.time, 3)}
        return {"path": frame.name, **result, **seconds}


def csv_rows(record: dict[str, Any], with_time: bool) -> list[list[Any]]:
    """Returns one row for each label in a frame's record, or one row of its values."""
    if "values" in record:
        rows = [record["values"]]
    elif "areas" in record:
        rows = [list(record["areas"].values())]
    else:
        rows = [[as_text(each["label"]), f"{each['confidence']:.4f}"] for each in record["top"]]
    seconds = [f"{record['time']:.3f}" if "time" in record else ""] * with_time
    return [[as_text(record["path"]), *row, *seconds] for row in rows or [[record["label"], ""]]]


def as_text(cell: str) -> str:
    """Keeps a spreadsheet from running a name as a formula."""
    is_formula = re.match(r"\s*[=+@-]", cell) and not re.fullmatch(r"[+-]?[\d.]*", cell)
    return f"'{cell}" if is_formula else cell


def find_files(locations: Iterable[Path]) -> list[Path]:
    """Returns the images and videos that files and folders stand for, and mentions other files."""
    paths = []
    for location in locations:
        if not location.is_dir():
            paths.append(location)
            continue
        files = list(list_files(location))
        others = [path for path in files if not is_image_or_video(path)]
        if len(others) == len(files):
            raise ValueError(f"{location}: no images in this folder")
        if others:
            warn(f"left out {len(others)} that are not images or videos, such as {others[0]}")
        paths += filter(is_image_or_video, files)
    return paths


def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)


def preprocessing_for(classifier: Classifier, paths: Iterable[Path]) -> Preprocessing:
    """Returns the model's preprocessing, with the files' own pixel range if the model has none."""
    stored = classifier.preprocessing
    if stored.pixel_range or not (measured := measure_pixel_range(paths, stored.region)):
        return stored
    warn(
        "this model was exported with 8-bit images, so the range of the deeper ones was chosen "
        f"from these files: {measured[0]:g} to {measured[1]:g}"
    )
    return replace(stored, pixel_range=measured)


def segment_frames(
    classifier: Classifier,
    frames: Iterable[Frame],
    on_error: Callable[[ValueError], None],
    folder: Path | None,
    workers: int | None,
) -> Iterator[dict[str, Any]]:
    """Yields each frame's record, with each class's share of it, and saves its mask in `folder`."""
    names, taken = classifier.class_names, Counter[str]()

    def with_file(frame: Frame) -> tuple[Frame, str]:
        stem = Path(frame.name).stem + ("" if frame.time is None else f"-{frame.time:09.3f}")
        stem = frame.name[frame.name.rfind("[") + 1 : -1] if frame.name.endswith("]") else stem
        taken[stem.casefold()] += 1  # Images in two folders may share a name.
        count = taken[stem.casefold()]
        return frame, f"{stem}.png" if count == 1 else f"{stem} ({count}).png"

    def segment(item: tuple[Frame, str]) -> dict[str, Any] | None:
        frame, file = item
        try:
            outputs = classifier.predict(frame.read()[None])[0]
            region = classifier.preprocessing.region
            mask = outputs.argmax(-1).astype(np.uint8)
            if folder and frame.own_size:
                mask = to_mask(outputs, frame.own_size(), region)
        except ValueError as error:
            on_error(error)
            return None
        counts = np.bincount(mask.ravel(), minlength=len(names))[: len(names)]
        areas = dict(zip(names, (counts / counts.sum()).round(4).tolist()))
        record: dict[str, Any] = {"path": frame.name, "areas": areas}
        if folder:
            image = Image.fromarray(mask)
            image.putpalette(list(chain.from_iterable(PALETTE)))
            with open(folder / file, "xb") as output:
                image.save(output, "png")
            record["mask"] = str(folder / file)
        return record if frame.time is None else {**record, "time": round(frame.time, 3)}

    return filter(None, map_ahead(segment, map(with_file, frames), workers))


def print_predictions(
    classifier: Classifier,
    frames: Iterable[Frame],
    threads: int | None,
    with_time: bool,
    printing: Printing | None = None,
) -> int:
    """Prints the answers for each frame, and returns how many frames could not be read.

    Whole images on each thread are faster than all threads on each image, so the classifier should
    have one thread.
    """
    printing, has_labels = printing or Printing(), classifier.task in LABEL_TASKS
    if not has_labels and (printing.top, printing.threshold) != (None, None):
        raise ValueError(f"--top and --threshold choose labels, which {classifier.task} lacks")
    if folder := printing.masks:
        if classifier.task != "segmentation":
            raise ValueError(f"--masks is for a segmenter, and this model does {classifier.task}")
        folder.mkdir(parents=True, exist_ok=True)
        if not all(is_clutter(each.name) for each in folder.iterdir()):
            raise ValueError(f"{folder} holds files already: --masks needs a new or empty folder")
    errors: list[ValueError] = []
    if classifier.task == "segmentation":
        records = segment_frames(classifier, frames, errors.append, folder, threads)
    else:
        batches = read_batches(frames, errors.append, classifier.predict, threads)
        records = (x for each in batches for x in map(partial(printing.record, classifier), *each))
    columns = ["label", "confidence"] if has_labels else map(as_text, classifier.class_names)
    table = csv.writer(sys.stdout, lineterminator="\n")
    try:
        if not printing.as_json:
            table.writerow(["path", *columns, *["time"] * with_time])
        for record in records:
            if printing.as_json:
                print(json.dumps(record))
            else:
                table.writerows(csv_rows(record, with_time))
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    for error in errors:
        print(f"error: {error}", file=sys.stderr)
    return len(errors)


def escape_unprintable_text() -> None:
    """Keeps a name that the terminal's encoding lacks from ending the program."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def read_jpegs(jpegs: Iterable[bytes], size: Size) -> Iterator[np.ndarray]:
    """Decodes JPEG contents by way of a file, exactly as a user's images are decoded."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sample.jpg")
        for jpeg in jpegs:
            path.write_bytes(jpeg)
            yield read_image(path, size)


def check(classifier: Classifier, model: Path) -> bool:
    """Compares this device's decoding and outputs on the bundle's sample with those at export."""
    with np.load(model.parent / SAMPLE_FILE) as sample:
        if model.name not in sample:
            raise ValueError(f"{SAMPLE_FILE} has no outputs of a file named {model.name}")
        pixels, expected, jpegs = sample["pixels"], sample[model.name], sample.get("jpegs", [])
    if pixels.shape[1:3] != classifier.size:
        raise ValueError(f"{SAMPLE_FILE} belongs to another bundle than {model.name}")
    # A bundle of format 1 has no JPEG files, so only its model is checked.
    decoded = np.array(list(read_jpegs(jpegs, classifier.size)) or pixels)
    pixel_difference = np.abs(np.float32(decoded) - pixels).mean()
    actual = classifier.sample_outputs(pixels)
    difference = np.abs(actual - expected).max()
    print(f"mean difference in decoded pixels: {pixel_difference:.2f}")
    if classifier.task in LABEL_TASKS:
        print(f"same label as at export: {np.mean(actual.argmax(1) == expected.argmax(1)):.0%}")
    print(f"largest difference in output: {difference:.4f}")
    print(f"latency: {classifier.latency_ms():.2f} ms")
    passed = bool(pixel_difference < 2 and difference < 0.1 * max(1, np.abs(expected).max()))
    print("passed" if passed else "FAILED: this device does not compute what was exported")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("images", type=Path, nargs="*")
    parser.add_argument("--threads", type=int, help="default: all cores, or 1 for --check")
    parser.add_argument(
        "--every", type=float, default=0, metavar="SECONDS", help="default: each frame of a video"
    )
    parser.add_argument("--top", type=int, metavar="N", help="print the N likeliest labels")
    parser.add_argument("--threshold", type=float, help="the least confidence of a label, 0 to 1")
    parser.add_argument("--json", action="store_true", help="print a JSON object a line")
    parser.add_argument("--masks", type=Path, metavar="DIR", help="for a segmenter: write masks")
    parser.add_argument("--provider", default="CPUExecutionProvider", help="for ONNX Runtime")
    parser.add_argument("--check", action="store_true", help="print agreement and latency")
    arguments = parser.parse_intermixed_args()
    if not arguments.images and not arguments.check:
        parser.error("name at least one image or folder")
    escape_unprintable_text()
    try:
        printing = Printing(arguments.top, arguments.threshold, arguments.json, arguments.masks)
        threads = (arguments.check and arguments.threads) or 1
        classifier = Classifier(arguments.model, threads, arguments.provider)
        if arguments.check:
            return 0 if check(classifier, arguments.model) else 1
        paths = find_files(arguments.images)
        preprocessing = preprocessing_for(classifier, paths)
        frames = chain.from_iterable(
            frames_of(path, str(path), classifier.size, preprocessing, arguments.every)
            for path in paths
        )
        with_time = any(map(is_video, paths))
        failures = print_predictions(classifier, frames, arguments.threads, with_time, printing)
        return 1 if failures else 0
    except (OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
