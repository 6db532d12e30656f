"""What every library is asked to train, and the clock that times it."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

CLASSES = 10
BOTTLENECK = 256
HIDDEN = 256  # Both layers of a discriminator.
EPOCHS = 4


class Network(NamedTuple):
    shape: tuple[int, ...]
    features: int
    batch_size: int  # For each domain.
    steps: int  # In an epoch.
    multiply_adds: float  # Of one input's forward pass through the backbone and the head.


NETWORKS = {
    "head": Network((384,), 384, 64, 256, 0.1e6),
    "digits_cnn": Network((32, 32, 3), 1536, 64, 64, 1.81e6),
    "mobilenet_v2": Network((128, 128, 3), 1280, 32, 3, 98.1e6),
    "resnet18": Network((128, 128, 3), 512, 32, 2, 592.3e6),
}


@dataclass
class Workload:
    """Random inputs, as speed does not depend on their content.

    Attributes:
        method: `dann`, `coral`, `cdan` or `dan`.
        name: One of `NETWORKS`.
        folder: Holds `source` and `target` as class folders of JPEG files, if those are the input.
        steps: The length of the whole run, if it is not the network's usual one.
        epoch_ends: Each library calls `end_epoch` to fill it.
    """

    method: str
    name: str
    folder: Path | None = None
    steps: int | None = None
    epoch_ends: list[float] = field(default_factory=list)

    @property
    def network(self) -> Network:
        return NETWORKS[self.name]

    def __len__(self) -> int:
        return self.network.batch_size * (
            self.steps // EPOCHS if self.steps else self.network.steps
        )

    def end_epoch(self, *_: object) -> None:
        self.epoch_ends.append(time.perf_counter())

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The source's inputs and labels, and the target's inputs."""
        source, target = np.random.default_rng(0).random((2, len(self), *self.network.shape), "f")
        return source, np.arange(len(self)) % CLASSES, target

    def write_photos(self, folder: Path) -> None:
        """Smooth noise at 640 by 480, which compresses about as a photo does."""
        random = np.random.default_rng(0)
        for domain in ("source", "target"):
            for index in range(len(self)):
                path = folder / domain / str(index % CLASSES) / f"{index}.jpg"
                path.parent.mkdir(parents=True, exist_ok=True)
                noise = Image.fromarray(random.integers(0, 256, (60, 80, 3), np.uint8))
                noise.resize((640, 480), Image.Resampling.BICUBIC).save(path)
