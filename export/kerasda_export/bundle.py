"""Writes the bundle: every file of a model, verified, with what is needed to use it."""

import json
import platform
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import keras

import kerasda_runtime
from kerasda.account import TrainingAccount
from kerasda.backbones.presets import MODEL_PREFIX
from kerasda.data.conversion import as_domain
from kerasda.data.ranges import Range
from kerasda.methods import DAH, Method
from kerasda_export import folder, inference, report
from kerasda_export.tflite_metadata import LABELS_FILE, labels_text
from kerasda_export.writer import CALIBRATION_IMAGES, Writer
from kerasda_runtime import usable_cores

FORMAT_VERSION = 2
VERIFICATION_IMAGES = 384
PACKAGES = ("kerasda", "keras", "tensorflow", "tf2onnx", "onnxruntime", "ai-edge-litert")


def export(
    model: keras.Model,
    directory: str | Path,
    calibration: Any,
    *,
    class_names: Sequence[str] | None = None,
    input_range: Range | None = None,
    codes: bool = False,
    float16: bool = False,
    notes: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Writes float and int8 TFLite and ONNX files, each checked in its own runtime.

    Args:
        model: A trained `kerasda.methods` model, or any Keras image classifier.
        directory: A new or empty folder. It is filled only if everything succeeds.
        calibration: Unlabelled images from the target, of any kind that `fit` takes. Some set the
            int8 ranges and others verify the files. The files remember the region and the pixel
            range that these images were loaded with.
        class_names: The name of each output, in order. Our methods know their own.
        input_range: What black and white are to the model, such as `(0, 1)`, where it cannot tell.
        codes: For `DAH`, whether to also write `codes.*` files, whose outputs' signs are the bits.
        float16: Whether to also write `model.float16.*` files, of half the float ones' size.
        notes: Further entries for `report.json`.

    Returns:
        The contents of `report.json`.

    Raises:
        ExportError: If a file cannot be made, or disagrees with the model.
    """
    parts = inference.target_path(model)
    if isinstance(model, Method) and not model.num_classes:
        raise ValueError("Only classifiers can be exported, and this model does regression")
    if codes and not isinstance(model, DAH):
        raise ValueError(f"Only DAH has binary codes, and this model is {type(model).__name__}")
    with folder.staged(Path(directory)) as staging:
        wanted = CALIBRATION_IMAGES + VERIFICATION_IMAGES
        resizes = isinstance(model, Method) and model.input_format.named
        size = model.built_shape[1:3] if resizes else None
        domain = (
            as_domain(calibration, "`calibration`", 3, size, wanted).unlabelled().sample(wanted)
        )
        shape = inference.image_shape(model, domain)
        input_range = inference.value_range(model, domain, input_range)
        pixels = inference.in_pixels(domain, input_range).pixels(shape[:2])
        graph = inference.as_classifier(
            inference.pixel_graph(parts, shape, input_range),
            pixels,
            getattr(model, "class_names", None) if class_names is None else class_names,
        )
        graph = replace(graph, preprocessing=domain.preprocessing)
        writer = Writer(staging, pixels, inference.must_quantize(model), float16)
        probabilities = writer.write(graph, "model")
        if codes:
            encoder = inference.pixel_graph([model.encoder()], shape, input_range)
            writer.write(replace(encoder, preprocessing=domain.preprocessing), "codes")

        model.save(staging / "model.keras")
        domain.preprocessing.attach_to(staging / "model.keras")
        (staging / LABELS_FILE).write_text(labels_text(graph.output_names), "utf-8", newline="\n")
        shutil.copyfile(kerasda_runtime.__file__, staging / "predict.py")
        writer.write_sample()
        account = getattr(model, "account", TrainingAccount())
        summary = {
            "format_version": FORMAT_VERSION,
            "method": type(model).__name__,
            "backbone": parts[0].name.removeprefix(MODEL_PREFIX),
            "settings": _settings(model),
            "class_names": graph.output_names,
            "input_shape": [*graph.size, 3],
            "preprocessing": asdict(domain.preprocessing),
            "calibration_images": len(writer.calibration),
            "verification_images": len(writer.verification),
            "files": writer.measured,
            "repairs": writer.repairs,
            "left_out": writer.left_out,
            "choices": account.choices,
            "candidates": account.candidates,
            "source_validation_accuracy": account.source_validation_accuracy,
            "machine": f"{platform.system()} {platform.machine()}, {usable_cores()} cores",
            "versions": {name: metadata.version(name) for name in PACKAGES},
            **(notes or {}),
        }
        (staging / "report.json").write_text(json.dumps(summary, indent=2) + "\n")
        page = report.render(summary, account, pixels, domain.input_names, probabilities)
        (staging / "report.html").write_text(page, "utf-8", errors="replace")
    return summary


def _settings(model: keras.Model) -> dict[str, Any]:
    if not isinstance(model, Method):
        return {}
    config = model.get_config()
    plain = {key: value for key, value in config.items() if isinstance(value, int | float | str)}
    return plain | {"steps": model.schedule.position.step}
