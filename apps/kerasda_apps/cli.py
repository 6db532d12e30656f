"""The `kerasda` command. Each subcommand imports what it needs, since TensorFlow takes seconds."""

import itertools
import json
import os
import platform
import shlex
import sys
from functools import cache, partial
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
    Target,
    Task,
    Weights,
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
    from kerasda_apps.adaptation import print_bundle
    from kerasda_apps.demo import run_demo

    numbered = (Path(f"kerasda-demo-{number}") for number in itertools.count(2))
    folders = itertools.chain([Path("kerasda-demo")], numbered)
    out = out or next(each for each in folders if not each.exists())
    report, accuracies, count = run_demo(out)
    print_bundle(out, report)
    print(f"\nAccuracy on the {count} handwritten digits, whose labels were not used in training:")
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
    target: Target,
    out: Out,
    source: Annotated[
        list[str] | None, Option(metavar="DATA", help="Labelled images. May repeat.")
    ] = None,
    from_bundle: Annotated[
        Path | None, Option("--from", metavar="BUNDLE", help="A bundle to update, with no source.")
    ] = None,
    closed_set: Annotated[
        bool, Option("--closed-set", help="Leave out the output `unknown`.")
    ] = False,
    describe: Annotated[
        Path | None, Option(metavar="FILE", help="Classes in words: a CSV of name,description.")
    ] = None,
    method: Annotated[
        str | None,
        Option(help="One method in place of the recipe: a name, or your own package.module:Class."),
    ] = None,
    backbone: Annotated[str | None, Option(help="The network that is exported.")] = None,
    target_labelled: Annotated[
        str | None, Option(metavar="DATA", help="A few labelled images from the camera.")
    ] = None,
    teacher: Annotated[str | None, Option(help="The recipe's frozen teachers, as A,B.")] = None,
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
    weights: Weights = None,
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
    if not (source or from_bundle):
        raise typer.BadParameter("give --source, or --from with a bundle to update")
    from kerasda.data.descriptions import read_descriptions
    from kerasda_apps.adaptation import adapt_and_export, print_bundle, read_domains
    from kerasda_apps.devices import make_gpus_deterministic
    from kerasda_apps.models import allow_imports_from_here, preprocessing_of
    from kerasda_export import Budget

    allow_imports_from_here(method)
    budget = Budget(max_size_mb, max_latency_ms, device_slowdown, max_ram_kb)
    if seed is not None:
        make_gpus_deterministic()
    stored = preprocessing_of(from_bundle) if from_bundle else Preprocessing()
    read = partial(
        read_domains,
        source,
        target,
        target_labelled,
        skip_unreadable=skip_unreadable,
        crops=crops,
        image_column=image_column,
        label_column=label_column,
        region=region or stored.region,
        pixel_range=pixel_range or stored.pixel_range,
        max_frames=max_frames,
    )
    report = adapt_and_export(
        read,
        out,
        resume=resume,
        profiles=profiles or [],
        float16=float16,
        from_bundle=from_bundle,
        closed_set=closed_set,
        describe=describe and read_descriptions(describe),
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
        print_bundle(out, report)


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
    from kerasda_apps.adaptation import print_bundle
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
    print_bundle(out, report)


@app.command()
def predict(
    model: Model,
    data: Annotated[list[str], Argument(help="Images, videos, folders or other DATA.")],
    top: Annotated[int | None, Option(metavar="N", help="Print the N likeliest labels.")] = None,
    threshold: Annotated[
        float | None, Option(help="The least confidence of a label, from 0 to 1.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print a JSON object a line.")] = False,
    masks: Annotated[
        Path | None, Option(metavar="DIR", help="For a segmenter: write each image's mask here.")
    ] = None,
    threads: Annotated[int | None, Option(min=1, help="[default: all cores]")] = None,
    every: Annotated[
        float, Option(min=0, metavar="SECONDS", help="The time between a video's frames; 0 is all.")
    ] = 0,
    image_column: ImageColumn = None,
    method: MethodClass = None,
    input_range: InputRange = None,
    task: Task = None,
) -> None:
    """Print path,label,confidence for each image as CSV, or a segmenter's area of each class."""
    from kerasda_apps.models import open_classifier
    from kerasda_apps.prediction import find_frames

    printing = Printing(top, threshold, as_json, masks)
    classifier = open_classifier(model, method, input_range, task)
    frames, with_time = find_frames(classifier, data, image_column, every)
    failures = print_predictions(classifier, frames, threads, with_time, printing)
    raise typer.Exit(1 if failures else 0)


@app.command()
def evaluate(
    models: Annotated[list[Path], Argument(help=".keras, .tflite or .onnx files.")],
    labelled_data: Annotated[str, Argument(help="Labelled DATA.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON, with every wrong file.")] = False,
    out: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write a page that shows the wrong images.")
    ] = None,
    method: MethodClass = None,
    input_range: InputRange = None,
    skip_unreadable: SkipUnreadable = False,
    crops: Crops = False,
    image_column: ImageColumn = None,
    label_column: LabelColumn = None,
) -> None:
    """Print each model's accuracy and mistakes, and whether the models really differ."""
    from kerasda.data import load
    from kerasda_apps import evaluation, scores
    from kerasda_apps.models import open_classifier

    if out and (out.suffix.lower() not in (".html", ".htm") or out.exists()):
        raise ValueError(f"--out must be a new .html file. Received: {out}")
    options: dict[str, Any] = {
        "crops": crops,
        "image_column": image_column,
        "label_column": label_column,
    }
    read = cache(partial(load, labelled_data, skip_unreadable, labelled=True, **options))
    results = []
    for model in models:
        classifier = open_classifier(model, method, input_range)
        if out and classifier.task == "segmentation":
            raise ValueError(
                "--out shows a classifier's mistakes; for masks, run `predict --masks`"
            )
        domain = read(**vars(classifier.preprocessing))
        scored = evaluation.evaluate(classifier, domain, evaluation.trained_images(model))
        results.append(({"model": str(model), **scored}, domain))
    every = [each for each, _ in results]
    pairs = itertools.combinations([each for each in every if "wrong" in each], 2)
    differences, are_several = [evaluation.difference(*pair) for pair in pairs], len(every) > 1
    if out:
        scores.write_page(out, results, differences)
    if as_json:
        print(
            json.dumps({"models": every, "differences": differences} if are_several else every[0])
        )
    else:
        parts = [f"{x['model']}\n" * are_several + scores.describe(x) for x in every]
        print(*parts, *map(scores.describe_difference, differences), sep="\n\n")
    sys.stdout.flush()


@app.command()
def pick(
    bundle: Annotated[Path, Argument(help="The folder that `adapt` wrote.")],
    data: Annotated[str, Argument(help="Images from the device's camera.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    count: Annotated[int, Option(min=1, max=2000, help="How many images to pick.")] = 30,
    random: Annotated[bool, Option("--random", help="Draw a fair sample, for measuring.")] = False,
    seed: Annotated[int, Option(min=0, help="Another seed picks other images.")] = 0,
    weights: Weights = None,
    skip_unreadable: SkipUnreadable = False,
    crops: Crops = False,
    image_column: ImageColumn = None,
    max_frames: MaxFrames = None,
) -> None:
    """Choose the images whose labels would teach most, and write a page to label them on."""
    import kerasda
    from kerasda.data import load
    from kerasda_apps.labelling import LIST_FILE, PAGE_FILE, write_picks
    from kerasda_apps.models import preprocessing_of
    from kerasda_export.folder import claim

    options: dict[str, Any] = {
        "crops": crops,
        "image_column": image_column,
        "max_frames": max_frames,
    }
    with claim(out):
        options |= vars(preprocessing_of(bundle))
        target = load(data, skip_unreadable, labelled=False, **options)
        picks = kerasda.pick(bundle, target, count, random=random, weights=weights, seed=seed)
        write_picks(picks, out)
    words = ["adapt", "--from", bundle, "--target", data, "--target-labelled", out / LIST_FILE]
    words += ["--out", f"{bundle}-updated"]
    if random:
        words = ["evaluate", bundle / "model.int8.tflite", out / LIST_FILE]
    print(f"Picked {len(picks.images)} of {len(target)} images.")
    print(f"Open {out / PAGE_FILE} and save its CSV over {out / LIST_FILE}, or fill that in.")
    print(f"Next: kerasda {shlex.join(map(str, words))}")


@app.command()
def compare(
    source: Annotated[list[str], Option(metavar="DATA", help="Labelled images. May repeat.")],
    target: Target,
    methods: Annotated[str, Option(metavar="A,B,...", help="The methods to compare.")],
    target_labelled: Annotated[
        str | None, Option(metavar="DATA", help="Labelled images to score on, not to train on.")
    ] = None,
    backbone: Annotated[str, Option(help="The frozen network that all share.")] = "mobilenet_v2",
    steps: Annotated[int | None, Option(min=1, help="The length of training.")] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    weights: Weights = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    skip_unreadable: SkipUnreadable = False,
) -> None:
    """Train several methods on the same frozen features, and rank them without target labels."""
    import kerasda
    from kerasda.data import load
    from kerasda_apps.models import allow_imports_from_here

    allow_imports_from_here(methods)
    results = kerasda.compare(
        load(source, skip_unreadable, labelled=True),
        load(target, skip_unreadable),
        [name.strip() for name in methods.split(",")],
        target_labelled=target_labelled and load(target_labelled, skip_unreadable, labelled=True),
        backbone=backbone,
        steps=steps,
        weights=weights,
        seed=seed,
    )
    lines = [f"{'method':20}{'score':>7}{'  accuracy' * ('right' in results[0])}"]
    for each in results:
        accuracy = (
            "  {right} of {images} ({accuracy:.1%})".format(**each) if "right" in each else ""
        )
        lines.append(f"{each['method']:20}{each['score']:7.3f}{accuracy}")
    print(json.dumps(results) if as_json else "\n".join(lines))


def main() -> None:
    silence_libraries()
    escape_unprintable_text()
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Or it takes all of the memory.
    if platform.machine() in ("x86_64", "AMD64"):
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # Some CPUs go without it by default.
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
