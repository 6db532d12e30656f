"""Writes the bundle: every file of a model, verified, with what is needed to use it."""

import json
import platform
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import keras
from tqdm import tqdm

import kerasda_runtime
from kerasda.data.ranges import Range
from kerasda_export import advice, folder, report
from kerasda_export.budget import Budget
from kerasda_export.description import Description, describe
from kerasda_export.inference import full_precision
from kerasda_export.profiles import FLOAT, FLOAT16, INT8, Profile, named
from kerasda_export.sample import write_sample
from kerasda_export.tflite_metadata import LABELS_FILE, labels_text
from kerasda_export.verification import ExportError
from kerasda_export.writer import Writer

FORMAT_VERSION = 2
PACKAGES = ("kerasda", "keras", "tensorflow", "tf2onnx", "onnxruntime", "ai-edge-litert")


def export(
    model: keras.Model,
    directory: str | Path,
    calibration: Any,
    *,
    class_names: Sequence[str] | None = None,
    input_range: Range | None = None,
    task: str | None = None,
    codes: bool = False,
    float16: bool = False,
    profiles: str | Iterable[str] = (),
    budget: Budget | None = None,
    notes: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Writes float and int8 TFLite and ONNX files, each checked in its own runtime.

    Args:
        model: A trained `kerasda.methods` model, or any Keras model from an image to a row.
        directory: A new or empty folder. It is filled only if everything succeeds.
        calibration: Unlabelled images from the target, of any kind that `fit` takes. Some set the
            int8 ranges and others verify the files. The files remember the region and the pixel
            range that these images were loaded with.
        class_names: The name of each output, in order. Our methods know their own.
        input_range: What black and white are to the model, such as `(0, 1)`, where it cannot tell.
        task: `"classification"`, `"multi_label"` or `"regression"`, for a plain Keras model whose
            last activation and compiled loss do not show it.
        codes: For `DAH`, whether to also write `codes.*` files, whose outputs' signs are the bits.
        float16: Whether to also write `model.float16.*` files, of half the float ones' size.
        profiles: Further runtimes to write a file for: `"opencv"`, `"tensorrt"`, `"openvino"`,
            `"web"` or `"microcontroller"`.
        budget: Limits that the finished int8 files must stay within.
        notes: Further entries for `report.json`.

    Returns:
        The contents of `report.json`.

    Raises:
        ExportError: If a file cannot be made, disagrees with the model or passes the budget.
    """
    budget = budget or Budget()
    wanted = [*FLOAT, *(FLOAT16 if float16 else ()), *INT8, *named(profiles), *budget.profiles]
    with full_precision(), folder.staged(Path(directory)) as staging:
        description = describe(model, calibration, class_names, input_range, task, codes)
        description = replace(description, notes={**description.notes, **(notes or {})})
        return write_bundle(description, staging, list(dict.fromkeys(wanted)), budget)


def write_bundle(
    description: Description, staging: Path, profiles: Sequence[Profile], budget: Budget
) -> dict[str, Any]:
    """Fills a folder with the files of a description, and returns the contents of its report."""
    graph, graphs = description.graph, {"model": description.graph, "codes": description.codes}
    writers = {
        stem: Writer(each, description.pixels, description.is_compact)
        for stem, each in graphs.items()
        if each
    }
    int8_is_optional = not (budget or (description.is_compact and graph.task.needs_int8))
    files, repairs, left_out = {}, {}, {}
    jobs = [
        (profile.file_name(stem), writers[stem], profile)
        for stem in writers
        for profile in profiles
    ]
    for name, writer, profile in tqdm(jobs, "Exporting", unit="file", delay=1, disable=None):
        try:
            files[name] = writer.write(profile, staging / name)
        except ExportError as error:
            if not (int8_is_optional and profile in INT8):
                raise
            (staging / name).unlink(missing_ok=True)
            left_out[name] = str(error)
            continue
        if profile.quantization:
            repairs[name] = writer.repairer.repair(profile.quantization).steps
        if excess := budget.excess_of_file(profile, files[name]):
            raise ExportError(f"{name} is over the budget: it takes {excess}")

    description.save_model(staging / "model.keras")
    (staging / LABELS_FILE).write_text(labels_text(graph.output_names), "utf-8", newline="\n")
    shutil.copyfile(kerasda_runtime.__file__, staging / "predict.py")
    write_sample(staging, files, graph.size)
    cores = kerasda_runtime.usable_cores()
    summary = {
        "format_version": FORMAT_VERSION,
        "task": graph.task.name,
        "class_names": graph.output_names,
        "input_shape": [*graph.size, 3],
        "preprocessing": asdict(graph.preprocessing),
        "calibration_images": len(writers["model"].calibration),
        "verification_images": len(writers["model"].verification),
        "files": files,
        "repairs": repairs,
        "left_out": left_out,
        "machine": f"{platform.system()} {platform.machine()}, {cores} cores",
        "versions": {name: metadata.version(name) for name in PACKAGES},
        **description.notes,
    }
    summary["next_command"] = advice.next_command(summary, staging.parent, description.origin)
    (staging / "report.json").write_text(json.dumps(summary, indent=2) + "\n")
    page = report.render(summary, description, writers["model"].outputs)
    (staging / "report.html").write_text(page, "utf-8", errors="replace")
    return summary
