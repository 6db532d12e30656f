"""Features of a frozen pretrained trunk, cached on disk by trunk and image content."""

import hashlib
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Protocol

import keras
import numpy as np
import platformdirs
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from kerasda import backbones
from kerasda.backbones import text
from kerasda.data import Domain
from kerasda.data.storage import slices, stack
from kerasda.engine import workers
from kerasda.methods import Method
from kerasda.progress import track
from kerasda_runtime import usable_cores

CACHE_VERSION = 1  # Raise it when the same image and weights would give other features.
BATCH_SIZE = 16
OWN = "own"  # Among extractors, this is the name of a trained model's own backbone.


class Extractor(Protocol):
    def __call__(self, domain: Domain) -> np.ndarray: ...

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray | None: ...


class OwnFeatures:
    """Maps domains to the features of a trained model's backbone."""

    def __init__(self, model: Method) -> None:
        self.model = model

    def __call__(self, domain: Domain) -> np.ndarray:
        inputs = self.model.arrays_of(domain)
        return self.model.target_network.infer({"inputs": inputs}, ["features"])[0]

    def embed_texts(self, texts: Sequence[str]) -> None:
        return None


def feature_backbone(width: int) -> keras.Model:
    """Makes the backbone of a method whose inputs are features already."""
    return keras.Sequential([keras.Input((width,)), keras.layers.Identity()])


def cache_folder() -> Path:
    folder = Path(os.environ.get("KERASDA_CACHE") or platformdirs.user_cache_dir("kerasda"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder


class FeatureExtractor:
    """Maps domains to the features of a named backbone, and never computes one twice.

    On a CPU a transformer runs in LiteRT with int8 weights, which is several times faster than
    float32. LiteRT quantizes activations token by token; ONNX Runtime's one scale for a whole
    tensor would not survive DINOv2's outliers. Workers that made it under their strategy each
    take a share of the images.

    Args:
        name: The name of a pretrained backbone.
        weights: A folder to use in place of the hub, as in `kerasda.backbones.create`.
        exact: Whether to stay in float32.
    """

    def __init__(self, name: str, weights: str | Path | None = None, exact: bool = False) -> None:
        preset = backbones.PRESETS.get(name)
        if preset is None or preset.published is None:
            choices = ", ".join(each for each, p in backbones.PRESETS.items() if p.published)
            raise ValueError(f"{name!r} is not a pretrained backbone. Choose from: {choices}")
        self.name, self.weights = name, weights
        self.size = (preset.image_size, preset.image_size)
        is_slow = preset.is_transformer and not tf.config.list_physical_devices("GPU")
        self.quantized = is_slow and not exact
        if name == text.BACKBONE:  # If this file cannot be had, say so before the slow pass.
            preset.published.locate(weights, text.TOKENIZER_FILE)
        with preset.published.locate(weights).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:16]
        precision = "int8" if self.quantized else "float32"
        self.path = cache_folder() / f"{name}-{digest}-{precision}-v{CACHE_VERSION}.sqlite"
        self._run: Callable[[np.ndarray], np.ndarray] | None = None
        self._strategy = tf.distribute.get_strategy()

    def __call__(self, domain: Domain) -> np.ndarray:
        return workers.divided(self._extract, domain, self._strategy)

    def _extract(self, domain: Domain) -> np.ndarray:
        with self._cache() as cache:
            # One of several duplicate images is enough.
            missing = {key: at for at, key in enumerate(domain.digests) if not _stored(cache, key)}
            if missing:
                self._run = self._run or self._load(cache, _stored(cache, b"model"))
                pixels = domain.take(list(missing.values())).pixels(self.size)
                keys, label = iter(missing), f"{self.name} on {domain.name}"
                for batch in track(slices(pixels, BATCH_SIZE), len(pixels), label):
                    _store(cache, islice(keys, len(batch)), self._run(batch))
            return _rows(cache, domain.digests)

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray | None:
        """Returns features of texts that match those of images, if this backbone has any."""
        if self.name != text.BACKBONE:
            return None
        keys = [b"text " + each.encode() for each in texts]
        with self._cache() as cache:
            missing = {
                key: x for key, x in zip(keys, texts, strict=True) if not _stored(cache, key)
            }
            if missing:
                _store(cache, missing, text.embed_texts([*missing.values()], self.weights))
            return _rows(cache, keys)

    @contextmanager
    def _cache(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=600)) as cache:
                cache.execute("CREATE TABLE IF NOT EXISTS items (key BLOB PRIMARY KEY, value BLOB)")
                yield cache
        except sqlite3.Error as error:
            raise OSError(
                f"The cache {self.path} failed ({error}). It is safe to delete; if its disk is "
                "full, set KERASDA_CACHE to another folder."
            ) from error

    def _load(
        self, cache: sqlite3.Connection, converted: bytes | None
    ) -> Callable[[np.ndarray], np.ndarray]:
        if converted is None:
            backbone = backbones.create(self.name, weights=self.weights)
            function = tf.function(lambda x: backbone(x), autograph=False, reduce_retracing=True)
            if not self.quantized:
                return lambda pixels: np.asarray(function(np.float32(pixels)), np.float32)
            one_image = function.get_concrete_function(tf.TensorSpec((1, *self.size, 3)))
            converter = tf.lite.TFLiteConverter.from_concrete_functions([one_image])
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converted = converter.convert()
            with cache:
                cache.execute("REPLACE INTO items VALUES (?, ?)", [b"model", converted])
        interpreter = Interpreter(model_content=converted, num_threads=usable_cores())
        interpreter.allocate_tensors()

        def run(image: np.ndarray) -> np.ndarray:
            interpreter.set_tensor(
                interpreter.get_input_details()[0]["index"], np.float32(image[None])
            )
            interpreter.invoke()
            return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])

        return lambda pixels: np.concatenate([run(image) for image in pixels])


def _stored(cache: sqlite3.Connection, key: bytes) -> bytes | None:
    row = cache.execute("SELECT value FROM items WHERE key = ?", [key]).fetchone()
    return row and row[0]


def _store(cache: sqlite3.Connection, keys: Iterable[bytes], rows: np.ndarray) -> None:
    with cache:  # Each batch is a transaction, so a killed run loses only one.
        items = zip(keys, map(np.ndarray.tobytes, rows), strict=True)
        cache.executemany("REPLACE INTO items VALUES (?, ?)", items)


def _rows(cache: sqlite3.Connection, keys: Iterable[bytes]) -> np.ndarray:
    return stack(np.frombuffer(_stored(cache, key) or b"", np.float32)[None] for key in keys)
