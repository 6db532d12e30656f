"""The three ways to a classifier: taught from a source, updated, or adapted directly."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kerasda.data import Domain
from kerasda.engine import replicas, workers
from kerasda.methods import Method
from kerasda.recipe import memory, pictures, plans, splitting, updating, verdict
from kerasda.recipe.features import OWN, Extractor, OwnFeatures
from kerasda.recipe.job import Job, without
from kerasda.recipe.plans import Plan, Training
from kerasda.recipe.teacher import Examples, Lesson, consult, sample_of

LEAST_SHARE_OF_STEPS, STEPS_PER_CHANGE = 0.4, 4  # An update is as long as it has much to change.
COMPARED_ROWS = 1024


@dataclass(frozen=True)
class Footage:
    """Holds the target, sorted for one run.

    Attributes:
        images: The unlabelled images that show something.
        is_held_out: For each of them, whether training is kept from it.
        labelled: The labelled images that are trained on.
        test: The labelled images that are not.
        empty: The frames that are taught as unknown.
    """

    images: Domain
    is_held_out: np.ndarray
    labelled: Domain | None
    test: Domain | None
    empty: np.ndarray

    @property
    def adapted(self) -> Domain:
        return self.images.take(np.flatnonzero(~self.is_held_out))


def teach(
    student: Method, job: Job, source: Domain, teachers: Mapping[str, Extractor], training: Training
) -> None:
    """Has frozen teachers label the target, and trains the student on that and on the source."""
    footage = _sort_footage(student, job, source, plans.MOST_TARGET_ROWS)
    trained, validation = splitting.hold_out(source)
    examples = replicas.outside_strategy(partial(Examples.from_source, teachers, trained))
    lesson = _consult(student, job, footage, teachers, examples)
    taught = _taught_rows(student, footage, lesson)
    before = pictures.sample_features(student, source, footage.images)
    trained = trained.with_mixed_resampling(student.built_shape[1:3])
    training.run(student, plans.student_plan(trained, taught), validation)
    own = Examples.from_source({OWN: OwnFeatures(student)}, trained)
    _conclude(student, job, footage, lesson, own)
    pictures.record(student, source, footage.images, before)


def update(
    student: Method, job: Job, earlier: Method, training: Training, weights: str | None
) -> None:
    """Teaches an earlier model a new target. Its class statistics stand in for the source."""
    footage = _sort_footage(student, job, None, plans.MOST_TARGET_ROWS)
    teachers, examples = memory.recall(earlier, job.names, weights)
    lesson = _consult(student, job, footage, teachers, examples)
    taught = _taught_rows(student, footage, lesson)
    compared = footage.images.take(np.arange(len(footage.images))[:COMPARED_ROWS])

    def answers_of(model: Method) -> np.ndarray:
        return np.array(model.class_names)[verdict.infer(model, compared, "logits").argmax(axis=1)]

    before = answers_of(earlier)
    if updating.shows_every_class(earlier, lesson, footage.labelled):
        answers = taught.columns["teacher_probabilities"].argmax(axis=1)
        plan = plans.student_plan(Domain(taught.inputs, answers, job.names), taught)
        change = np.mean(before != np.array(job.names)[lesson.answers[: len(before)]])
        share = np.clip(STEPS_PER_CHANGE * change, LEAST_SHARE_OF_STEPS, 1)
        training.run(student, replace(plan, steps=round(share * plan.steps)), None)
        rows = np.zeros((0, student.network.shapes["features"][-1]), np.float32)
        own = Examples({OWN: rows}, np.zeros(0, int))
    else:
        own = updating.rehearse(student, earlier, taught, training)
    _conclude(student, job, footage, lesson, own)
    updating.describe_update(student, earlier, lesson, before, answers_of(student))


def adapt_directly(
    model: Method, job: Job, source: Domain, training: Training, method: str | None
) -> None:
    """Trains the model by its own method: the one that was asked for, or that for small images."""
    footage = _sort_footage(model, job, source, None, is_recipe=not method)
    trained, validation = splitting.hold_out(source)
    domains = (x.with_mixed_resampling(model.built_shape[1:3]) for x in (trained, footage.adapted))
    steps = model.steps_for(trained, footage.images)
    plan = Plan(next(domains), next(domains), footage.labelled, steps)
    if method:
        model.account.choices.append(f"The method is {method}, as asked.")
    else:
        plan = plans.direct_plan(model, plan, footage.empty)
    before = pictures.sample_features(model, source, footage.images)
    training.run(model, plan, validation)
    reference = verdict.Reference.from_own_features(
        model, trained, footage.images, footage.is_held_out
    )
    verdict.judge(model, reference, footage.test)
    extract, examples = OwnFeatures(model), sample_of(trained)
    kept = memory.rows_to_keep(reference.answers, job)
    shown = Examples({OWN: extract(reference.target)[kept]}, reference.answers[kept])
    memory.remember(model, Examples.from_source({OWN: extract}, examples), shown)
    pictures.record(model, source, footage.images, before)


def _sort_footage(
    model: Method, job: Job, source: Domain | None, most_rows: int | None, is_recipe: bool = True
) -> Footage:
    size, order = model.built_shape[1:3], job.target.content_order()
    positions = order[without(job.target, job.labelled if is_recipe else None)[order]][:most_rows]
    images = job.target.take(positions)
    for domain in filter(None, (source, images, job.labelled)):
        # This names all unreadable files at once, before any slow work.
        domain.pixels(size, workers.divided)
    empty = np.zeros((0, *size, 3), np.uint8)
    if job.may_reject and is_recipe:
        kept, empty = plans.without_flat_frames(model, source, images)
        images, positions = images.take(kept), positions[kept]
    labelled, test = splitting.hold_out_labels(job.labelled) if is_recipe else (job.labelled, None)
    return Footage(images, splitting.held_out_rows(images, positions), labelled, test, empty)


def _consult(
    student: Method,
    job: Job,
    footage: Footage,
    teachers: Mapping[str, Extractor],
    examples: Examples,
) -> Lesson:
    # Workers' caches differ, so one may need a teacher's weights while another does not.
    arguments = teachers, examples, footage.images, footage.labelled, job.names, job.descriptions
    lesson = replicas.outside_strategy(partial(consult, *arguments))
    lesson.describe_in(student.account)
    return lesson


def _taught_rows(student: Method, footage: Footage, lesson: Lesson) -> Domain:
    adapted = footage.adapted.with_mixed_resampling(student.built_shape[1:3])
    rows = np.flatnonzero(~footage.is_held_out)
    return plans.taught_rows(student, lesson, adapted, rows, footage.labelled, footage.empty)


def _conclude(student: Method, job: Job, footage: Footage, lesson: Lesson, own: Examples) -> None:
    """Judges and calibrates a taught student, and stores its class statistics."""
    images, count = footage.images, len(footage.images)
    answers, is_doubted = lesson.answers, lesson.vote.is_doubted
    reference = verdict.Reference(
        images, answers[:count], is_doubted[:count], footage.is_held_out, OWN not in lesson.features
    )
    if job.may_reject:
        verdict.reject_the_unfamiliar(student, reference)
    estimate = verdict.judge(student, reference, footage.test)
    if footage.is_held_out.any():
        verdict.calibrate(student, images.take(np.flatnonzero(footage.is_held_out)), estimate.value)
    extract = OwnFeatures(student)
    kept = memory.rows_to_keep(answers[:count], job)
    own_rows = [extract(images.take(kept))] if len(kept) else []
    if footage.labelled:
        labelled = memory.rows_to_keep(answers[count:], job)
        own_rows.append(extract(footage.labelled)[labelled])
        kept = np.r_[kept, count + labelled]
    by_teachers = {name: rows[kept] for name, rows in lesson.features.items()}
    memory.remember(student, lesson.examples, Examples(by_teachers, answers[kept]), kept < count)
    by_student = np.concatenate([own.features[OWN][:0], *own_rows])
    memory.remember(student, own, Examples({OWN: by_student}, answers[kept]))
