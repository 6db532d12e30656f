"""Turns the arguments of `fit` into a feed, a schedule and a loop."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kerasda.data import Domain
from kerasda.data.conversion import opened, with_given_columns
from kerasda.engine import monitoring, replicas, scoring, workers
from kerasda.engine.feed import Feed
from kerasda.engine.feeder import ROLES, Feeder
from kerasda.engine.loop import Loop
from kerasda.engine.protocols import Trainable
from kerasda.engine.scoring import Batches, Logs, Scorer
from kerasda.selection.scores import MOST_ROWS, SCORES


@dataclass(frozen=True)
class Fit:
    """One call of `kerasda.methods.Method.fit`, which documents these arguments."""

    batch_size: int | tuple[int, ...] | None
    epochs: int | None
    verbose: int | str
    callbacks: Any
    validation_split: float
    validation_data: Any
    shuffle: bool
    class_weight: dict[int, float] | None
    sample_weight: Any
    initial_epoch: int
    steps_per_epoch: int | None
    validation_steps: int | None
    validation_batch_size: int | None
    validation_freq: Any
    steps: int | None

    def run(self, model: Trainable, data: dict[str, Any]) -> None:
        """Trains the model on what the user gave for each role."""
        if self.steps and self.epochs:
            raise ValueError("Give the length of training in steps or in epochs, not both")
        rank = model.input_format.rank
        data = {role: opened(each, f"`{role}`", rank) for role, each in data.items()}
        sizes = self._batch_sizes(data, model.default_batch_size)
        domains, validation_data = self._read(model, data, sizes)
        sizes = self._batch_sizes(data, model.task.default_batch_size or model.default_batch_size)
        if self.class_weight and model.task.is_dense:
            raise ValueError(
                "Segmentation takes no `class_weight`: rare classes count more already"
            )
        per_epoch = self.steps_per_epoch or max(-(-len(domains[r]) // sizes[r]) for r in domains)
        done = self.initial_epoch * per_epoch
        steps = self.steps or model.steps_for(*domains.values())
        epochs = self.initial_epoch + math.ceil(steps / per_epoch)
        epochs = epochs if self.epochs is None else self.epochs

        callbacks = scoring.listed(self.callbacks, model, self.verbose, per_epoch, epochs)
        scores = monitoring.claim_scores(callbacks.callbacks)
        if scores and not ("target" in domains and model.task.name == "classification"):
            raise ValueError(
                f"`{scores[0]}` can only be monitored for a classifier with a `target`"
            )
        if _ignores_target(model) and not scores:
            domains.pop("target", None)
        model.begin_fit()
        feeder = Feeder(model, domains, sizes, self.shuffle, self.class_weight)
        validation = self._validation_batches(model, validation_data, sizes["source"])
        warmup = model.warmup if model.warms_up and "source" in domains else 0.0
        total = done + self.steps if self.steps else epochs * per_epoch
        model.schedule.plan(done, total, warmup)
        scorer = Scorer(model)

        def validate(epoch: int, feed: Feed) -> Logs:
            logs = _measure(model, scores, feed, validation)
            every = self.validation_freq
            is_due = (epoch + 1) % every == 0 if isinstance(every, int) else epoch + 1 in every
            if validation and is_due:
                tested = scorer.evaluate(validation, callbacks, self.verbose)
                logs |= {f"val_{name}": value for name, value in tested.items()}
            return logs

        with replicas.synchronized(model.network.backbone, model.target_network.backbone):
            Loop(model, feeder, total, per_epoch, callbacks).run(validate)

    def _batch_sizes(self, data: dict[str, Any], default: int) -> dict[str, int]:
        given = self.batch_size
        source, target, *labelled = given if isinstance(given, tuple | list) else (given, given)
        if any(size is not None and size < 2 for size in (source, target, *labelled)):
            raise ValueError(f"`batch_size` must be at least 2. Received: {given}")
        source = source or getattr(data.get("source"), "batch_size", None) or default
        target = target or getattr(data.get("target"), "batch_size", None) or source
        if min(source, target) < replicas.count():
            raise ValueError(f"`batch_size` is global: it must be at least {replicas.count()} here")
        return dict(zip(ROLES, (source, target, *labelled, -(-target // 2)), strict=False))

    def _read(
        self, model: Trainable, data: dict[str, Any], sizes: dict[str, int]
    ) -> tuple[dict[str, Domain], Any]:
        """Returns the domains by role, and the validation data. The first one builds the model."""
        domains: dict[str, Domain] = {}
        for role, given in data.items():
            limit = self.steps_per_epoch and self.steps_per_epoch * sizes[role]
            domains[role] = model.input_format.domain(given, f"`{role}`", limit, role != "target")
            is_used = not (role == "target" and _ignores_target(model))
            if is_used and domains[role].image_files and model.input_format.takes_images:
                domains[role].pixels(model.input_format.image_size, workers.divided)
            if len(domains) == 1:
                model.build_for(domains[role], is_source=role == "source")
        validation = self.validation_data
        if "source" in domains:
            source = with_given_columns(domains["source"], sample_weight=self.sample_weight)
            if self.validation_split and validation is None:
                source, validation = _split(source, self.validation_split)
            domains["source"] = source
        return domains, validation

    def _validation_batches(self, model: Trainable, data: Any, default: int) -> Batches | None:
        if data is None:
            return None
        domain, size = model.input_format.domain_in_batches(
            data, "`validation_data`", self.validation_batch_size, self.validation_steps, default
        )
        columns = scoring.labelled_columns(model, domain)
        if model.caches_trunk:
            columns["trunk"] = model.target_network.run_trunk(columns.pop("inputs"), domain.name)
        return Batches(columns, size, self.validation_steps)


def _ignores_target(model: Trainable) -> bool:
    return "target" not in (*model.requires, *model.adapts_on)


def _split(source: Domain, share: float) -> tuple[Domain, Domain]:
    """Splits at random, not from the end as Keras does: folders list images class by class."""
    if source.is_partial or not 0 < share < 1:
        raise ValueError(
            f"`validation_split` must lie between 0 and 1, and needs a source that ends. "
            f"Received: {share}"
        )
    order = np.random.default_rng(0).permutation(len(source))
    held, kept = np.split(order, [math.ceil(share * len(source))])
    return source.take(kept), source.take(held)


def _measure(model: Trainable, names: list[str], feed: Feed, validation: Batches | None) -> Logs:
    """Computes label-free scores. Their source rows are the validation data, if there is any."""
    if not names:
        return {}
    source = feed["source"].sample(MOST_ROWS) if "source" in feed else None
    target = feed["target"].sample(MOST_ROWS)
    evidence = monitoring.gather_evidence(
        model.target_network, target, validation.columns if validation else source
    )
    return {name: SCORES[name](evidence) for name in names}
