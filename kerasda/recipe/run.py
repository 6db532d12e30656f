import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kerasda import backbones
from kerasda.account import TrainingAccount
from kerasda.data import Domain
from kerasda.data.conversion import as_domain
from kerasda.methods import Method, method_named
from kerasda.recipe import pictures, plans
from kerasda.recipe.checkpoints import Checkpoint
from kerasda.recipe.splitting import hold_out
from kerasda.recipe.students import Budget

EPOCHS = 10  # A run of some number of steps is logged and checkpointed this many times.


def adapt(
    source: Any,
    target: Any,
    *,
    target_labelled: Any = None,
    class_names: Sequence[str] | None = None,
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

    Photos get a large frozen teacher, which is adapted on its features and then distilled. Images
    of up to 64 pixels a side get a small network that is adapted from scratch. No target label is
    used except `target_labelled`. `model.account` says what was chosen.

    Args:
        source: Labelled images, of any kind that `Method.fit` takes.
        target: Images from where the model will run.
        target_labelled: A few labelled images from there.
        class_names: What the source's labels stand for, if they are bare numbers.
        method: A key of `kerasda.methods.METHODS` or `package.module:Class`, to use in place of
            the recipe.
        backbone: The name of the network that is returned.
        teacher: The name of the recipe's frozen trunk.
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
    if backbone is not None:
        backbones.preset_named(backbone)
    source, target, labelled = _read(source, target, target_labelled, class_names)
    options: dict[str, Any] = {
        "method": method,
        "backbone": backbone,
        "teacher": teacher,
        "image_size": image_size,
        "trainable_blocks": trainable_blocks,
        "weights": weights and str(weights),
        "seed": seed,
    }
    run = options | {"steps": steps, "epochs": epochs, "batch_size": batch_size}
    run["budget"] = budget and repr(budget)
    callbacks = (
        [Checkpoint(Path(checkpoints), run, [source, target, labelled])] if checkpoints else []
    )

    if budget and callbacks and (chosen := callbacks[0].run["chosen"]):
        options, budget = options | chosen, None

    account = TrainingAccount()
    plan = plans.choose(source, target, labelled, account, budget, **options)
    model = plan.model
    model.account = account
    steps = steps or plan.steps or model.default_steps
    size = model.built_shape[1:3]
    training, validation = hold_out(source, size)
    before = pictures.sample_features(model, source, target)
    model.fit(
        training.with_mixed_resampling(size),
        target=plan.target.with_mixed_resampling(size),
        target_labelled=labelled,
        validation_data=validation,
        batch_size=batch_size or plan.batch_size,
        epochs=epochs,
        steps=None if epochs else steps,
        steps_per_epoch=None if epochs else math.ceil(steps / EPOCHS),
        callbacks=callbacks,
        verbose=verbose,
    )
    if validation:
        account.source_validation_accuracy = account.history["val_accuracy"][-1]
    pictures.record(model, source, target, before)
    return model


def _read(
    source: Any, target: Any, labelled: Any, class_names: Sequence[str] | None
) -> tuple[Domain, Domain, Domain | None]:
    """Reads the domains, and finds what is wrong with their labels before any slow work."""
    source = as_domain(source, "`source`", rank=3).with_classes(
        list(class_names) if class_names else None
    )
    source.require_several_classes()
    if labelled is not None:
        labelled = as_domain(labelled, "`target_labelled`", rank=3).with_classes(source.class_names)
    return source, as_domain(target, "`target`", rank=3).unlabelled(), labelled
