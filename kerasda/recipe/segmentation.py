"""The recipe for a source with masks: train on it, recolour it, then self-train."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import keras
import numpy as np
from PIL import Image

from kerasda import backbones, overlap
from kerasda.data import Domain, masks
from kerasda.data.classes import listed
from kerasda.data.images import data_uri
from kerasda.data.storage import slices, stack
from kerasda.engine import replicas
from kerasda.layers import RandomWindow
from kerasda.methods import Distillation, Method, method_named
from kerasda.recipe import students
from kerasda.recipe.job import Job, without
from kerasda.recipe.patch_teacher import TEACHER, PatchTeacher
from kerasda.recipe.plans import Plan, Training
from kerasda.recipe.splitting import hold_out_masks
from kerasda.recipe.students import Budget
from kerasda_runtime import PALETTE, Size

STUDENT = "mobilenet_v4_small"
SIDES, STRIDE = (128, 192, 256, 384, 512), 32  # These are for the longer side.
LEAST_KEPT = 0.85  # Each class's masks must keep this IoU at the decoder's resolution.
WINDOW, BATCH_SIZE = 256, 4
STEPS, STAGES = 2000, (0.2, 0.3, 0.5)
# The decoder learns fast. A pretrained backbone is frozen, as it gained nothing from moving.
LEARNING_RATE, BACKBONE_RATE = 0.015, 0.01
MOST_SOURCE_ROWS, MOST_TARGET_ROWS = 2000, 200
# The teacher's vote against the student's, by its IoU against the student's.
SKILLS, VOTES = (0.5, 0.8, 1.5), (0, 1, 3)
READY, UNFIT, FEWEST_TO_TRUST = 0.7, 0.3, 5
SHOWN_IMAGES, JUDGED_IMAGES = 4, 32


def choose_model(job: Job, source: Domain, budget: Budget | None, **options: Any) -> Method:
    """Makes the first segmenter that fits the budget. `options` hold the user's choices."""
    method, backbone = options.pop("method"), options.pop("backbone") or STUDENT
    given, preset = options.pop("image_size"), backbones.preset_named(backbone)

    def make(name: str, image_size: int | Size) -> Method:
        size = (image_size, image_size) if isinstance(image_size, int) else tuple(image_size)
        # Crops need a network that halves both sides exactly, and no table of positions.
        may_crop = preset.compact and not any(side % STRIDE for side in size)
        window = [min(side, WINDOW) for side in size] if may_crop else None
        return (method_named(method) if method else Distillation)(
            name,
            task="segmentation",
            image_size=size,
            class_names=job.names,
            augmentation=RandomWindow(window, zoom=0.3, colour=0.2),
            backbone_rate=BACKBONE_RATE if preset.published else None,
            **options,
        )

    sizes = [given] if given else _sizes(source, job.target, job.names)
    model = students.first_to_fit([(backbone, size) for size in sizes], make, budget, job.target)
    model.compile(keras.optimizers.Adam(LEARNING_RATE), anneal=True)
    if not given:
        model.account.choices.append(
            "The size is the smallest that keeps the thin parts of the masks, within the images' "
            f"own size, {SIDES[-1]} pixels and any budget."
        )
    return model


def train(
    model: Method,
    job: Job,
    source: Domain,
    training: Training,
    method: str | None,
    teacher: str | None,
    weights: str | None,
) -> None:
    """Trains a segmenter by the recipe, or else by the `method` that it is, and judges it."""
    source, validation = hold_out_masks(source.sample(MOST_SOURCE_ROWS), share=0.1, fewest=4)
    labelled, test = hold_out_masks(job.labelled, 1 / 3, fewest=6) if job.labelled else (None, None)
    target = job.target.take(np.flatnonzero(without(job.target, job.labelled)))
    target = target.sample(len(target) if method else MOST_TARGET_ROWS)
    pixels, choices = model.arrays_of(target), model.account.choices
    steps = training.steps or STEPS
    if training.epochs:
        steps = training.epochs * math.ceil(len(source) / (training.batch_size or BATCH_SIZE))

    def run(stage: int, share: float, labelled_rows: Domain, rows: Domain | None) -> None:
        sizes = (
            BATCH_SIZE // (2 if rows and "target" in model.adapts_on else 1),
            BATCH_SIZE // 2,
            2,
        )
        plan = Plan(labelled_rows, rows, labelled, math.ceil(share * steps), sizes)
        training.for_stage(stage).run(model, plan, None)

    reasons, shown = [], pixels[:SHOWN_IMAGES]
    if method:
        choices.append(f"The method is {method}, as asked.")
        run(0, 1, source, target)
        pictures = [_masks(model, shown)]
    else:
        truth = model.task.labels(source)
        run(0, STAGES[0], Domain(model.arrays_of(source), truth, job.names), None)
        pictures = [_masks(model, shown)]
        recoloured = _in_colours_of(model.arrays_of(source), pixels)
        both = [*slices(model.arrays_of(source), 16), *slices(recoloured, 16)]
        mixed = Domain(stack(both), stack([*slices(truth, 16)] * 2), job.names)
        run(1, STAGES[1], mixed, None)
        vote = partial(_vote, model, teacher or TEACHER, weights, recoloured, truth, validation)
        votes, reasons = replicas.outside_strategy(partial(vote, pixels))
        run(2, STAGES[2], mixed, Domain(pixels, name=target.name).with_columns(labels=votes))
        pictures.append(_masks(model, shown))
        choices.append(
            "The student learns from the source, then also from it in the target's colours, "
            f"and then also from its own and any teacher's votes on {len(target)} target images."
        )
    model.account.overlays = [[*map(_overlay, shown, each)] for each in pictures]
    _judge(model, pixels[:JUDGED_IMAGES], validation, test, reasons)


def _sizes(source: Domain, target: Domain, names: list[str]) -> list[Size]:
    """Lists sizes in the target's proportions, from the smallest that keeps thin things down."""
    shapes = [target.picture(row, SIDES[-1]).shape[:2] for row in range(min(5, len(target)))]
    own: np.ndarray = np.median(shapes, axis=0)
    sample = source.sample(16)
    truth = [*map(sample.mask_reader(names), range(len(sample)))]
    sizes: list[Size] = []
    for side in SIDES:
        scaled = own * min(1, side / own.max())
        height, width = (STRIDE * np.maximum(np.round(scaled / STRIDE), 2)).astype(int).tolist()
        sizes.insert(0, (height, width))
        coarse = (masks.resize(masks.resize(x, (height // 2, width // 2)), x.shape) for x in truth)
        pairs = (
            (np.where(y == masks.IGNORED, y, x), y) for x, y in zip(truth, coarse, strict=True)
        )
        if np.nanmin(overlap.iou(overlap.confusion_of(pairs, len(names)))) >= LEAST_KEPT:
            break
    return list(dict.fromkeys(sizes))


def _in_colours_of(images: np.ndarray, styles: np.ndarray) -> np.ndarray:
    """Gives each image the histograms of a random style, channel by channel."""

    def shares_below(channel: np.ndarray) -> np.ndarray:
        counts = np.bincount(channel.ravel(), minlength=256)
        return (counts.cumsum() - counts / 2) / channel.size

    def matched(channel: np.ndarray, style: np.ndarray) -> np.ndarray:
        levels = np.sort(style, axis=None)
        places = (shares_below(channel) * len(levels)).astype(int).clip(0, len(levels) - 1)
        return levels[places][channel]

    chosen = np.random.default_rng(0).integers(len(styles), size=len(images))
    return stack(
        np.stack([matched(image[..., at], styles[row][..., at]) for at in range(3)], axis=-1)[None]
        for image, row in zip(images, chosen, strict=True)
    )


def _vote(
    student: Method,
    name: str,
    weights: str | None,
    source: np.ndarray,
    truth: np.ndarray,
    validation: Domain | None,
    target: np.ndarray,
) -> tuple[np.ndarray, list[str]]:
    """Returns masks for the target, and sentences on how far the two voters agreed."""
    count, weight = student.num_classes or 0, 0.0
    if validation:
        teacher = PatchTeacher(name, student.built_shape[1:3], weights)
        teacher.fit(source, truth, count)
        images, labels = (
            _in_colours_of(student.arrays_of(validation), target),
            student.task.labels(validation),
        )
        taught = (each.argmax(axis=-1) for each in teacher.predict(images, "held-out images"))
        scores = [_iou(labels, each, count) for each in (taught, _masks(student, images))]
        # The geometric mean falls if any one class is lost, as a thin one is between patches.
        skill = np.exp(np.nanmean(np.log((scores[0] + 0.02) / (scores[1] + 0.02))))
        weight = float(np.interp(skill, SKILLS, VOTES))
        student.account.choices.append(
            f"On {len(validation)} held-out source images, a teacher on {name} reaches {skill:.2f} "
            f"times the student's IoU, so its vote counts {weight:.2f} times the student's."
        )
    if not weight:
        return _masks(student, target), ["No teacher could check it on the target."]
    confusion = np.zeros((count, count), np.int64)

    def joined() -> Iterator[np.ndarray]:
        pairs = zip(_outputs(student, target), teacher.predict(target, "the target"), strict=True)
        for own, other in pairs:
            confusion[:] += overlap.confusion_of([(other.argmax(-1), own.argmax(-1))], count)
            yield (own + weight * other).argmax(axis=-1).astype(np.uint8)[None]

    votes = stack(joined())
    return votes, [
        f"Before self-training, its masks and a teacher's had a mean IoU of "
        f"{np.nanmean(overlap.iou(confusion)):.2f} on {len(target)} target images."
    ]


def _judge(
    model: Method,
    target: np.ndarray,
    validation: Domain | None,
    test: Domain | None,
    reasons: list[str],
) -> None:
    """Only masks of the target can make a segmenter ready."""
    account, names, scores = model.account, model.class_names or [], {}
    for kind, domain in (("target", test), ("source", validation)):
        if domain:
            predicted = _masks(model, model.arrays_of(domain))
            scores[kind] = np.nanmean(_iou(model.task.labels(domain), predicted, len(names)))
            account.reasons.append(
                f"Its mean IoU is {scores[kind]:.2f} on {len(domain)} {kind} images with masks "
                "that it did not train on."
            )
    account.reasons += reasons
    found = np.unique(_masks(model, target))
    if never := [name for at, name in enumerate(names) if at not in found]:
        account.reasons.append(f"It finds no {listed(never)} in {len(target)} target images.")
    is_proven = len(test or []) >= FEWEST_TO_TRUST
    if not is_proven:
        account.reasons.append(
            "Too little is known of the target: look at the pictures in the report, and run "
            "`kerasda evaluate` on a few target images with masks."
        )
    is_unfit = min(scores.values(), default=1) < UNFIT
    is_ready = is_proven and scores["target"] >= READY
    account.verdict = "do_not_ship" if is_unfit else "ready" if is_ready else "check"


def _outputs(model: Method, pixels: np.ndarray) -> Iterator[np.ndarray]:
    network = model.target_network

    def run(inputs: Any) -> Any:
        return network.forward({"inputs": inputs}, training=False)["outputs"]

    for batch in network.map_batches("maps", run, pixels, least=2):
        yield from batch.numpy()


def _masks(model: Method, pixels: np.ndarray) -> np.ndarray:
    return stack(each.argmax(axis=-1).astype(np.uint8)[None] for each in _outputs(model, pixels))


def _iou(truth: np.ndarray, predicted: Iterable[np.ndarray], num_classes: int) -> np.ndarray:
    return overlap.iou(overlap.confusion_of(zip(truth, predicted, strict=True), num_classes))


def _overlay(pixels: np.ndarray, mask: np.ndarray) -> str:
    colours = Image.fromarray(np.array(PALETTE, np.uint8)[mask])
    return data_uri(np.asarray(Image.blend(Image.fromarray(pixels), colours, 0.45)), 384)
