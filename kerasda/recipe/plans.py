"""Chooses the model that `adapt` trains, and the rows that it trains on."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import keras
import numpy as np

from kerasda import backbones
from kerasda.backbones.presets import MODEL_PREFIX
from kerasda.data import Domain
from kerasda.data.classes import UNKNOWN
from kerasda.data.sampling import some_of_each
from kerasda.data.storage import slices, stack
from kerasda.engine import replicas
from kerasda.layers import RandomView
from kerasda.methods import Distillation, Method, NeighbourhoodConsistency, SourceOnly
from kerasda.recipe import empty_frames
from kerasda.recipe.checkpoints import Checkpoint
from kerasda.recipe.splitting import hold_out
from kerasda.recipe.teacher import Lesson

LARGEST_SMALL_SIDE = 64
LEAST_ACCURACY_FROM_SCRATCH = 0.93
DIRECT_STEPS = 2500
STUDENT_BATCH = (8, 24)
STUDENT_UNITS = 96  # A wider head would take the default int8 file past 3 MB.
STUDENT_PASSES = 8  # The student sees each target image this often, within the limits below.
FEWEST_STEPS, MOST_STEPS = 400, 3000
FEWEST_TAUGHT = 600  # A smaller target is filled up from the source, or it is learned by heart.
EMPTY_SHARE = 0.08
MOST_SOURCE_ROWS, MOST_TARGET_ROWS = 6000, 10_000  # A student's steps could not use more.
FEWEST_REPEATS, MOST_REPEATS = 2, 8  # A labelled target image is taught this often in a pass.
EPOCHS = 10  # A run of some number of steps is logged and checkpointed this many times.


@dataclass(frozen=True)
class Plan:
    """Holds the data and the length of one `fit`."""

    source: Domain
    target: Domain | None
    labelled: Domain | None
    steps: int
    batch_size: tuple[int, ...] | None = None
    class_weight: dict[int, float] | None = None


@dataclass(frozen=True)
class Training:
    """Holds what the user has said about `fit`, which overrides a plan."""

    steps: int | None
    epochs: int | None
    batch_size: int | None
    verbose: int | str
    checkpoint: Checkpoint | None = None

    def for_stage(self, stage: int) -> Self:
        """Returns the settings for one of several fits, each of which has its planned length."""
        checkpoint = self.checkpoint and self.checkpoint.for_stage(stage)
        return replace(self, steps=None, epochs=None, checkpoint=checkpoint)

    def run(self, model: Method, plan: Plan, validation: Domain | None) -> None:
        steps = self.steps or plan.steps
        model.fit(
            plan.source,
            target=plan.target,
            target_labelled=plan.labelled,
            validation_data=validation,
            validation_freq=[self.epochs or math.ceil(steps / math.ceil(steps / EPOCHS))],
            class_weight=plan.class_weight,
            batch_size=self.batch_size or plan.batch_size,
            epochs=self.epochs,
            steps=None if self.epochs else steps,
            steps_per_epoch=None if self.epochs else math.ceil(steps / EPOCHS),
            callbacks=[self.checkpoint] if self.checkpoint else [],
            verbose=self.verbose,
        )
        if validation:
            model.account.source_validation_accuracy = model.account.history["val_accuracy"][-1]
            model.account.source_validation_images = len(validation)


def learns_from_scratch(source: Domain, target: Domain, backbone: str | None) -> bool:
    """Says whether the images are small, and so simple that a new network masters the source."""
    if max(source.typical_side(), target.typical_side()) > LARGEST_SMALL_SIDE:
        return False
    if backbone:
        return not backbones.preset_named(backbone).published

    def trial() -> bool:
        each = max(20, 4000 // len(np.unique(source.required_labels())))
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


def student_model(backbone: str | keras.Model, **options: Any) -> Distillation:
    """Makes a student. A pretrained one moves little, or it does worse on new images."""
    name = backbone if isinstance(backbone, str) else backbone.name.removeprefix(MODEL_PREFIX)
    preset = backbones.preset_named(name)
    is_tuned = preset.compact and preset.published
    options = {"dropout": 0.2, "bottleneck_units": STUDENT_UNITS, "augmentation": None} | options
    if preset.compact:
        options["augmentation"] = RandomView(zoom=0.25, shift=0.1, colour=0.2)
    if is_tuned:
        options |= {"dropout": 0.5, "backbone_rate": 0.04, "feature_weight": 10.0}
        if isinstance(backbone, str) and options["trainable_blocks"] is None:
            options["trainable_blocks"] = preset.student_blocks
    student = Distillation(backbone, **options)
    for layer in student.backbone.layers if is_tuned else []:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.trainable = False
    student.account.choices.append(f"The student is {name}.")
    return student


def taught_rows(
    student: Method,
    lesson: Lesson,
    adapted: Domain,
    rows: np.ndarray,
    labelled: Domain | None,
    empty: np.ndarray,
) -> Domain:
    """Joins all that the student imitates in one domain, with the teachers' columns.

    Args:
        student: The model that is taught.
        lesson: The teachers' answers.
        adapted: The unlabelled target images that are taught.
        rows: Their positions in the lesson.
        labelled: The labelled ones, which come last there. Those of a rare class repeat more often.
        empty: The frames that are taught as unknown.
    """
    answers, features = lesson.vote.probabilities, lesson.joined_features()
    one_hot = np.eye(answers.shape[1], dtype=np.float32)
    parts = [(student.arrays_of(adapted), answers[rows], features[rows])]
    parts.append((empty, one_hot[[-1] * len(empty)], 0 * features[[0] * len(empty)]))
    if labelled:
        counts = np.bincount(lesson.answers)
        repeats = np.median(counts[counts > 0]) / counts[labelled.required_labels()]
        own = np.arange(len(labelled)).repeat(
            repeats.clip(FEWEST_REPEATS, MOST_REPEATS).astype(int)
        )
        places = len(answers) - len(labelled) + own
        parts.append((student.arrays_of(labelled.take(own)), answers[places], features[places]))
    if (examples := lesson.examples.images) and len(rows) < FEWEST_TAUGHT:
        own = np.random.default_rng(0).permutation(len(examples))[: FEWEST_TAUGHT - len(rows)]
        truth = one_hot[examples.required_labels()[own]]
        parts.append((student.arrays_of(examples.take(own)), truth, features[len(answers) + own]))
    pixels, probabilities, imitated = zip(*parts, strict=True)
    images = stack(some for each in pixels for some in slices(each, 256))
    return Domain(images, name=adapted.name).with_columns(
        teacher_probabilities=np.concatenate(probabilities),
        teacher_features=np.concatenate(imitated),
    )


def student_plan(source: Domain, taught: Domain) -> Plan:
    steps = np.clip(STUDENT_PASSES * len(taught) // STUDENT_BATCH[1], FEWEST_STEPS, MOST_STEPS)
    labels, counts = np.unique(source.required_labels(), return_counts=True)
    weights = counts**-0.5 * counts.sum() / np.sqrt(counts).sum()  # Rare classes count for more.
    class_weight = dict(zip(labels.tolist(), weights.tolist(), strict=True))
    return Plan(source, taught, None, int(steps), STUDENT_BATCH, class_weight)


def without_flat_frames(
    model: Method, source: Domain | None, target: Domain
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the target's rows that show something, and frames to teach as unknown."""
    seen = model.arrays_of(target)
    known = model.arrays_of((source or target).sample(2000))

    def rejects(frames: np.ndarray) -> np.ndarray:
        """Without the source, only the earlier model knows which kinds of frame it labelled."""
        logits = model.target_network.infer({"inputs": frames}, ["logits"])[0]
        return logits.argmax(axis=1) == _unknown(model)

    is_flat = empty_frames.are_flat(seen, known if source else None)
    if not source and is_flat.any():
        is_flat[is_flat] = rejects(seen[is_flat])
    is_flat &= not is_flat.all()
    count = int(np.clip(EMPTY_SHARE * len(target), 96, 600))
    made = empty_frames.make(known, seen[np.flatnonzero(~is_flat)[:2000]], count, model.seed)
    if not source and len(made):
        made = made[rejects(made)]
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
