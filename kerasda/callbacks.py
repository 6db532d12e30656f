"""Keras callbacks for adaptation."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
from PIL import Image

from kerasda.methods.translating import Translating

COLUMNS = 12


def translation_grid(model: Translating, source: Any, target: Any) -> Image.Image:
    """Draws three rows: source images, their translations, and target images."""
    source, target = (
        model.input_format.domain(x, "the images").sample(COLUMNS) for x in (source, target)
    )
    rows = [model.arrays_of(source), model.translate(source), model.arrays_of(target)]
    count = min(map(len, rows))
    grid = np.vstack([np.hstack(model.signed(row[:count])) for row in rows])
    return Image.fromarray(np.uint8((grid.squeeze() + 1).clip(0, 2) * 127.5))


class SaveTranslations(keras.callbacks.Callback):
    """After each epoch of `PixelDA` or `DTN`, saves a `translation_grid` as `epoch-N.png`.

    Args:
        directory: Where to save. It is created if need be.
        source: Source images, of any kind that `fit` takes.
        target: Target images.
    """

    def __init__(self, directory: str | Path, source: Any, target: Any) -> None:
        super().__init__()
        self.directory, self.source, self.target = Path(directory), source, target

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        grid = translation_grid(self.model, self.source, self.target)
        grid.save(self.directory / f"epoch-{epoch + 1:03}.png")
