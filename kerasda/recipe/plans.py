"""Chooses the model that `adapt` trains."""

from typing import Any, NamedTuple

import numpy as np

from kerasda import backbones
from kerasda.account import Account
from kerasda.data import Domain, images
from kerasda.layers import RandomView
from kerasda.methods import METHODS, Distillation, Method, NeighbourhoodConsistency
from kerasda.recipe.features import FeatureExtractor
from kerasda.recipe.teacher import label_target

LARGEST_SMALL_SIDE = 64
TEACHER = "dinov2_base"
STUDENT = "mobilenet_v2"
STUDENT_SIDE = 160
STUDENT_BLOCKS = 7


class Plan(NamedTuple):
    model: Method
    steps: int | None = None
    batch_size: tuple[int, int] | None = None


def choose(
    source: Domain,
    target: Domain,
    labelled: Domain | None,
    account: Account,
    *,
    method: str | None,
    backbone: str | None,
    teacher: str | None,
    **options: Any,
) -> Plan:
    side = max(images.typical_side(domain.sample(16).inputs) for domain in (source, target))
    is_small = side <= LARGEST_SMALL_SIDE
    backbone = backbone or ("digits_cnn" if is_small else STUDENT)
    is_pretrained = backbones.preset_named(backbone).repository is not None
    if is_small and not is_pretrained:
        options["image_size"] = options["image_size"] or 32
    options["class_names"] = source.class_names
    if method:
        account.choices.append(f"{method} on {backbone}, as asked.")
        return Plan(METHODS[method](backbone, **options))
    if is_small and teacher is None:
        account.choices.append(
            f"The images are about {side} pixels a side, too few for a pretrained teacher, so "
            f"{backbone} is adapted directly, by neighbourhood consistency."
        )
        return _for_small_images(source, backbone, account, options)
    return _for_photos(source, target, labelled, backbone, teacher or TEACHER, account, options)


def _for_small_images(
    source: Domain, backbone: str, account: Account, options: dict[str, Any]
) -> Plan:
    is_shape = _only_shape_matters(source)
    if is_shape:
        account.choices.append(
            "The source is grey and its classes are about equally bright, so training repaints "
            "the images in random colours."
        )
    view = RandomView(
        zoom=0.3, shift=0.1, shear=0.3, bend=0.15, colour=0.15, repaint=0.7 if is_shape else 0
    )
    return Plan(NeighbourhoodConsistency(backbone, augmentation=view, dropout=0.2, **options), 2500)


def _only_shape_matters(source: Domain) -> bool:
    """Whether images are grey, and classes explain under half of their variance in brightness."""
    sample = source.sample(1024)
    pixels, labels = sample.pixels((16, 16)), sample.required_labels()
    brightness = pixels.mean(axis=(1, 2, 3))
    by_class = np.bincount(labels, brightness) / np.maximum(np.bincount(labels), 1)
    return np.ptp(pixels, axis=-1).mean() < 2 and by_class[labels].var() < brightness.var() / 2


def _for_photos(
    source: Domain,
    target: Domain,
    labelled: Domain | None,
    backbone: str,
    teacher: str,
    account: Account,
    options: dict[str, Any],
) -> Plan:
    preset = backbones.preset_named(backbone)
    if preset.compact:
        options["image_size"] = options["image_size"] or STUDENT_SIDE
    if preset.compact and preset.repository and options["trainable_blocks"] is None:
        options["trainable_blocks"] = STUDENT_BLOCKS
    view = RandomView(zoom=0.25, shift=0.1, colour=0.2) if preset.compact else None
    # Made first, so that wrong settings are found before the teacher's slow pass.
    student = Distillation(
        backbone, augmentation=view, dropout=0.2, bottleneck_units=128, **options
    )
    extract = FeatureExtractor(teacher, options["weights"])
    account.choices.append(f"The teacher is {teacher}, frozen.")
    for domain in (source, target, labelled):
        if domain:
            student.arrays_of(domain)

    def features(domain: Domain) -> Domain:
        return domain.with_inputs(extract(domain))

    order = target.content_order()
    wanted = label_target(
        features(source),
        features(target.take(order)),
        labelled and features(labelled),
        options["seed"],
        account,
    )
    student.learn_from(wanted[np.argsort(order)])
    account.choices.append(f"The student is {backbone}, taught by source labels and the teacher's.")
    return Plan(student, steps=800, batch_size=(16, 48))
