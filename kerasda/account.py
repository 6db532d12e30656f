import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

FILE = "account.json"


@dataclass
class TrainingAccount:
    """Records how a model was trained. It is saved with the model and shown in a bundle's report.

    Attributes:
        choices: What was chosen and why, a sentence each.
        candidates: The classifiers that voted on the target's labels, each with its share.
        source_validation_accuracy: The accuracy on source images that were held out of training.
        verdict: `ready`, `check` or `do_not_ship`, if `kerasda.adapt` trained the model.
        estimated_accuracy: The `low`, `value` and `high` of its accuracy on new target images.
        reasons: The evidence behind the verdict, a sentence each.
        feature_maps: Under `before` and `after`, points in the plane for `source` and `target`.
        history: Each logged value by epoch.
        translations: For a generative method, a grid of its images as a base64 PNG.
    """

    choices: list[str] = field(default_factory=list)
    candidates: dict[str, dict[str, float]] = field(default_factory=dict)
    source_validation_accuracy: float | None = None
    verdict: str | None = None
    estimated_accuracy: dict[str, float] | None = None
    reasons: list[str] = field(default_factory=list)
    feature_maps: dict[str, dict[str, list[list[float]]]] = field(default_factory=dict)
    history: dict[str, list[float]] = field(default_factory=dict)
    translations: str | None = None

    def save(self, folder: str) -> None:
        Path(folder, FILE).write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, folder: str) -> Self:
        return cls(**json.loads(Path(folder, FILE).read_text()))

    def add_history(self, history: dict[str, list[Any]]) -> None:
        for name, values in history.items():
            scalars = [value for value in values if isinstance(value, float)]
            self.history.setdefault(name, []).extend(scalars)
