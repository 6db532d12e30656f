import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

FILE, STATISTICS_FILE = "account.json", "statistics.npz"


@dataclass
class TrainingAccount:
    """Records how a model was trained. It is saved with the model and shown in a bundle's report.

    Attributes:
        choices: What was chosen and why, a sentence each.
        candidates: The classifiers that voted on the target's labels, each with its share.
        source_validation_accuracy: The accuracy on source images that were held out of training.
        source_validation_images: How many those were.
        verdict: `ready`, `check` or `do_not_ship`, if `kerasda.adapt` trained the model.
        estimated_accuracy: The `low`, `value` and `high` of its accuracy on new target images.
        reasons: The evidence behind the verdict, a sentence each.
        update: If it began as an earlier model, the footage's `drift` and the `changes`.
        feature_maps: Under `before` and `after`, points in the plane for `source` and `target`.
        history: Each logged value by epoch.
        translations: For a generative method, a grid of its images as a base64 PNG.
        overlays: For a segmenter, target images under its masks, a list for each moment.
        descriptions: The words that the user gave for any classes, by name.
        trained_on: The `Domain.keys` of all images that `kerasda.adapt` has shown it.
        labelled: Those of the target images among them that came with labels.
        statistics: The arrays of each feature extractor's `ClassStatistics`, as `name/field`.
    """

    choices: list[str] = field(default_factory=list)
    candidates: dict[str, dict[str, float]] = field(default_factory=dict)
    source_validation_accuracy: float | None = None
    source_validation_images: int | None = None
    verdict: str | None = None
    estimated_accuracy: dict[str, float] | None = None
    reasons: list[str] = field(default_factory=list)
    update: dict[str, Any] | None = None
    feature_maps: dict[str, dict[str, list[list[float]]]] = field(default_factory=dict)
    history: dict[str, list[float]] = field(default_factory=dict)
    translations: str | None = None
    overlays: list[list[str]] = field(default_factory=list)
    descriptions: dict[str, str] = field(default_factory=dict)
    trained_on: list[str] = field(default_factory=list)
    labelled: list[str] = field(default_factory=list)
    statistics: dict[str, Any] = field(default_factory=dict)

    def save(self, folder: str) -> None:
        Path(folder, FILE).write_text(json.dumps(vars(self) | {"statistics": {}}))
        if self.statistics:
            np.savez(Path(folder, STATISTICS_FILE), **self.statistics)

    @classmethod
    def load(cls, folder: str | zipfile.Path) -> Self:
        root = Path(folder) if isinstance(folder, str) else folder
        account = cls(**json.loads((root / FILE).read_text()))
        if (root / STATISTICS_FILE).exists():
            with (root / STATISTICS_FILE).open("rb") as file:
                account.statistics = dict(np.load(file))
        return account

    @classmethod
    def in_file(cls, path: Path) -> Self:
        """Reads the account in a `.keras` file, without Keras. A plain model's is empty."""
        assets = zipfile.Path(path, "assets/")
        return cls.load(assets) if (assets / FILE).exists() else cls()

    def add_history(self, history: dict[str, list[Any]]) -> None:
        for name, values in history.items():
            scalars = [value for value in values if isinstance(value, float)]
            self.history.setdefault(name, []).extend(scalars)
