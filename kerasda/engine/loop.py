"""The epochs and callbacks of `fit`.

Keras' own loop cannot run several steps a call without overrunning an epoch and skipping batch
callbacks, nor change phase in mid-epoch.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import keras

from kerasda.data.domain import fingerprint
from kerasda.engine import replicas
from kerasda.engine.data import TrainingData
from kerasda.engine.feed import Columns
from kerasda.engine.scoring import Logs, plain
from kerasda.engine.stepper import Stepper

if TYPE_CHECKING:
    from kerasda.methods import Method

MOST_STEPS_A_CALL = 50
MOST_BYTES_A_CALL = 16 * 2**20
BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")


class Loop:
    """Trains a model whose schedule is planned. Its position is the schedule's saved step."""

    def __init__(
        self,
        model: Method,
        data: TrainingData,
        epochs: int,
        callbacks: Sequence[keras.callbacks.Callback],
        verbose: int | str,
    ) -> None:
        self.model, self.data, self.epochs = model, data, epochs
        self.callbacks = keras.callbacks.CallbackList(
            list(callbacks),
            add_history=True,
            add_progbar=verbose != 0,
            model=model,
            verbose=verbose,
            epochs=epochs,
            steps=data.steps_per_epoch,
        )
        self.steppers: dict[bool, Stepper] = {}
        step_bytes = sum(x.nbytes for x in keras.tree.flatten(self._batches(range(1), True)))
        self.steps_per_call = max(1, min(MOST_STEPS_A_CALL, MOST_BYTES_A_CALL // step_bytes))
        if any(map(_watches_batches, callbacks)):
            self.steps_per_call = model.steps_per_execution

    def run(self, validate: Callable[[int, keras.callbacks.CallbackList], Logs]) -> None:
        model, schedule = self.model, self.model.schedule
        model.stop_training = False
        self.callbacks.on_train_begin()  # `BackupAndRestore` moves the schedule on here.
        step, first_step, adaptation_step = schedule.position
        first_epoch = (step - first_step) // self.data.steps_per_epoch
        logs: Logs = {}
        for epoch in range(first_epoch, self.epochs):
            if epoch > first_epoch:
                self.data.next_epoch()
            replicas.require_agreement(
                lambda: f"{schedule.position.step} {fingerprint(self.data.domains.values())}",
                "The workers differ in their data or their step. Give each the same inputs, seed "
                "any shuffling, and keep checkpoints where all can read them.",
            )
            model.reset_metrics()
            self.callbacks.on_epoch_begin(epoch)
            start = first_step + epoch * self.data.steps_per_epoch
            if start + self.data.steps_per_epoch > adaptation_step:
                model.on_epoch_begin(self.data.feed)
            logs = self._run_epoch(start)
            model.refresh(self.data.feed)
            logs |= validate(epoch, self.callbacks)
            self.callbacks.on_epoch_end(epoch, logs)
            if model.stop_training:
                break
        for objective, weights in model.objectives().items():
            model.optimizers[objective].finalize_variable_values(weights)  # Moving averages.
        self.callbacks.on_train_end(logs)

    def _run_epoch(self, start: int) -> Logs:
        model, end = self.model, start + self.data.steps_per_epoch
        step = resumed_at = model.schedule.position.step
        adaptation_step = model.schedule.position.adaptation_step
        last_good = [(weight, weight.value.read_value()) for weight in model.weights]
        # Terms that a phase lacks are logged as 0, so that every epoch has the same columns.
        names = self._stepper(adapting=True).log_names + ["task_loss"] * bool(adaptation_step)
        sums = Counter(dict.fromkeys(names, 0.0))
        logs: Logs = {}
        while step < end and not model.stop_training:
            adapting = step >= adaptation_step
            if step == adaptation_step:
                model.on_adaptation_begin(self.data.feed)
            stop = min(step + self.steps_per_call, end, end if adapting else adaptation_step)
            self.callbacks.on_train_batch_begin(step - start)
            terms = self._stepper(adapting)(self._batches(range(step, stop), adapting))
            if broken := [name for name, total in terms.items() if not math.isfinite(total)]:
                for weight, value in last_good:
                    weight.assign(value)
                raise FloatingPointError(
                    f"{', '.join(name for name in broken if name != 'loss')} stopped being finite "
                    f"by step {stop}. The weights are back at those of step {resumed_at}. "
                    "Check the inputs for NaN, or lower the learning rate."
                )
            sums.update(terms)
            step = stop
            logs = {name: total / (step - resumed_at) for name, total in sums.items()}
            if not adapting or "source" in model.adapts_on:
                logs = model.get_metrics_result() | logs
            self.callbacks.on_train_batch_end(step - start - 1, logs)
        return plain(logs)

    def _stepper(self, adapting: bool) -> Stepper:
        if adapting not in self.steppers:
            example = self._batches(range(1), adapting)
            total_steps = self.epochs * self.data.steps_per_epoch
            self.steppers[adapting] = Stepper(self.model, example, total_steps)
        return self.steppers[adapting]

    def _batches(self, steps: range, adapting: bool) -> dict[str, Columns]:
        roles = self.model.adapts_on if adapting else ("source", "target_labelled")
        return {role: each.take(steps) for role, each in self.data.feed.items() if role in roles}


def _watches_batches(callback: keras.callbacks.Callback) -> bool:
    """Whether a callback must be called at every step. A progress bar can do with fewer."""
    return not getattr(callback, "async_safe", False) and any(
        hook in vars(callback)
        or getattr(type(callback), hook) is not getattr(keras.callbacks.Callback, hook)
        for hook in BATCH_HOOKS
    )
