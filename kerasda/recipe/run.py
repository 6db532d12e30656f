import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kerasda import backbones
from kerasda.data import Domain
from kerasda.data.classes import UNKNOWN, match_classes, spelling_key
from kerasda.data.conversion import as_domain
from kerasda.data.sampling import some_of_each
from kerasda.engine import replicas
from kerasda.methods import Method, method_named
from kerasda.recipe import pictures, plans, splitting, students, verdict
from kerasda.recipe import teacher as teaching
from kerasda.recipe.checkpoints import Checkpoint
from kerasda.recipe.students import Budget

EPOCHS = 10  # A run of some number of steps is logged and checkpointed this many times.
MOST_SOURCE_ROWS, MOST_TARGET_ROWS = 6000, 10_000  # A student's steps could not use more.


def adapt(
    source: Any,
    target: Any,
    *,
    target_labelled: Any = None,
    class_names: Sequence[str] | None = None,
    describe: Mapping[str, str] | None = None,
    closed_set: bool = False,
    method: str | None = None,
    backbone: str | None = None,
    teacher: str | None = None,
    image_size: int | tuple[int, int] | None = None,
    trainable_blocks: int | None = None,
    steps: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    budget: Budget | None = None,
    weights: str | Path | None = None,
    seed: int = 0,
    checkpoints: str | Path | None = None,
    verbose: int | str = "auto",
) -> Method:
    """Trains a compact classifier for the target, and makes every choice that is left open.

    Large frozen teachers label the target, and a small student learns from them. Small, simple
    images such as digits get a network that is adapted from scratch instead. The outputs are the
    source's classes and then `unknown`. No target label is used except `target_labelled`.
    `model.account` says what was chosen, and whether the model is fit to ship.

    Args:
        source: Labelled images, of any kind that `Method.fit` takes.
        target: Images from where the model will run.
        target_labelled: A few labelled images from there.
        class_names: What the source's labels stand for, if they are bare numbers.
        describe: Words for the classes whose names do not say what they look like, by name.
        closed_set: Whether to leave out the output `unknown`, as a given `method` also does.
        method: A key of `kerasda.methods.METHODS` or `package.module:Class`, to use in place of
            the recipe.
        backbone: The name of the network that is returned.
        teacher: The names of the recipe's frozen teachers, with commas between them.
        image_size: The side of the model's input, or its height and width.
        trainable_blocks: How many of the backbone's last blocks learn.
        steps: The length of training.
        epochs: The length of training, in passes over the larger domain.
        batch_size: The size of each domain's batches.
        budget: A `kerasda_export.Budget`. The backbone and the image size are chosen to fit it.
        weights: A folder of pretrained weights, in place of the Hugging Face Hub.
        seed: The same seed gives the same model on the same machine.
        checkpoints: A folder for progress. The same call goes on from what it holds.
        verbose: As in `keras.Model.fit`.
    """
    if method is not None:
        method_named(method)
    if method and teacher:
        raise ValueError("Only the default recipe has a teacher: give a method or a teacher")
    if steps and epochs:
        raise ValueError("Give the length of training in steps or in epochs, not both")
    teachers = [name.strip() for name in teacher.split(",")] if teacher else teaching.TEACHERS
    for name in filter(None, (backbone, *teachers)):
        backbones.preset_named(name)
    may_reject = not (closed_set or method)
    source, target, labelled, names = _read(
        source, target, target_labelled, class_names, may_reject
    )
    described = match_classes([*(describe or {})], source.class_names or [], "`describe`")
    descriptions = dict(zip(described, (describe or {}).values(), strict=True))
    model_options: dict[str, Any] = {
        "trainable_blocks": trainable_blocks,
        "weights": weights and str(weights),
        "seed": seed,
    }
    callbacks = []
    if checkpoints:
        settings = {"method": method, "backbone": backbone, "teacher": teacher, **model_options}
        settings |= {"image_size": image_size, "steps": steps, "epochs": epochs}
        settings |= {"batch_size": batch_size, "budget": budget and repr(budget)}
        settings |= {"describe": describe, "closed_set": closed_set, "class_names": names}
        callbacks.append(Checkpoint(Path(checkpoints), settings, [source, target, labelled]))
        if budget and (chosen := callbacks[0].run["chosen"]):
            backbone, image_size, budget = chosen["backbone"], chosen["image_size"], None

    from_scratch = plans.learns_from_scratch(source, target, backbone)
    is_taught = not method and bool(teacher or not from_scratch)
    make: Any = plans.student_model if is_taught else partial(plans.direct_model, source)
    make = partial(method_named(method) if method else make, class_names=names, **model_options)
    candidates = students.candidates(backbone, image_size, from_scratch, is_taught, budget)
    # It is made first, so that wrong settings are found before the teachers' slow pass.
    model = students.first_to_fit(candidates, make, budget, target)
    size = model.built_shape[1:3]

    if is_taught:
        each = max(100, MOST_SOURCE_ROWS // len(names))
        source = source.take(np.sort(some_of_each(source.required_labels(), each, seed=0)))
    positions = target.content_order()[: MOST_TARGET_ROWS if is_taught else None]
    target = target.take(positions)
    for domain in filter(None, (source, target, labelled)):
        domain.pixels(
            size
        )  # Names all unreadable files at once, and each part inherits the result.
    empty = np.zeros((0, *size, 3), np.uint8)
    if may_reject:
        kept, empty = plans.without_flat_frames(model, source, target)
        target, positions = target.take(kept), positions[kept]
    is_held_out = splitting.held_out_rows(target, positions)
    training, validation = splitting.hold_out(source)
    labelled, test = splitting.hold_out_labels(labelled, method)
    adapted = target.take(np.flatnonzero(~is_held_out))
    training, adapted = (domain.with_mixed_resampling(size) for domain in (training, adapted))
    plan = plans.Plan(training, adapted, labelled, model.default_steps)

    if is_taught:
        # Workers' caches differ, so one may need a teacher's weights while another does not.
        arguments = teachers, training, target, labelled, descriptions, model_options["weights"]
        lesson = replicas.outside_strategy(partial(teaching.consult, *arguments))
        lesson.describe_in(model.account)
        answers = plans.answers_of(model, lesson, may_reject)
        plan = plans.student_plan(model, plan, lesson, answers, ~is_held_out, empty)
    elif method:
        model.account.choices.append(f"The method is {method}, as asked.")
    else:
        plan = plans.direct_plan(model, plan, empty)

    before = pictures.sample_features(model, source, target)
    steps = steps or plan.steps
    model.fit(
        plan.source,
        target=plan.target,
        target_labelled=plan.labelled,
        validation_data=validation,
        class_weight=plan.class_weight,
        batch_size=batch_size or plan.batch_size,
        epochs=epochs,
        steps=None if epochs else steps,
        steps_per_epoch=None if epochs else math.ceil(steps / EPOCHS),
        callbacks=callbacks,
        verbose=verbose,
    )
    if validation:
        model.account.source_validation_accuracy = model.account.history["val_accuracy"][-1]
    if is_taught:
        reference = verdict.Reference.from_vote(target, lesson.vote, is_held_out, answers)
    else:
        reference = verdict.Reference.from_own_features(model, training, target, is_held_out)
    estimate = verdict.judge(model, reference, test)
    if is_taught and is_held_out.any():
        verdict.calibrate(model, target.take(np.flatnonzero(is_held_out)), estimate.value)
    pictures.record(model, source, target, before)
    return model


def _read(
    source: Any, target: Any, labelled: Any, given_names: Sequence[str] | None, may_reject: bool
) -> tuple[Domain, Domain, Domain | None, list[str]]:
    """Returns the domains and the model's class names, and finds any faults in the labels."""
    source = as_domain(source, "`source`", rank=3, labelled=True)
    source = source.with_classes(list(given_names) if given_names else None)
    source.require_several_classes()
    names = source.class_names or []
    if may_reject:
        known = [name for name in names if spelling_key(name) != UNKNOWN]
        names = [*known, UNKNOWN]
        if len(known) < len(source.class_names or []):
            source = source.with_classes(names)
    if labelled is not None:
        labelled = as_domain(labelled, "`target_labelled`", 3, labelled=True).with_classes(names)
    target = as_domain(target, "`target`", rank=3, labelled=False).unlabelled()
    return source, target, labelled, names
