from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kerasda import backbones
from kerasda.data.classes import UNKNOWN, listed
from kerasda.data.sampling import some_of_each
from kerasda.methods import Method, method_named
from kerasda.recipe import job as jobs
from kerasda.recipe import memory, plans, routes, segmentation, students, updating
from kerasda.recipe.checkpoints import Checkpoint
from kerasda.recipe.features import FeatureExtractor
from kerasda.recipe.students import Budget
from kerasda.recipe.teacher import TEACHERS


def adapt(
    source: Any = None,
    target: Any = None,
    *,
    from_bundle: str | Path | None = None,
    target_labelled: Any = None,
    class_names: Sequence[str] | None = None,
    describe: Mapping[str, str] | str | Path | None = None,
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
    """Trains a compact model for the target, and makes every choice that is left open.

    Large frozen teachers label the target, and a small student learns from them. Small, simple
    images such as digits get a network that is adapted from scratch instead. The outputs are the
    source's classes and then `unknown`. No target label is used except `target_labelled`.
    `model.account` says what was chosen, and whether the model is fit to ship. A source with masks
    gives a segmenter.

    Args:
        source: Labelled images, of any kind that `Method.fit` takes.
        target: Images from where the model will run.
        from_bundle: The folder of an earlier run. Its model is updated with no `source`, and its
            classes keep their order. With a `source`, only that order is taken from it.
        target_labelled: A few labelled images from there. They correct the teachers. The label
            `unknown` teaches rejection, and a new name adds a class.
        class_names: What the source's labels stand for, if they are bare numbers.
        describe: Words for the classes whose names do not say what they look like, by name, or
            a CSV file of `name,description`.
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
    network: dict[str, Any] = {"method": method, "backbone": backbone, "image_size": image_size}
    chosen = network | {"teacher": teacher, "trainable_blocks": trainable_blocks}
    teachers = [name.strip() for name in teacher.split(",")] if teacher else TEACHERS
    _check_options(chosen, teachers, steps, epochs)
    if target is None or (source is None and not from_bundle):
        raise ValueError("Give a target, and a source or a bundle to start from (--from)")
    earlier = memory.open_bundle(from_bundle) if from_bundle else None
    was_closed = earlier is not None and UNKNOWN not in (earlier.class_names or [])
    if earlier and source is None:
        closes = {"closed_set": True} if closed_set and not was_closed else {}
        _check_update(earlier, str(from_bundle), chosen | closes)
    may_reject = not (closed_set or method or (was_closed and source is None))
    job = jobs.read(
        source, target, target_labelled, earlier, class_names, describe, may_reject, not method
    )
    folder = str(weights) if weights else None
    training = plans.Training(steps, epochs, batch_size, verbose)
    if checkpoints:
        settings = chosen | {"steps": steps, "epochs": epochs, "batch_size": batch_size}
        settings |= {"weights": folder, "seed": seed, "budget": budget and repr(budget)}
        settings |= {"describe": job.descriptions, "class_names": job.names}
        settings["from_bundle"] = from_bundle and str(from_bundle)
        checkpoint = Checkpoint(Path(checkpoints), settings, job.domains)
        training = replace(training, checkpoint=checkpoint)
        if budget and (fitted := checkpoint.run["chosen"]):
            backbone, image_size, budget = fitted["backbone"], fitted["image_size"], None

    options: dict[str, Any] = {
        "trainable_blocks": trainable_blocks,
        "weights": folder,
        "seed": seed,
    }
    if job.source is not None and job.source.has_masks:
        network |= {"backbone": backbone, "image_size": image_size}
        model = segmentation.choose_model(job, job.source, budget, **network, **options)
        segmentation.train(model, job, job.source, training, method, teacher, folder)
    elif job.source is not None:
        from_scratch = plans.learns_from_scratch(job.source, job.target, backbone)
        is_taught = not method and bool(teacher or not from_scratch)
        make: Any = plans.student_model if is_taught else partial(plans.direct_model, job.source)
        make = partial(method_named(method) if method else make, class_names=job.names, **options)
        candidates = students.candidates(backbone, image_size, from_scratch, is_taught, budget)
        # It is made first, so that wrong settings are found before the teachers' slow pass.
        model = students.first_to_fit(candidates, make, budget, job.target)
        if is_taught:
            each = max(100, plans.MOST_SOURCE_ROWS // len(job.names))
            some = job.source.take(np.sort(some_of_each(job.source.required_labels(), each, 0)))
            extractors = {name: FeatureExtractor(name, folder) for name in teachers}
            routes.teach(model, job, some, extractors, training)
        else:
            routes.adapt_directly(model, job, job.source, training, method)
    elif earlier:
        model = updating.student_of(earlier, job.names, seed)
        routes.update(model, job, earlier, training, folder)
    if job.added:
        model.account.choices.append(f"The labels add the classes {listed(job.added)}.")
    memory.note_images(model, job, earlier if source is None else None)
    return model


def _check_options(
    chosen: dict[str, Any], teachers: Sequence[str], steps: int | None, epochs: int | None
) -> None:
    if chosen["method"] is not None:
        method_named(chosen["method"])
    if chosen["method"] and chosen["teacher"]:
        raise ValueError("Only the default recipe has a teacher: give a method or a teacher")
    if steps and epochs:
        raise ValueError("Give the length of training in steps or in epochs, not both")
    for name in filter(None, (chosen["backbone"], *teachers)):
        backbones.preset_named(name)


def _check_update(earlier: Method, bundle: str, chosen: dict[str, Any]) -> None:
    if not earlier.account.statistics:
        raise ValueError(f"{bundle} has no class statistics to stand in for a source: add --source")
    if given := [name for name, value in chosen.items() if value is not None]:
        option = given[0].replace("_", "-")
        raise ValueError(f"An update keeps the bundle's model: --{option} needs --source")
