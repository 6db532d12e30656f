"""Lets a run of `adapt` that was killed go on to the same result."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from kerasda.backbones.presets import MODEL_PREFIX
from kerasda.data import Domain
from kerasda.data.domain import fingerprint
from kerasda.data.storage import scratch_folder
from kerasda.engine import replicas

RUN_FILE = "run.json"


class Checkpoint(keras.callbacks.Callback):
    """Saves the weights and the history after each epoch, and starts from them if they exist.

    Unlike with `BackupAndRestore`, each file is replaced whole or not at all, and is kept after
    training, as the export has yet to succeed.

    Args:
        folder: Where to save. It is created when training begins.
        settings: The arguments of this run. A checkpoint with others, or other data, is refused.
        domains: The run's data.
    """

    def __init__(self, folder: Path, settings: dict[str, Any], domains: Sequence[Domain]) -> None:
        super().__init__()
        self.folder = folder
        self.run: dict[str, Any] = {
            "settings": settings | {"data": fingerprint(domains)},
            "history": [],
            "chosen": {},  # By a budget, whose timings might not choose the same again.
        }
        if (folder / RUN_FILE).is_file():
            earlier = json.loads((folder / RUN_FILE).read_text())
            for name, value in self.run["settings"].items():
                if earlier["settings"].get(name) != json.loads(json.dumps(value)):
                    raise ValueError(
                        f"Cannot resume from {folder}: that run had a different `{name}`"
                    )
            self.run = earlier

    def for_stage(self, stage: int) -> "Checkpoint":
        """Returns a checkpoint for a later `fit` of the same run. This one is for stage 0."""
        return Checkpoint(self.folder / f"stage-{stage}", {}, []) if stage else self

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        backbone = self.model.backbone.name.removeprefix(MODEL_PREFIX)
        self.run["chosen"] = {"backbone": backbone, "image_size": self.model.built_shape[1:3]}
        if self.run["history"]:
            self.model.load_weights(self._weights(len(self.run["history"])))
            for epoch in self.run["history"]:
                self.model.account.add_history({name: [value] for name, value in epoch.items()})
        if not replicas.is_chief(self.model.distribute_strategy):
            self.folder = scratch_folder()  # Saving reads metrics, which takes every worker.
        self.folder.mkdir(parents=True, exist_ok=True)

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        self.model.save_weights(self._weights(epoch + 1))
        self.run["history"].append(logs)
        draft = self.folder / "draft.json"
        draft.write_text(json.dumps(self.run))
        draft.replace(self.folder / RUN_FILE)  # Only now do the new weights count.
        self._weights(epoch).unlink(missing_ok=True)

    def _weights(self, epochs_done: int) -> Path:
        return self.folder / f"epoch-{epochs_done}.weights.h5"
