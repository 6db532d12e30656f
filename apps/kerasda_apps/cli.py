"""The `kerasda` command. Each subcommand imports what it needs, since TensorFlow takes seconds."""

import itertools
import json
import os
import shlex
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from kerasda_apps.options import (
    CommandWithImageSize,
    Crops,
    DeviceSlowdown,
    Float16,
    ImageColumn,
    InputRange,
    LabelColumn,
    MaxFrames,
    MaxLatency,
    MaxRam,
    MaxSize,
    MethodClass,
    Model,
    Out,
    PixelRange,
    Profiles,
    Region,
    SkipUnreadable,
    Task,
    parse_image_size,
)
from kerasda_apps.quiet import silence_libraries
from kerasda_runtime import (
    Preprocessing,
    Printing,
    escape_unprintable_text,
    print_predictions,
    usable_cores,
)

app = typer.Typer(
    help="Adapt an image classifier to your camera, and export it as int8 TFLite and ONNX.",
    epilog="DATA is a folder of images or videos, a zip or tar archive of one, a text, CSV or JSON "
    "list, a video, FILE.npz or tfds:NAME:SPLIT.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def demo(
    out: Annotated[Path | None, Option(metavar="DIR", help="[default: kerasda-demo]")] = None,
) -> None:
    """Adapt printed digits to real handwriting, with no download."""
    from kerasda_apps.demo import run_demo

    numbered = (Path(f"kerasda-demo-{number}") for number in itertools.count(2))
    folders = itertools.chain([Path("kerasda-demo")], numbered)
    out = out or next(each for each in folders if not each.exists())
    report, accuracies = run_demo(out)
    _print_bundle(out, report)
    print("\nAccuracy on the handwritten digits, whose labels were not used in training:")
    for name, accuracy in accuracies.items():
        print(f"  {name:20}{accuracy:7.1%}")


@app.command()
def inspect(
    data: Annotated[str, Argument(help="Any DATA.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON, with every file named.")] = False,
    crops: Crops = False,
    image_column: ImageColumn = None,
    label_column: LabelColumn = None,
    region: Region = None,
    pixel_range: PixelRange = None,
    max_frames: MaxFrames = None,
) -> None:
    """Say what would be read: the layout, the classes, and whatever is left out."""
    from kerasda.data import inspection

    report = inspection.inspect(
        data,
        crops=crops,
        image_column=image_column,
        label_column=label_column,
        region=region,
        pixel_range=pixel_range,
        max_frames=max_frames,
    )
    print(json.dumps(report) if as_json else inspection.describe(data, report), flush=True)


@app.command(cls=CommandWithImageSize)
def adapt(
    source: Annotated[list[str], Option(metavar="DATA", help="Labelled images. May repeat.")],
    target: Annotated[str, Option(metavar="DATA", help="Images from the device's camera.")],
    out: Out,
    method: Annotated[
        str | None,
        Option(help="One method in place of the recipe: a name, or your own package.module:Class."),
    ] = None,
    backbone: Annotated[str | None, Option(help="The network that is exported.")] = None,
    target_labelled: Annotated[
        str | None, Option(metavar="DATA", help="A few labelled images from the camera.")
    ] = None,
    teacher: Annotated[str | None, Option(help="The recipe's frozen trunk.")] = None,
    image_size: Annotated[
        str | None, Option(metavar="HEIGHT [WIDTH]", help="The size of the model's input.")
    ] = None,
    trainable_blocks: Annotated[
        int | None, Option(min=0, help="How many of the backbone's last blocks learn.")
    ] = None,
    steps: Annotated[int | None, Option(min=1, help="The length of training.")] = None,
    epochs: Annotated[
        int | None, Option(min=1, help="The length, in passes over the data.")
    ] = None,
    batch_size: Annotated[
        int | None, Option(min=2, help="The images a step from each domain.")
    ] = None,
    max_size_mb: MaxSize = None,
    max_latency_ms: MaxLatency = None,
    device_slowdown: DeviceSlowdown = 1.0,
    max_ram_kb: MaxRam = None,
    profiles: Profiles = None,
    float16: Float16 = False,
    weights: Annotated[
        Path | None, Option(metavar="DIR", help="Pretrained weights, in place of the hub.")
    ] = None,
    seed: Annotated[
        int | None, Option(min=0, help="Given, it makes a GPU deterministic too. [default: 0]")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with a run that was stopped.")] = False,
    skip_unreadable: SkipUnreadable = False,
    crops: Crops = False,
    image_column: ImageColumn = None,
    label_column: LabelColumn = None,
    region: Region = None,
    pixel_range: PixelRange = None,
    max_frames: MaxFrames = None,
) -> None:
    """Train on a labelled source and an unlabelled target, and write a bundle."""
    from kerasda_apps.adaptation import adapt_and_export, read_domains
    from kerasda_apps.devices import make_gpus_deterministic
    from kerasda_apps.models import allow_imports_from_here
    from kerasda_export import Budget

    allow_imports_from_here(method)
    budget = Budget(max_size_mb, max_latency_ms, device_slowdown, max_ram_kb)
    if seed is not None:
        make_gpus_deterministic()
    read = partial(
        read_domains,
        source,
        target,
        target_labelled,
        skip_unreadable=skip_unreadable,
        crops=crops,
        image_column=image_column,
        label_column=label_column,
        region=region,
        pixel_range=pixel_range,
        max_frames=max_frames,
    )
    report = adapt_and_export(
        read,
        out,
        resume=resume,
        profiles=profiles or [],
        float16=float16,
        method=method,
        backbone=backbone,
        teacher=teacher,
        image_size=parse_image_size(image_size),
        trainable_blocks=trainable_blocks,
        steps=steps,
        epochs=epochs,
        batch_size=batch_size,
        budget=budget or None,
        weights=weights,
        seed=seed or 0,
    )
    if report:
        _print_bundle(out, report)


@app.command()
def export(
    model: Annotated[Path, Argument(help="A .keras model of images.")],
    calibration: Annotated[str, Option(metavar="DATA", help="Images from the device's camera.")],
    out: Out,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="For a plain Keras model: a class name a line.")
    ] = None,
    input_range: InputRange = None,
    task: Task = None,
    max_size_mb: MaxSize = None,
    max_latency_ms: MaxLatency = None,
    device_slowdown: DeviceSlowdown = 1.0,
    max_ram_kb: MaxRam = None,
    profiles: Profiles = None,
    codes: Annotated[bool, Option("--codes", help="For DAH: also export its codes.")] = False,
    float16: Float16 = False,
    method: MethodClass = None,
    skip_unreadable: SkipUnreadable = False,
    crops: Crops = False,
    image_column: ImageColumn = None,
    region: Region = None,
    pixel_range: PixelRange = None,
) -> None:
    """Write a bundle for a saved model."""
    import kerasda_export
    from kerasda.data import load
    from kerasda_apps.models import export_options, load_keras

    loaded, stored = load_keras(model, method), Preprocessing.attached_to(model)
    images = load(
        calibration,
        skip_unreadable,
        labelled=False,
        crops=crops,
        image_column=image_column,
        region=region or stored.region,
        pixel_range=pixel_range or stored.pixel_range,
    )
    report = kerasda_export.export(
        loaded,
        out,
        images,
        **export_options(model, labels, input_range, task),
        codes=codes,
        float16=float16,
        profiles=profiles or [],
        budget=kerasda_export.Budget(max_size_mb, max_latency_ms, device_slowdown, max_ram_kb),
    )
    _print_bundle(out, report)


@app.command()
def predict(
    model: Model,
    data: Annotated[list[str], Argument(help="Images, videos, folders or other DATA.")],
    top: Annotated[int | None, Option(metavar="N", help="Print the N likeliest labels.")] = None,
    threshold: Annotated[
        float | None, Option(help="The least confidence of a label, from 0 to 1.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print a JSON object a line.")] = False,
    threads: Annotated[int | None, Option(min=1, help="[default: all cores]")] = None,
    every: Annotated[
        float, Option(min=0, metavar="SECONDS", help="The time between a video's frames; 0 is all.")
    ] = 0,
    image_column: ImageColumn = None,
    method: MethodClass = None,
    input_range: InputRange = None,
    task: Task = None,
) -> None:
    """Print path,label,confidence for each image as CSV, with the time for frames of video."""
    from kerasda_apps.models import open_classifier
    from kerasda_apps.prediction import find_frames

    printing = Printing(top, threshold, as_json)
    classifier = open_classifier(model, method, input_range, task)
    frames, with_time = find_frames(classifier, data, image_column, every)
    failures = print_predictions(classifier, frames, threads, with_time, printing)
    raise typer.Exit(1 if failures else 0)


@app.command()
def evaluate(
    model: Model,
    labelled_data: Annotated[str, Argument(help="Labelled DATA.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON, with the full matrix.")] = False,
    method: MethodClass = None,
    input_range: InputRange = None,
    skip_unreadable: SkipUnreadable = False,
    crops: Crops = False,
    image_column: ImageColumn = None,
    label_column: LabelColumn = None,
) -> None:
    """Print a model's accuracy, overall and by class, and what it confuses."""
    from kerasda.data import load
    from kerasda_apps import evaluation
    from kerasda_apps.models import open_classifier

    classifier = open_classifier(model, method, input_range)
    domain = load(
        labelled_data,
        skip_unreadable,
        labelled=True,
        crops=crops,
        image_column=image_column,
        label_column=label_column,
        **vars(classifier.preprocessing),
    )
    scores = evaluation.evaluate(classifier, domain)
    print(json.dumps(scores) if as_json else evaluation.describe(scores), flush=True)


def _print_bundle(out: Path, report: dict[str, Any]) -> None:
    print(f"\nWrote {out}:")
    width = max(map(len, [*report["files"], *report["left_out"]])) + 1
    for name, file in report["files"].items():
        missing = file.get("checked_against_rules_of")
        print(
            f"  {name:{width}}{file['size_bytes'] / 1e6:7.2f} MB{file['latency_ms']:8.2f} ms"
            f"  agrees with Keras on {file['agreement']:.1%}"
            + (f", arena of {file['arena_bytes'] // 1024} KB" if "arena_bytes" in file else "")
            + (f" (not run in {missing}: checked against its rules)" if missing else "")
        )
    for name, reason in report["left_out"].items():
        print(f"  {name:{width}}left out: {reason}")
    smallest = min(
        (name for name in report["files"] if name.startswith(("model.int8", "model.float"))),
        key=lambda name: report["files"][name]["size_bytes"],
    )
    print(f"Next: open {out / 'report.html'}, or run")
    print(f"  kerasda predict {shlex.quote(str(out / smallest))} IMAGES")


def main() -> None:
    silence_libraries()
    escape_unprintable_text()
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Or it takes all of the memory.
    os.environ["KERASDA_LAZY_IMPORTS"] = "1"  # Most commands need no TensorFlow.
    # TensorFlow sizes its thread pools by the machine, whatever the container's quota.
    for pool in ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"):
        os.environ.setdefault(pool, str(usable_cores()))
    try:
        app()
    except (FloatingPointError, OSError, RuntimeError, ValueError) as error:
        if os.environ.get("KERASDA_DEBUG"):
            raise
        sys.exit(f"error: {' '.join(str(error).split())}")
