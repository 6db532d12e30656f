"""Finds published weights and puts them into a backbone whose layers bear their names."""

from pathlib import Path

import huggingface_hub
import keras
import numpy as np
import safetensors.numpy
from keras import layers

from kerasda.backbones.dinov2 import LayerScale, Tokens

WEIGHTS_FILE = "model.safetensors"


def locate(repository: str, folder: str | Path | None) -> Path:
    """The weights in the user's folder, else in the hub's local cache, else downloaded."""
    if folder is not None:
        places = [Path(folder, name, WEIGHTS_FILE) for name in (repository, "")]
        for path in places:
            if path.is_file():
                return path
        raise FileNotFoundError(f"No weights at {places[0]} or {places[1]}")
    cached = huggingface_hub.try_to_load_from_cache(repository, WEIGHTS_FILE)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, WEIGHTS_FILE))
    except Exception as error:  # The hub passes on its HTTP client's errors, whichever that is.
        raise OSError(
            f"Cannot download {repository} ({type(error).__name__}). Save "
            f"https://huggingface.co/{repository}/resolve/main/{WEIGHTS_FILE} as "
            f"FOLDER/{repository}/{WEIGHTS_FILE} and pass `--weights FOLDER` "
            "(in Python, `weights=`)."
        ) from error


def load(backbone: keras.Model, path: Path) -> None:
    try:
        published = safetensors.numpy.load_file(path)
        for layer in backbone.layers:
            if layer.weights:
                layer.set_weights(_convert(layer, published))
    except (KeyError, ValueError, safetensors.SafetensorError) as error:
        raise ValueError(f"{path} does not hold weights for {backbone.name}: {error}") from error


def _convert(layer: layers.Layer, published: dict[str, np.ndarray]) -> list[np.ndarray]:
    def get(*keys: str) -> list[np.ndarray]:
        return [published[f"{layer.name}.{key}"] for key in keys]

    match layer:
        case Tokens():
            return layer.from_published(*get("cls_token", "position_embeddings"))
        case LayerScale():
            return get("lambda1")
        case layers.BatchNormalization():
            return get("weight", "bias", "running_mean", "running_var")
        case layers.DepthwiseConv2D():
            return [get("weight")[0].transpose(2, 3, 0, 1)]
    kernel, *bias = get(*("weight", "bias")[: len(layer.weights)])
    return [kernel.transpose(2, 3, 1, 0) if kernel.ndim == 4 else kernel.T, *bias]
