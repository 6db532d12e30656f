"""The work of `kerasda adapt`, on one device or several."""

import json
import shutil
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

import kerasda
from kerasda.data.storage import scratch_folder
from kerasda.engine import replicas
from kerasda_export import ExportError, export
from kerasda_export.folder import LAST_FILE, claim, complete

WORK_FOLDER = ".kerasda-work"


def adapt_and_export(
    locations: tuple[list[str], str, str | None],
    out: Path,
    *,
    resume: bool,
    skip_unreadable: bool,
    float16: bool,
    **options: Any,
) -> dict[str, Any] | None:
    """Returns the bundle's report, except on a worker that is not the chief.

    Args:
        locations: Of the sources, the target and any labelled target images.
        **options: For `kerasda.adapt`.
    """
    if resume and complete(out):
        shutil.rmtree(out / WORK_FOLDER, ignore_errors=True)
        return json.loads((out / LAST_FILE).read_text())
    strategy = replicas.default_strategy()
    is_chief, work = replicas.is_chief(strategy), out / WORK_FOLDER
    with claim(out) if is_chief else nullcontext():
        if work.exists() and not resume:
            raise FileExistsError(f"{out} holds an unfinished run: pass --resume, or delete it")
        source, target, labelled = (
            None if location is None else kerasda.data.load(location, skip_unreadable)
            for location in locations
        )
        with strategy.scope():
            model = kerasda.adapt(
                source, target, target_labelled=labelled, checkpoints=work, **options
            )
        # Every worker must take part in saving, which reads the metrics of all.
        saved = (work if is_chief else scratch_folder()) / "model.keras"
        model.save(saved)
        if not is_chief:
            return None
        if strategy is not tf.distribute.get_strategy():
            model = keras.saving.load_model(saved)
        try:
            report = export(model, out, target, codes=options["method"] == "dah", float16=float16)
        except (OSError, ExportError) as error:
            raise OSError(f"{error}. The trained model is {saved}") from error
        shutil.rmtree(work)
    return report
