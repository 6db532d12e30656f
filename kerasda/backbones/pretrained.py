"""Finds published weights and puts them into a backbone whose layers bear their names."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import keras
import numpy as np
import safetensors
from keras import layers

from kerasda.backbones.dinov2 import LayerScale, Tokens
from kerasda.backbones.siglip import Positions, Probe

WEIGHTS_FILE = "model.safetensors"


@dataclass(frozen=True)
class Published:
    """Pretrained weights on the Hugging Face Hub, pinned to one commit."""

    repository: str
    revision: str
    licence: str = "Apache-2.0"

    def locate(self, folder: str | Path | None = None, file: str = WEIGHTS_FILE) -> Path:
        """Finds a file in the user's folder, or else in the hub's cache, or else downloads it."""
        if folder is not None:
            places = [Path(folder, name, file) for name in (self.repository, "")]
            for path in places:
                if path.is_file():
                    return path
            raise FileNotFoundError(f"No weights at {places[0]} or {places[1]}")
        try:
            return Path(
                huggingface_hub.hf_hub_download(self.repository, file, revision=self.revision)
            )
        except Exception as error:  # The hub passes on its HTTP client's errors, whichever that is.
            raise OSError(
                f"Cannot download {self.repository} ({type(error).__name__}). Save "
                f"https://huggingface.co/{self.repository}/resolve/{self.revision}/{file} as "
                f"FOLDER/{self.repository}/{file} and pass `--weights FOLDER` "
                "(in Python, `weights=`)."
            ) from error


def load(backbone: keras.Model, path: Path) -> None:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            for layer in backbone.layers:
                if layer.weights:
                    layer.set_weights(_convert(layer, file))
    except (KeyError, ValueError, safetensors.SafetensorError) as error:
        raise ValueError(f"{path} does not hold weights for {backbone.name}: {error}") from error


def _convert(layer: layers.Layer, file: Any) -> list[np.ndarray]:
    def get(*keys: str) -> list[np.ndarray]:
        parent, _, part = layer.name.rpartition(".")
        if parent.endswith("head.attention") and part != "out_proj":
            # PyTorch's own attention layer stacks the projections of queries, keys and values.
            stacked = (file.get_tensor(f"{parent}.in_proj_{key}") for key in keys)
            return [np.split(each, 3)["qkv".index(part[0])] for each in stacked]
        return [file.get_tensor(f"{layer.name}.{key}") for key in keys]

    match layer:
        case Tokens():
            return layer.from_published(*get("cls_token", "position_embeddings"))
        case Positions():
            return layer.from_published(*get("weight"))
        case Probe():
            return get("probe")
        case LayerScale():
            return get("lambda1")
        case layers.BatchNormalization():
            return get("weight", "bias", "running_mean", "running_var")
        case layers.DepthwiseConv2D():
            return [get("weight")[0].transpose(2, 3, 0, 1)]
    kernel, *bias = get(*("weight", "bias")[: len(layer.weights)])
    return [kernel.transpose(2, 3, 1, 0) if kernel.ndim == 4 else kernel.T, *bias]
