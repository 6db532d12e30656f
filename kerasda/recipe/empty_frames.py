"""Makes the frames that a camera sends when it sees nothing, to be taught as `unknown`."""

import numpy as np
from PIL import Image, ImageFilter
from scipy.spatial import KDTree

from kerasda.data.storage import slices

KINDS = ("blank", "dark", "saturated", "noisy", "defocused", "defocused")
ALIKE = 0.45  # Frames whose `appearance` is nearer than this are of one kind.
USUAL_SHARE = 0.05  # A kind that makes up this much of the target may be how its camera sees.
FLAT = 2.5  # A frame has no content if its grey levels deviate by less than this.


def make(source: np.ndarray, target: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Returns up to `count` frames, spoiled from samples of both domains' uint8 pixels.

    None looks like an image that the source labels, or like much of the target.
    """
    random = np.random.default_rng(seed)
    originals = (source, target, target)
    frames = np.stack(
        [
            spoil(random.choice(originals[random.integers(3)]), KINDS[at % len(KINDS)], random)
            for at in range(count)
        ]
    )
    looks = appearance(frames)
    in_source, in_target = (
        KDTree(appearance(each)).query_ball_point(looks, ALIKE, return_length=True)
        for each in (source, target)
    )
    return frames[(in_source == 0) & (in_target <= USUAL_SHARE * len(target))]


def are_flat(target: np.ndarray, source: np.ndarray | None) -> np.ndarray:
    """Says which target frames show nothing at all, unless the source labels such frames too."""
    is_labelled = source is not None and np.expm1(appearance(source)[:, 0]).min() <= 2 * FLAT
    return (np.expm1(appearance(target)[:, 0]) < FLAT) & (not is_labelled)


def spoil(pixels: np.ndarray, kind: str, random: np.random.Generator) -> np.ndarray:
    """Turns one uint8 RGB image into a frame of one of the `KINDS`."""
    grain = random.normal(0, 1, (*pixels.shape[:2], random.choice([1, 3])))
    colour = random.uniform(0, 255, random.choice([1, 3]))
    if kind == "defocused":
        radius = max(pixels.shape) * np.exp(random.uniform(np.log(0.025), np.log(0.15)))
        return np.asarray(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(float(radius))))
    if kind == "noisy":
        frame = 64 + colour / 2 + random.uniform(15, 90) * grain
    else:
        trace = random.choice([0, random.uniform(0, 0.05)])
        frame = {
            "blank": colour,
            "dark": trace * pixels,
            "saturated": 255 - trace * (255 - pixels),
        }[kind] + random.choice([0, random.uniform(0, 4)]) * grain
    return np.broadcast_to(frame, pixels.shape).round().clip(0, 255).astype(np.uint8)


def appearance(pixels: np.ndarray) -> np.ndarray:
    """Describes each image by its coarse contrast, its fine detail and its brightness."""

    def describe(images: np.ndarray) -> np.ndarray:
        grey = images.mean(axis=-1, dtype=np.float32)
        coarse = [Image.fromarray(each).resize((8, 8), Image.Resampling.BOX) for each in grey]
        detail = sum(np.abs(np.diff(grey, 2, axis)).mean(axis=(1, 2)) for axis in (1, 2))
        contrast = np.std(np.array(coarse), axis=(1, 2))
        return np.c_[np.log1p(contrast), np.log1p(detail), grey.mean(axis=(1, 2)) / 128]

    return np.concatenate([describe(each) for each in slices(pixels, 64)])
