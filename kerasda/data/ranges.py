"""Says which numbers stand for black and white in arrays of images."""

import numpy as np

Range = tuple[float, float]
PIXELS = (0.0, 255.0)
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def guess_range(array: np.ndarray) -> Range | None:
    """Returns the usual range that some images are in, or `None` if they are in none of them."""
    lowest, highest = array.min(), array.max()
    if array.dtype == np.uint8 or (lowest >= 0 and 32 < highest <= 255):
        return PIXELS
    if lowest >= -1.001 and highest <= 1.001:
        return (0.0, 1.0) if lowest >= -0.001 else (-1.0, 1.0)
    return None
