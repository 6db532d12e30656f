"""Runs a TFLite file as a phone would."""

from collections.abc import Sequence
from pathlib import Path

import mediapipe
from mediapipe.tasks.python.vision import ImageClassifier


def classify(model: Path, photos: Sequence[Path]) -> list[str]:
    """Class names. MediaPipe does the decoding and the resizing."""
    with ImageClassifier.create_from_model_path(str(model)) as classifier:
        results = [classifier.classify(mediapipe.Image.create_from_file(str(x))) for x in photos]
    return [result.classifications[0].categories[0].category_name for result in results]
