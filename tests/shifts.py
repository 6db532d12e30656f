"""Small seeded domains, and small networks for them."""

import csv
from pathlib import Path

import keras
import numpy as np
from keras import layers
from PIL import Image

from kerasda.graph import sorted_by_part

CLASSES = ["bar", "block", "pole"]


PATTERNS = np.zeros((3, 8, 8))
PATTERNS[0, 3:5, :] = PATTERNS[1, 2:6, 2:6] = PATTERNS[2, :, 3:5] = 1
SHIFTS = {
    "burnt in": lambda images: (
        images * [0, 1, 1] + (2.3 * PATTERNS[0, ..., None] - 0.5) * [1, 0, 0]
    ),
    "hazy": lambda images: 0.7 * images + 1.5,
}


def shapes(count, seed, shift=None, side=8):
    """Noisy shapes, seen through one of `SHIFTS` or none."""
    random = np.random.default_rng(seed)
    labels = random.permutation(count) % 3
    images = PATTERNS[labels][..., None] + random.normal(0, 0.5, (count, 8, 8, 3))
    images = (90 + 70 * (SHIFTS[shift](images) if shift else images)).clip(0, 255).astype(np.uint8)
    return images.repeat(side // 8, axis=1).repeat(side // 8, axis=2), labels


def scenes(count, seed, tint=0, side=32):
    """Noisy images of a bright bar and a dark block, and their masks. A corner is ignored."""
    random, masks = np.random.default_rng(seed), np.zeros((count, side, side), np.uint8)
    for mask, (row, top, left) in zip(
        masks, random.integers(0, side - 12, (count, 3)), strict=True
    ):
        mask[row : row + 6], mask[top : top + 12, left : left + 12] = 1, 2
    images = np.array([110, 170, 50])[masks][..., None] + random.normal(tint, 8, (*masks.shape, 3))
    masks[:, :3, :3] = 255
    return images.clip(0, 255).astype(np.uint8), masks


def save_scenes(root, images, masks):
    save_folder(root / "images", images)
    save_folder(root / "masks", masks)
    (root / "classes.txt").write_text("ground\nbar\nblock\n")
    return root


def small_backbone(seed=0, normalized=True):
    keras.utils.set_random_seed(seed)
    return keras.Sequential(
        [
            keras.Input((8, 8, 3)),
            layers.Rescaling(1 / 128, -1),
            layers.Conv2D(8, 3, 2, "same", name="convolution"),
            layers.BatchNormalization(momentum=0.9) if normalized else layers.Identity(),
            layers.ReLU(),
            layers.Flatten(),
        ]
    )


def dense_backbone(width=4, seed=0):
    keras.utils.set_random_seed(seed)
    return keras.Sequential([keras.Input((width,)), layers.Dense(6, "tanh", name="encoder")])


def blobs(count, seed, shift=0.0):
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    inputs = 2 * np.eye(3, 4)[labels] + random.normal(0, 0.4, (count, 4)) + shift
    return inputs.astype("float32"), labels


def save_folder(root, images, labels=None, names=CLASSES):
    for index, image in enumerate(images):
        folder = root if labels is None else root / names[labels[index]]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{index:04}.png")
    return root


def fill_in(file, labels):
    """Labels the list that `pick` wrote, whose images are named by their place in `labels`."""
    header, *rows = csv.reader(file.read_text("utf-8-sig").splitlines())
    rows = [[path, labels[int(Path(path).stem)], suggestion] for path, _, suggestion in rows]
    with file.open("w", newline="") as output:
        csv.writer(output).writerows([header, *rows])


def accuracy(model, inputs, labels):
    return np.mean(np.argmax(model(inputs), axis=1) == labels)


def same_weights(first, second):
    pairs = zip(*(sorted_by_part(model, model.weights) for model in (first, second)), strict=True)
    return all(np.array_equal(a, b) for a, b in pairs)
