"""Makes a student of a model that was shipped, and says what the update has changed."""

from collections import Counter
from dataclasses import replace

import keras
import numpy as np

from kerasda import backbones
from kerasda.data import Domain
from kerasda.data.classes import UNKNOWN
from kerasda.data.storage import slices, stack
from kerasda.methods import Distillation, Method
from kerasda.recipe import memory, plans
from kerasda.recipe.features import OWN, OwnFeatures, feature_backbone
from kerasda.recipe.teacher import Examples, Lesson

FEWEST_TO_RELEARN = 5  # The backbone learns only if each class has a label or this many images.
REHEARSED_A_CLASS, MOST_REHEARSED = 200, 20_000
REHEARSAL_STEPS, REHEARSAL_RATE, REHEARSAL_BATCH = 600, 1e-3, (64, 32)
AUGMENTED_ROWS = 2000
SAME_CAMERA = 0.2  # Two samples of one camera drift apart by less than this.


def student_of(earlier: Method, names: list[str], seed: int) -> Distillation:
    """Makes a student that starts as the earlier model, with an output for each of `names`."""
    backbone, head = earlier.target_parts()
    if backbones.preset_of(backbone) is None:
        raise ValueError("Only a model with a named backbone can be updated")
    student = plans.student_model(
        backbone, class_names=names, seed=seed, bottleneck_units=earlier.bottleneck_units
    )
    student.compile()
    weights = {layer.name: layer.get_weights() for layer in head.layers}
    places = memory.places_in(names, earlier)
    for layer in student.head.layers:
        new, old = layer.get_weights(), weights.get(layer.name, [])
        if layer.name == "logits" and len(old) == len(new) and len(old[0]) == len(new[0]):
            for widened, learned in zip(new, old, strict=True):
                widened[...] = learned.mean(axis=-1, keepdims=True)
                widened[..., places] = learned
            layer.set_weights(new)
        elif [x.shape for x in new] == [x.shape for x in old]:
            layer.set_weights(old)
    if hasattr(earlier, "projection") and hasattr(student, "projection"):
        student.projection.set_weights(earlier.projection.get_weights())
    return student


def shows_every_class(earlier: Method, lesson: Lesson, labelled: Domain | None) -> bool:
    """Says whether the backbone may learn. It would forget a class that it no longer saw."""
    known = sum(name != UNKNOWN for name in earlier.class_names or [])
    counts = np.bincount(lesson.answers, minlength=known)[:known]
    has_label = np.isin(range(known), labelled.required_labels() if labelled else [])
    return bool(np.all(has_label | (counts >= max(FEWEST_TO_RELEARN, counts.mean() / 10))))


def rehearse(
    student: Method, earlier: Method, taught: Domain, training: plans.Training
) -> Examples:
    """Trains the head alone, on the footage and on features drawn from each class's statistics.

    Returns those drawn features, which still hold for the unchanged backbone.
    """
    statistics = memory.statistics_of(earlier, student.class_names or [])[OWN]
    rows, labels = statistics.draw(min(REHEARSED_A_CLASS, MOST_REHEARSED // len(statistics.means)))
    rehearsed = rows + (np.arange(len(rows)) % 2)[:, None].astype(np.float32) * statistics.offset
    extract, pixels = OwnFeatures(student), student.arrays_of(taught)
    views = [extract(taught)]
    for _ in range(min(4, AUGMENTED_ROWS // len(taught)) if student.augmentation else 0):
        batches = (student.augment({"inputs": x})["inputs"] for x in slices(pixels, 32))
        views.append(extract(Domain(stack(np.asarray(batch, np.uint8) for batch in batches))))
    answers = np.tile(taught.columns["teacher_probabilities"], (len(views), 1))
    head = Distillation(
        feature_backbone(rows.shape[1]),
        head=student.head,
        class_names=student.class_names,
        teacher=answers,
        seed=student.seed,
    )
    head.compile(keras.optimizers.Adam(REHEARSAL_RATE), anneal=True)
    source, target = Domain(rehearsed, labels, student.class_names), Domain(np.concatenate(views))
    plan = plans.Plan(source, target, None, REHEARSAL_STEPS, REHEARSAL_BATCH)
    replace(training, checkpoint=None).run(head, plan, None)
    student.account.history = head.account.history
    student.account.choices.append(
        "The footage lacks some classes, so the backbone stays as it was. The head learns from the "
        "footage, and rehearses every class from its statistics."
    )
    return Examples({OWN: rows}, labels)


def describe_update(
    student: Method, earlier: Method, lesson: Lesson, before: np.ndarray, after: np.ndarray
) -> None:
    """Writes the drift, and the answers that changed on a sample of the footage, in the account."""
    statistics = memory.statistics_of(earlier, student.class_names or [])
    drift = np.mean([statistics[n].drift(x, lesson.answers) for n, x in lesson.features.items()])
    has_moved = drift**2 > SAME_CAMERA**2 + 1 / len(lesson.answers)  # Few rows drift by chance.
    changes = [
        f"The footage has drifted by {drift:.2f} of the spread within a class, "
        + ("so it differs from the last." if has_moved else "so it is much like the last.")
    ]
    pairs = Counter((old, new) for old, new in zip(before, after, strict=True) if old != new)
    changes.append(f"The answer has changed on {pairs.total()} of {len(before)} of its images.")
    changes += [
        f"{count} of {np.sum(before == old)} that were {str(old)!r} are now {str(new)!r}."
        for (old, new), count in pairs.most_common(3)
    ]
    student.account.update = {"drift": round(float(drift), 3), "changes": changes}
