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

from kerasda_apps.quiet import silence_libraries
from kerasda_runtime import usable_cores

app = typer.Typer(
    help="Adapt an image classifier to your camera, and export it as int8 TFLite and ONNX.",
    epilog="DATA is a folder, a zip or tar archive, a list of `path label` lines, a CSV file, "
    "FILE.npz or tfds:NAME:SPLIT.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Out = Annotated[Path, Option(metavar="DIR", help="A new or empty folder for the bundle.")]
Model = Annotated[Path, Argument(help="A .keras, .tflite or .onnx file.")]
Float16 = Annotated[bool, Option("--float16", help="Also write float16 files.")]
SkipUnreadable = Annotated[
    bool, Option("--skip-unreadable", help="Go on without images that cannot be read.")
]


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
def adapt(
    source: Annotated[list[str], Option(metavar="DATA", help="Labelled images. May repeat.")],
    target: Annotated[str, Option(metavar="DATA", help="Images from the device's camera.")],
    out: Out,
    method: Annotated[str | None, Option(help="One method, in place of the recipe.")] = None,
    backbone: Annotated[str | None, Option(help="The network that is exported.")] = None,
    target_labelled: Annotated[
        str | None, Option(metavar="DATA", help="A few labelled images from the camera.")
    ] = None,
    teacher: Annotated[str | None, Option(help="The recipe's frozen trunk.")] = None,
    image_size: Annotated[int | None, Option(min=8, help="The side of the input.")] = None,
    trainable_blocks: Annotated[
        int | None, Option(min=0, help="How many of the backbone's last blocks learn.")
    ] = None,
    steps: Annotated[int | None, Option(min=1, help="The length of training.")] = None,
    epochs: Annotated[
        int | None, Option(min=1, help="The length, in passes over the data.")
    ] = None,
    batch_size: Annotated[int | None, Option(min=2, help="For each domain.")] = None,
    max_size_mb: Annotated[float | None, Option(help="Of each int8 file.")] = None,
    max_latency_ms: Annotated[float | None, Option(help="On one thread of the device.")] = None,
    device_slowdown: Annotated[
        float, Option(help="How many times slower the device is than this machine.")
    ] = 1.0,
    float16: Float16 = False,
    weights: Annotated[
        Path | None, Option(metavar="DIR", help="Pretrained weights, in place of the hub.")
    ] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    resume: Annotated[bool, Option("--resume", help="Go on with a run that was stopped.")] = False,
    skip_unreadable: SkipUnreadable = False,
) -> None:
    """Train on a labelled source and an unlabelled target, and write a bundle."""
    from kerasda_apps.adaptation import adapt_and_export
    from kerasda_export import Budget

    budget = Budget(max_size_mb, max_latency_ms, device_slowdown)
    report = adapt_and_export(
        (source, target, target_labelled),
        out,
        resume=resume,
        skip_unreadable=skip_unreadable,
        float16=float16,
        method=method,
        backbone=backbone,
        teacher=teacher,
        image_size=image_size,
        trainable_blocks=trainable_blocks,
        steps=steps,
        epochs=epochs,
        batch_size=batch_size,
        budget=budget if max_size_mb or max_latency_ms else None,
        weights=weights,
        seed=seed,
    )
    if report:
        _print_bundle(out, report)


@app.command()
def export(
    model: Annotated[Path, Argument(help="A .keras image classifier.")],
    calibration: Annotated[str, Option(metavar="DATA", help="Images from the device's camera.")],
    out: Out,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="For a plain Keras model: a class name a line.")
    ] = None,
    input_range: Annotated[
        tuple[float, float] | None,
        Option(metavar="BLACK WHITE", help="For a plain Keras model: its pixel range."),
    ] = None,
    codes: Annotated[bool, Option("--codes", help="For DAH: also export its codes.")] = False,
    float16: Float16 = False,
    skip_unreadable: SkipUnreadable = False,
) -> None:
    """Write a bundle for a saved model."""
    import kerasda
    import kerasda_export
    from kerasda_apps.models import load_keras, read_class_names

    report = kerasda_export.export(
        load_keras(model),
        out,
        kerasda.data.load(calibration, skip_unreadable),
        class_names=read_class_names(labels) if labels else None,
        input_range=input_range,
        codes=codes,
        float16=float16,
    )
    _print_bundle(out, report)


@app.command()
def predict(
    model: Model,
    data: Annotated[list[str], Argument(help="Images, folders or other DATA.")],
    threads: Annotated[int | None, Option(min=1, help="[default: all cores]")] = None,
) -> None:
    """Print path,label,confidence for each image, as CSV."""
    import kerasda_runtime as runtime
    from kerasda_apps.models import open_classifier

    classifier = open_classifier(model)
    inputs = [_images_or_domain(location) for location in data]
    frames = (
        frame
        for each in inputs
        for frame in (
            (
                runtime.Frame(str(path), partial(runtime.read_image, path, classifier.size))
                for path in each
            )
            if isinstance(each, list)
            else map(
                runtime.Frame, each.input_names, (row.view for row in each.pixels(classifier.size))
            )
        )
    )
    failures = runtime.print_predictions(classifier, frames, threads, with_time=False)
    raise typer.Exit(1 if failures else 0)


@app.command()
def evaluate(
    model: Model,
    labelled_data: Annotated[str, Argument(help="Labelled DATA.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON, with the full matrix.")] = False,
    skip_unreadable: SkipUnreadable = False,
) -> None:
    """Print a model's accuracy, overall and by class, and what it confuses."""
    from kerasda.data import load
    from kerasda_apps import evaluation
    from kerasda_apps.models import open_classifier

    scores = evaluation.evaluate(open_classifier(model), load(labelled_data, skip_unreadable))
    print(json.dumps(scores) if as_json else evaluation.describe(scores))


def _images_or_domain(location: str) -> Any:
    """Image files are found without importing TensorFlow."""
    from kerasda_runtime import IMAGE_SUFFIXES, find_files

    path = Path(location)
    if path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES:
        return find_files([path])
    from kerasda.data import load

    domain = load(location)
    return domain.inputs if isinstance(domain.inputs, list) else domain


def _print_bundle(out: Path, report: dict[str, Any]) -> None:
    print(f"\nWrote {out}:")
    for name, file in report["files"].items():
        print(
            f"  {name:20}{file['size_bytes'] / 1e6:7.2f} MB{file['latency_ms']:8.2f} ms"
            f"  agrees with Keras on {file['agreement']:.1%}"
        )
    for name, reason in report["left_out"].items():
        print(f"  {name:20}left out: {reason}")
    smallest = min(
        (name for name in report["files"] if name.startswith("model")),
        key=lambda name: report["files"][name]["size_bytes"],
    )
    print(f"Next: open {out / 'report.html'}, or run")
    print(f"  kerasda predict {shlex.quote(str(out / smallest))} IMAGES")


def main() -> None:
    silence_libraries()
    # TensorFlow sizes its thread pools by the machine, whatever the container's quota.
    for pool in ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"):
        os.environ.setdefault(pool, str(usable_cores()))
    try:
        app()
    except (FloatingPointError, OSError, RuntimeError, ValueError) as error:
        if os.environ.get("KERASDA_DEBUG"):
            raise
        sys.exit(f"error: {' '.join(str(error).split())}")
