"""Chooses the model that `adapt` trains, and the rows that it trains on."""

from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from kerasda import backbones
from kerasda.data import Domain
from kerasda.data.classes import UNKNOWN
from kerasda.data.sampling import some_of_each
from kerasda.data.storage import slices, stack
from kerasda.engine import replicas
from kerasda.layers import RandomView
from kerasda.methods import Distillation, Method, NeighbourhoodConsistency, SourceOnly
from kerasda.recipe import empty_frames
from kerasda.recipe.splitting import hold_out
from kerasda.recipe.teacher import Lesson
from kerasda.selection.strangers import find_strangers

LARGEST_SMALL_SIDE = 64
LEAST_ACCURACY_FROM_SCRATCH = 0.93
DIRECT_STEPS = 2500
STUDENT_BATCH = (8, 24)
STUDENT_PASSES = 8  # The student sees each target image this often, within the limits below.
FEWEST_STEPS, MOST_STEPS = 400, 3000
FEWEST_TAUGHT = 600  # A smaller target is filled up from the source, or it is learned by heart.
EMPTY_SHARE = 0.08


@dataclass(frozen=True)
class Plan:
    """Holds the data and the length of one `fit`."""

    source: Domain
    target: Domain
    labelled: Domain | None
    steps: int
    batch_size: tuple[int, ...] | None = None
    class_weight: dict[int, float] | None = None


def learns_from_scratch(source: Domain, target: Domain, backbone: str | None) -> bool:
    """Says whether the images are small, and so simple that a new network masters the source."""
    if max(source.typical_side(), target.typical_side()) > LARGEST_SMALL_SIDE:
        return False
    if backbone:
        return not backbones.preset_named(backbone).published

    def trial() -> bool:
        each = max(20, 4000 // len(source.class_names or [""]))
        sample = source.take(some_of_each(source.required_labels(), each, seed=0))
        training, held_out = hold_out(sample, share=0.25)
        model = SourceOnly("digits_cnn", image_size=24, class_names=source.class_names, seed=0)
        model.compile()
        steps = min(500, 100 + len(training))
        model.fit(training, steps_per_epoch=steps, epochs=1, batch_size=32, verbose=0)
        accuracy = model.evaluate(held_out or training, verbose=0)[1]
        # One error is forgiven, or a handful of images could never pass.
        return accuracy + 1 / len(held_out or training) >= LEAST_ACCURACY_FROM_SCRATCH

    return bool(replicas.from_chief(replicas.outside_strategy(trial)))


def direct_model(source: Domain, backbone: str, **options: Any) -> Method:
    repaint = 0.7 if _only_shape_matters(source) else 0
    view = RandomView(zoom=0.3, shift=0.1, shear=0.4, colour=0.15, repaint=repaint)
    model = NeighbourhoodConsistency(backbone, augmentation=view, dropout=0.2, **options)
    model.account.choices.append(
        f"The images are small and simple enough to learn from scratch, so {backbone} is adapted "
        "directly, by neighbourhood consistency."
    )
    if repaint:
        model.account.choices.append(
            "The source is grey and its classes are about equally bright, so training repaints "
            "the images in random colours."
        )
    return model


def direct_plan(model: Method, plan: Plan, empty: np.ndarray) -> Plan:
    """Adds empty frames as labelled target images, since the source's class shares guide it."""
    if not len(empty):
        return replace(plan, steps=DIRECT_STEPS)
    pixels, labels, size = [empty], [np.full(len(empty), _unknown(model))], 4
    if plan.labelled is not None:
        rows = np.resize(np.arange(len(plan.labelled)), max(len(plan.labelled), 7 * len(empty)))
        pixels.append(model.arrays_of(plan.labelled)[rows])
        labels.append(model.task.labels(plan.labelled)[rows])
        size = model.default_batch_size // 2
    labelled = Domain(stack(pixels), np.concatenate(labels), model.class_names)
    sizes = (model.default_batch_size, model.default_batch_size, size)
    return replace(plan, labelled=labelled, steps=DIRECT_STEPS, batch_size=sizes)


def student_model(backbone: str, **options: Any) -> Distillation:
    """Makes a student. A pretrained one moves little, or it does worse on new images."""
    preset = backbones.preset_named(backbone)
    is_tuned = preset.compact and preset.published
    options |= {"dropout": 0.2, "bottleneck_units": 128, "augmentation": None}
    if preset.compact:
        options["augmentation"] = RandomView(zoom=0.25, shift=0.1, colour=0.2)
    if is_tuned:
        options |= {"dropout": 0.5, "backbone_rate": 0.04, "feature_weight": 10.0}
        if options["trainable_blocks"] is None:
            options["trainable_blocks"] = preset.student_blocks
    student = Distillation(backbone, **options)
    for layer in student.backbone.layers if is_tuned else []:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.trainable = False
    student.account.choices.append(f"The student is {backbone}.")
    return student


def answers_of(student: Method, lesson: Lesson, may_reject: bool) -> np.ndarray:
    """Returns the teachers' probabilities in the student's classes, with strangers as unknown."""
    vote, count = lesson.vote, student.num_classes or 0
    answers = np.pad(vote.probabilities, ((0, 0), (0, count - vote.probabilities.shape[1])))
    if may_reject and (is_stranger := find_strangers(vote)).any():
        answers[is_stranger] = np.eye(count)[_unknown(student)]
        student.account.choices.append(
            f"{is_stranger.sum()} of {len(answers)} target images form groups that match no "
            "class of the source, so they are taught as unknown."
        )
    return answers


def student_plan(
    student: Method,
    plan: Plan,
    lesson: Lesson,
    answers: np.ndarray,
    is_taught: np.ndarray,
    empty: np.ndarray,
) -> Plan:
    """Joins the target's taught rows, some of the source's and the empty frames in one domain."""
    one_hot = np.eye(answers.shape[1], dtype=np.float32)
    spare = np.random.default_rng(0).permutation(len(lesson.examples))
    spare = spare[: max(0, FEWEST_TAUGHT - len(plan.target))]
    pixels = [*slices(student.arrays_of(plan.target), 256), empty]
    probabilities = [answers[is_taught], one_hot[[-1] * len(empty)]]
    features = [
        lesson.features[: len(answers)][is_taught],
        np.zeros((len(empty), lesson.features.shape[1]), np.float32),
    ]
    if len(spare):
        examples = lesson.examples.take(spare)
        pixels.append(student.arrays_of(examples))
        probabilities.append(one_hot[examples.required_labels()])
        features.append(lesson.features[len(answers) + spare])
    target = Domain(stack(pixels), name=plan.target.name).with_columns(
        teacher_probabilities=np.concatenate(probabilities),
        teacher_features=np.concatenate(features),
    )
    steps = np.clip(STUDENT_PASSES * len(target) // STUDENT_BATCH[1], FEWEST_STEPS, MOST_STEPS)
    labels, counts = np.unique(plan.source.required_labels(), return_counts=True)
    weights = counts**-0.5 * counts.sum() / np.sqrt(counts).sum()  # Rare classes count for more.
    class_weight = dict(zip(labels.tolist(), weights.tolist(), strict=True))
    return Plan(plan.source, target, plan.labelled, int(steps), STUDENT_BATCH, class_weight)


def without_flat_frames(model: Method, source: Domain, target: Domain) -> tuple[np.ndarray, ...]:
    """Returns the target's rows that show something, and frames to teach as unknown."""
    known, seen = model.arrays_of(source.sample(2000)), model.arrays_of(target)
    is_flat = empty_frames.are_flat(seen, known)
    is_flat &= not is_flat.all()
    count = int(np.clip(EMPTY_SHARE * len(target), 96, 600))
    made = empty_frames.make(known, seen[np.flatnonzero(~is_flat)[:2000]], count, model.seed)
    if is_flat.any():
        model.account.choices.append(
            f"{is_flat.sum()} of {len(target)} target images are blank, and taught as unknown."
        )
    return np.flatnonzero(~is_flat), np.concatenate([made, seen[np.flatnonzero(is_flat)[:count]]])


def _unknown(model: Method) -> int:
    return (model.class_names or []).index(UNKNOWN)


def _only_shape_matters(source: Domain) -> bool:
    """Says whether images are grey, and classes explain under half of their brightness."""
    sample = source.sample(1024)
    pixels, labels = sample.pixels((16, 16)), sample.required_labels()
    brightness = pixels.mean(axis=(1, 2, 3))
    by_class = np.bincount(labels, brightness) / np.maximum(np.bincount(labels), 1)
    return np.ptp(pixels, axis=-1).mean() < 2 and by_class[labels].var() < brightness.var() / 2
