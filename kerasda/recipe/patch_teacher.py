"""Labels pixels with a linear classifier on the patches of a frozen transformer."""

from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf

from kerasda import backbones
from kerasda.backbones.decoder import feature_maps
from kerasda.data import masks
from kerasda.progress import track
from kerasda.selection.geometry import directions
from kerasda_runtime import Size

TEACHER = "dinov2_small"
PATCHES_ALONG = 32  # The longer side of an image has about this many.
PATCH_SIDES = {"siglip2_base": 16}  # Other transformers have 14.
MOST_IMAGES, MOST_PATCHES = 48, 20_000


class PatchTeacher:
    """Learns from a sample of images and masks. It knows objects well, and thin things badly."""

    def __init__(self, name: str, size: Size, weights: str | None) -> None:
        patch = PATCH_SIDES.get(name, 14)
        sides = np.maximum(np.round(np.multiply(size, PATCHES_ALONG / max(size))), 2) * patch
        self.name, self.size, self.input_size = name, size, tuple(sides.astype(int).tolist())
        pixels = keras.Input((*self.input_size, 3))
        backbone = backbones.create(name, (self.input_size[0], self.input_size[1]), 0, weights)
        model = keras.Model(pixels, feature_maps(backbone, pixels)[-1])
        self._run = tf.function(
            lambda x: model(tf.image.resize(x, self.input_size, antialias=True))
        )

    def fit(self, images: np.ndarray, labels: np.ndarray, num_classes: int) -> None:
        from sklearn.linear_model import LogisticRegression  # It is slow to import.
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        random = np.random.default_rng(0)
        chosen = random.permutation(len(images))[:MOST_IMAGES]
        maps = list(self._features(images[chosen], "the source"))
        truth = np.ravel([masks.resize(labels[row], maps[0].shape[:2]) for row in chosen])
        rows = random.permutation(np.flatnonzero(truth != masks.IGNORED))[:MOST_PATCHES]
        self.columns = np.eye(num_classes, dtype=np.float32)[np.unique(truth[rows])]
        if len(self.columns) > 1:
            self.classifier = make_pipeline(StandardScaler(), LogisticRegression(C=0.02, tol=1e-3))
            self.classifier.fit(np.reshape(maps, (len(truth), -1))[rows], truth[rows])

    def predict(self, images: np.ndarray, name: str) -> Iterator[np.ndarray]:
        """Yields each image's probabilities at the student's size."""
        for features in self._features(images, name):
            rows = features.reshape(-1, features.shape[-1])
            has_choice = len(self.columns) > 1
            found = self.classifier.predict_proba(rows) if has_choice else np.ones((len(rows), 1))
            coarse = (found @ self.columns).reshape(*features.shape[:2], -1)
            yield tf.image.resize(coarse, self.size).numpy()

    def _features(self, images: np.ndarray, name: str) -> Iterator[np.ndarray]:
        for (image,) in track(([x] for x in images), len(images), f"{self.name} on {name}"):
            features = self._run(tf.constant(image[None]))[0].numpy()
            yield directions(features.reshape(-1, features.shape[-1])).reshape(features.shape)
