"""Chooses the model that `adapt` trains."""

from typing import Any, NamedTuple

import keras
import numpy as np

from kerasda import backbones
from kerasda.account import TrainingAccount
from kerasda.data import Domain, images
from kerasda.engine import replicas
from kerasda.layers import RandomView
from kerasda.methods import Distillation, Method, NeighbourhoodConsistency, method_named
from kerasda.recipe import students
from kerasda.recipe.features import FeatureExtractor
from kerasda.recipe.teacher import label_target

LARGEST_SMALL_SIDE = 64
TEACHER = "dinov2_base"
STUDENT_BLOCKS = 7
STUDENT_BATCH = (8, 24)
STUDENT_PASSES = 8  # Over the target, within the limits below.
FEWEST_STEPS, MOST_STEPS = 400, 3000


class Plan(NamedTuple):
    model: Method
    target: Domain
    steps: int | None = None
    batch_size: tuple[int, int] | None = None


def choose(
    source: Domain,
    target: Domain,
    labelled: Domain | None,
    account: TrainingAccount,
    budget: students.Budget | None,
    *,
    method: str | None,
    backbone: str | None,
    teacher: str | None,
    **options: Any,
) -> Plan:
    side = max(images.typical_side(domain.sample(16).inputs) for domain in (source, target))
    is_small = side <= LARGEST_SMALL_SIDE
    has_teacher = method is None and (teacher is not None or not is_small)
    options["class_names"] = source.class_names
    candidates = students.candidates(backbone, options.pop("image_size"), is_small, has_teacher)

    def make(backbone: str, image_size: int | None) -> Method:
        settings: dict[str, Any] = options | {"image_size": image_size}
        if method:
            return method_named(method)(backbone, **settings)
        return _student(backbone, settings) if has_teacher else _direct(source, backbone, settings)

    # It is made first, so that wrong settings are found before the teacher's slow pass.
    model, backbone = students.first_to_fit(candidates, make, budget, target, account)
    if method:
        account.choices.append(f"{method} on {backbone}, as asked.")
        return Plan(model, target)
    if isinstance(model, Distillation):
        target = _teach(
            model, source, target, labelled, teacher or TEACHER, options["weights"], account
        )
        account.choices.append(
            f"The student is {backbone}, taught by source labels and the teacher's."
        )
        steps = np.clip(STUDENT_PASSES * len(target) // STUDENT_BATCH[1], FEWEST_STEPS, MOST_STEPS)
        return Plan(model, target, int(steps), STUDENT_BATCH)
    account.choices.append(
        f"The images are about {side} pixels a side, too few for a pretrained teacher, so "
        f"{backbone} is adapted directly, by neighbourhood consistency."
    )
    if model.augmentation and model.augmentation.repaint:
        account.choices.append(
            "The source is grey and its classes are about equally bright, so training repaints "
            "the images in random colours."
        )
    return Plan(model, target, steps=2500)


def _direct(source: Domain, backbone: str, options: dict[str, Any]) -> Method:
    repaint = 0.7 if _only_shape_matters(source) else 0
    view = RandomView(zoom=0.3, shift=0.1, shear=0.4, colour=0.15, repaint=repaint)
    return NeighbourhoodConsistency(backbone, augmentation=view, dropout=0.2, **options)


def _only_shape_matters(source: Domain) -> bool:
    """Whether images are grey, and classes explain under half of their variance in brightness."""
    sample = source.sample(1024)
    pixels, labels = sample.pixels((16, 16)), sample.required_labels()
    brightness = pixels.mean(axis=(1, 2, 3))
    by_class = np.bincount(labels, brightness) / np.maximum(np.bincount(labels), 1)
    return np.ptp(pixels, axis=-1).mean() < 2 and by_class[labels].var() < brightness.var() / 2


def _student(backbone: str, options: dict[str, Any]) -> Distillation:
    """A pretrained one moves little and keeps its statistics, or it does worse on new images."""
    preset = backbones.preset_named(backbone)
    options |= {"dropout": 0.2, "bottleneck_units": 128, "augmentation": None}
    if preset.compact:
        options["augmentation"] = RandomView(zoom=0.25, shift=0.1, colour=0.2)
    if not (preset.compact and preset.published):
        return Distillation(backbone, **options)
    if options["trainable_blocks"] is None:
        options["trainable_blocks"] = STUDENT_BLOCKS
    options |= {"dropout": 0.5, "backbone_rate": 0.04, "feature_weight": 10.0}
    student = Distillation(backbone, **options)
    for layer in student.backbone.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.trainable = False
    return student


def _teach(
    student: Distillation,
    source: Domain,
    target: Domain,
    labelled: Domain | None,
    teacher: str,
    weights: str | None,
    account: TrainingAccount,
) -> Domain:
    extract = FeatureExtractor(teacher, weights)
    account.choices.append(f"The teacher is {teacher}, frozen.")
    for domain in filter(None, (source, target, labelled)):
        student.arrays_of(domain)  # Names any unreadable files before the slow pass.

    def features(domain: Domain) -> Domain:
        return domain.with_inputs(extract(domain))

    order = target.content_order()

    def label() -> np.ndarray:
        domains = features(source), features(target.take(order)), labelled and features(labelled)
        return label_target(*domains, student.seed, account)

    # Workers' caches differ, so one may need the teacher's weights while another does not.
    wanted = replicas.outside_strategy(label)
    return target.with_columns(
        teacher_probabilities=wanted[np.argsort(order)].astype(np.float32),
        teacher_features=extract(target),
    )
