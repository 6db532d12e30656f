"""Turns a model into the plain description that the rest of the export reads."""

import json
import math
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, TypeGuard

import keras
import numpy as np
from keras import losses

from kerasda import backbones
from kerasda.account import TrainingAccount
from kerasda.backbones.presets import MODEL_PREFIX
from kerasda.data import Domain, images
from kerasda.data.conversion import as_domain
from kerasda.data.ranges import PIXELS, Range, guess_range
from kerasda.graph import all_layers, shape_of
from kerasda_export import tasks
from kerasda_export.inference import (
    ImageShape,
    InferenceGraph,
    for_task,
    full_precision,
    pixel_graph,
)

MOST_IMAGES = 512
MOST_PIXELS, FEWEST_MAPS = 6 * 2**20, 8  # A segmenter's images each tell as much as many.
OPTIONS_FILE = "export.json"
REGRESSION_LOSSES = (
    losses.huber,
    losses.mean_absolute_error,
    losses.mean_absolute_percentage_error,
    losses.mean_squared_error,
    losses.mean_squared_logarithmic_error,
    losses.get("log_cosh"),
)
BINARY_LOSSES = (losses.binary_crossentropy, losses.binary_focal_crossentropy)


class AdaptedModel(Protocol):
    """What the export reads of a model from `kerasda.methods`, beyond what any Keras model has."""

    account: TrainingAccount
    built_shape: tuple[Any, ...]
    input_format: Any
    schedule: Any
    task: Any

    def arrays_of(self, domain: Domain) -> Any: ...

    def get_config(self) -> dict[str, Any]: ...

    def target_parts(self) -> Sequence[keras.Model]: ...


@dataclass(frozen=True)
class Description:
    """All that a bundle is made from.

    Attributes:
        graph: The inference graph, with its task and the names of its outputs.
        codes: The graph of the binary codes, if they are wanted.
        pixels: A sample of the target, as uint8 RGB of the graph's size.
        image_names: The name of each of those images.
        origin: Where they came from.
        is_compact: Whether the backbone is meant for int8. If not, its int8 files may be left out.
        save_model: Writes the Keras model to a path.
        account: How the model was trained, for `report.html`.
        notes: Entries for `report.json`.
    """

    graph: InferenceGraph
    codes: InferenceGraph | None
    pixels: np.ndarray
    image_names: Sequence[str]
    origin: str
    is_compact: bool
    save_model: Callable[[Path], None]
    account: TrainingAccount
    notes: dict[str, Any]


def describe(
    model: keras.Model,
    calibration: Any,
    class_names: Sequence[str] | None = None,
    input_range: Range | None = None,
    task: str | None = None,
    codes: bool = False,
) -> Description:
    """Describes a model for export. `kerasda_export.export` explains the arguments."""
    backbone, is_adapted = _parts(model)[0], _is_adapted(model)
    if codes and not hasattr(model, "encoder"):
        raise ValueError(f"Only DAH has binary codes, and this model is {type(model).__name__}")
    size = model.built_shape[1:3] if is_adapted and model.input_format.named else None
    target = as_domain(calibration, "`calibration`", 3, size, MOST_IMAGES)
    target = target.unlabelled().sample(MOST_IMAGES)
    shape, input_range = _image_shape(model, target), _value_range(model, input_range, target)
    graph = inference_graph(model, class_names, input_range, task, shape)
    graph = replace(graph, preprocessing=target.preprocessing)
    if graph.task is tasks.SEGMENTATION:
        target = target.sample(max(FEWEST_MAPS, MOST_PIXELS // math.prod(graph.size)))
    encoder = pixel_graph([model.encoder()], shape, input_range) if codes else None
    account = model.account if is_adapted else TrainingAccount()
    preset = backbones.preset_of(backbone)

    def save_model(path: Path) -> None:
        # These show the user's images, which only the page may hold.
        pictures = account.translations, account.overlays
        account.translations, account.overlays = None, []
        try:
            model.save(path)
        finally:
            account.translations, account.overlays = pictures
        graph.preprocessing.attach_to(path)
        values = graph.output_names, input_range, graph.task.name
        options = dict(zip(("class_names", "input_range", "task"), values, strict=True))
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(zipfile.ZipInfo(OPTIONS_FILE), json.dumps(options))

    return Description(
        graph=graph,
        codes=encoder and replace(encoder, task=tasks.HASHING, preprocessing=graph.preprocessing),
        pixels=_in_pixels(target, input_range).pixels(graph.size),
        image_names=target.input_names,
        origin=target.name if Path(target.name).exists() else "IMAGES",
        is_compact=preset is None or preset.compact,
        save_model=save_model,
        account=account,
        notes={
            "method": type(model).__name__,
            "backbone": backbone.name.removeprefix(MODEL_PREFIX),
            "settings": _settings(model) if is_adapted else {},
            "choices": account.choices,
            "candidates": account.candidates,
            "source_validation_accuracy": account.source_validation_accuracy,
            "source_validation_images": account.source_validation_images,
            "verdict": account.verdict,
            "estimated_accuracy": account.estimated_accuracy,
            "reasons": account.reasons,
            "update": account.update,
        },
    )


@full_precision()
def inference_graph(
    model: keras.Model,
    class_names: Sequence[str] | None = None,
    input_range: Range | None = None,
    task: str | None = None,
    shape: ImageShape | None = None,
) -> InferenceGraph:
    """Returns what a model's files compute. What is not given is read from the model."""
    raw = pixel_graph(_parts(model), shape or _image_shape(model), _value_range(model, input_range))
    if _is_adapted(model):
        task = task or model.task.name
    class_names = getattr(model, "class_names", None) if class_names is None else class_names
    stated = tasks.named(task) if task else None
    return for_task(raw, stated, _task_of_loss(model, len(raw.output_names))).named(class_names)


def saved_options(path: Path) -> dict[str, Any]:
    """Returns the class names, input range and task that a bundle's `model.keras` was given."""
    stored = zipfile.Path(path, OPTIONS_FILE)
    return json.loads(stored.read_bytes()) if stored.exists() else {}


def _is_adapted(model: keras.Model) -> TypeGuard[AdaptedModel]:
    return hasattr(model, "target_parts")


def _parts(model: keras.Model) -> Sequence[keras.Model]:
    """Returns the models that a target image goes through, in order."""
    if not model.built:
        raise ValueError("The model has no weights yet: train it before exporting it")
    return model.target_parts() if _is_adapted(model) else [model]


def _image_shape(model: keras.Model, target: Domain | None = None) -> ImageShape:
    declared = model.built_shape[1:] if _is_adapted(model) else shape_of(model)
    given = target.input_shape if target else ()
    shape = declared if declared and None not in declared else given
    if len(shape) != 2 and not images.is_image(shape):
        raise ValueError(f"Only models of images of one size can be exported, not of {declared}")
    return shape[0], shape[1], tuple(shape[2:])


def _value_range(model: keras.Model, given: Range | None, target: Domain | None = None) -> Range:
    """Returns what black and white are to the model. It never guesses, as no one would notice."""
    found = given or getattr(model, "input_range", None) or (PIXELS if _rescales(model) else None)
    # Floats were prepared for this model. Bytes are just how images are stored.
    if not found and target and getattr(target.inputs, "dtype", np.uint8) != np.uint8:
        found = guess_range(np.asarray(target.inputs))
    if not found:
        raise ValueError(
            "Say what black and white are to this model: `--input-range 0 1` or "
            "`--input-range 0 255` (in Python, `input_range=(0, 1)`)"
        )
    return float(found[0]), float(found[1])


def _rescales(model: keras.Model) -> bool:
    """Returns whether a model divides pixels down by itself."""
    return any(
        isinstance(layer, keras.layers.Rescaling) and np.max(layer.scale) < 0.1
        for layer in all_layers(model)
    )


def _in_pixels(target: Domain, input_range: Range) -> Domain:
    """Returns the target in 0..255, since arrays may come in the model's own range."""
    inputs, (black, white) = target.inputs, input_range
    if isinstance(inputs, list) or input_range == PIXELS or guess_range(inputs) == PIXELS:
        return target
    pixels = ((inputs - black) * (255 / (white - black))).round().clip(0, 255).astype(np.uint8)
    return target.with_inputs(pixels)


def _task_of_loss(model: keras.Model, outputs: int) -> tasks.Task | None:
    """Returns what a plain Keras model was trained for, as it states its task nowhere else."""
    loss = getattr(model, "loss", None)
    loss = losses.get(loss) if isinstance(loss, str) else loss
    function = getattr(loss, "fn", loss)
    if function in REGRESSION_LOSSES:
        return tasks.REGRESSION
    return tasks.MULTI_LABEL if function in BINARY_LOSSES and outputs > 1 else None


def _settings(model: AdaptedModel) -> dict[str, Any]:
    config = model.get_config()
    plain = {key: value for key, value in config.items() if isinstance(value, int | float | str)}
    return plain | {"steps": model.schedule.position.step}
