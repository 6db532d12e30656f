"""Turns whatever a user passes as data into the arrays that a model's backbone takes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kerasda.data import Domain, images
from kerasda.data.conversion import as_domain, opened
from kerasda.data.ranges import LUMA, PIXELS, Range, guess_range
from kerasda.data.storage import slices, stack
from kerasda.types import Shape

DEFAULT_SIDE = 224  # For image files, when a backbone takes any size.


@dataclass(frozen=True)
class InputFormat:
    """What a backbone takes.

    Attributes:
        shape: The shape of one input. It is or holds `None` where the backbone does not say.
        value_range: What black and white are, if the inputs are images and it is known.
        named: Whether it is one of our backbones, which take any image and resize it.
    """

    shape: Shape | None
    value_range: Range | None
    named: bool

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def image_size(self) -> tuple[int, int]:
        """The size at which image files are read."""
        height, width, *_ = *(self.shape or ()), None, None
        return height or DEFAULT_SIDE, width or DEFAULT_SIDE

    @property
    def takes_images(self) -> bool:
        return self.rank in (None, 2) or images.is_image(self.shape or ())

    def domain(
        self, data: Any, name: str, limit: int | None = None, labelled: bool | None = None
    ) -> Domain:
        size = self.shape[:2] if self.named and self.shape else None
        return as_domain(data, name, self.rank, size, limit, labelled)

    def domain_in_batches(
        self, data: Any, name: str, size: int | None, steps: int | None, default_size: int = 32
    ) -> tuple[Domain, int]:
        """Reads enough for `steps` batches, and returns their size: a dataset's own by default."""
        data = opened(data, name, self.rank)
        size = size or getattr(data, "batch_size", None) or default_size
        return self.domain(data, name, steps and steps * size), size

    def arrays(self, domain: Domain) -> np.ndarray:
        if self.named or isinstance(domain.inputs, list):
            return self._from_pixels(domain)
        array = domain.inputs
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        if self.shape is None:
            return array
        if array.ndim == len(self.shape) and self.shape[-1] == 1:
            array = array[..., None]
        if array.ndim - 1 != len(self.shape) or any(
            wanted not in (None, given)
            for wanted, given in zip(self.shape, array.shape[1:], strict=True)
        ):
            if array.dtype == np.uint8 and images.is_image(self.shape):
                return self._from_pixels(domain)
            raise ValueError(
                f"The backbone takes inputs of shape {self.shape}, "
                f"but those of {domain.name} are {array.shape[1:]}"
            )
        if images.is_image(self.shape) and self.value_range:
            self._check_range(array, domain.name)
        return array

    def _check_range(self, array: np.ndarray, name: str) -> None:
        found = guess_range(array)
        if self.value_range and found and array.any() and found[1] != self.value_range[1]:
            black, white = self.value_range
            raise ValueError(
                f"The model takes images in {black:g}..{white:g}, "
                f"but {name} has them in {found[0]:g}..{found[1]:g}"
            )

    def _from_pixels(self, domain: Domain) -> np.ndarray:
        shape = self.shape or (None, None, 3)
        if not self.takes_images:
            raise ValueError(f"{domain.name} holds images, but the backbone takes shape {shape}")
        pixels = domain.pixels(self.image_size)
        black, white = self.value_range or PIXELS
        if shape[2:] == (3,) and (black, white) == PIXELS:
            return pixels
        channels = {(3,): np.eye(3, dtype=np.float32), (1,): LUMA[:, None], (): LUMA}[shape[2:]]
        weights = channels * np.float32((white - black) / 255)
        return stack(chunk @ weights + np.float32(black) for chunk in slices(pixels, 256))
