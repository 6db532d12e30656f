"""Runs the epochs and callbacks of `fit`.

Keras' own loop cannot run several steps a call without overrunning an epoch and skipping batch
callbacks, nor change phase in mid-epoch.
"""

import math
from collections import Counter
from collections.abc import Callable

import keras
import numpy as np

from kerasda.data.domain import fingerprint
from kerasda.engine import replicas
from kerasda.engine.feed import Columns, Feed
from kerasda.engine.feeder import Feeder
from kerasda.engine.protocols import Trainable
from kerasda.engine.scoring import Logs, with_floats
from kerasda.engine.stepper import Stepper

MOST_STEPS_A_CALL = 50
MOST_BYTES_A_CALL = 16 * 2**20
BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")


class Loop:
    """Trains a model whose schedule is planned. Its position is the schedule's saved step."""

    def __init__(
        self,
        model: Trainable,
        feeder: Feeder,
        total_steps: int,
        steps_per_epoch: int,
        callbacks: keras.callbacks.CallbackList,
    ) -> None:
        self.model, self.feeder, self.callbacks = model, feeder, callbacks
        self.total_steps, self.steps_per_epoch = total_steps, steps_per_epoch
        self.steppers: dict[bool, Stepper] = {}
        step_bytes = sum(x.nbytes for x in keras.tree.flatten(self._batches(range(1), True)))
        self.steps_per_call = max(1, min(MOST_STEPS_A_CALL, MOST_BYTES_A_CALL // step_bytes))
        if any(map(_watches_batches, callbacks.callbacks)):
            self.steps_per_call = model.steps_per_execution

    def run(self, validate: Callable[[int, Feed], Logs]) -> None:
        model, schedule, feeder = self.model, self.model.schedule, self.feeder
        model.stop_training = False
        self.callbacks.on_train_begin()  # `BackupAndRestore` moves the schedule on here.
        step, first_step, _ = schedule.position
        last_step, epochs = (
            first_step + self.total_steps,
            -(-self.total_steps // self.steps_per_epoch),
        )
        first_epoch = epochs if step >= last_step else (step - first_step) // self.steps_per_epoch
        logs: Logs = {}
        for epoch in range(first_epoch, epochs):
            if epoch > first_epoch:
                feeder.next_epoch()
            replicas.require_agreement(
                lambda: f"{schedule.position.step} {fingerprint(feeder.domains.values())}"
            )
            model.reset_metrics()
            self.callbacks.on_epoch_begin(epoch)
            start = first_step + epoch * self.steps_per_epoch
            logs = self._run_epoch_or_undo(start, min(start + self.steps_per_epoch, last_step))
            model.on_epoch_end(feeder.feed)
            logs |= validate(epoch, feeder.feed)
            self.callbacks.on_epoch_end(epoch, logs)
            if model.stop_training:
                break
        for objective, weights in model.objectives().items():
            model.optimizers[objective].finalize_variable_values(weights)  # Moving averages.
        self.callbacks.on_train_end(logs)

    def _run_epoch_or_undo(self, start: int, end: int) -> Logs:
        model, resumed_at = self.model, self.model.schedule.position.step
        undo = _checkpoint(model)
        logs = self._run_epoch(start, end)
        terms = {*self._stepper(adapting=True).term_names, "task_loss"} - {"loss"}
        broken = sorted(name for name in terms if not math.isfinite(logs.get(name, 0)))
        if broken or any(map(_has_nan, model.trainable_weights)):
            stopped_at = model.schedule.position.step
            undo()
            raise FloatingPointError(
                f"{', '.join(broken) or 'Training'} stopped being finite by step {stopped_at}. "
                f"The weights and optimizers are back at step {resumed_at}. "
                "Check the inputs for NaN, or lower the learning rate."
            )
        return logs

    def _run_epoch(self, start: int, end: int) -> Logs:
        model, feeder = self.model, self.feeder
        resumed_at, _, adaptation_step = model.schedule.position
        step, adapts_from = resumed_at, max(resumed_at, adaptation_step)
        # Every epoch has the same columns: a term that its phase lacks is 0, and a reading is NaN.
        stepper = self._stepper(adapting=True)
        if end <= adaptation_step and not stepper.term_names:
            self._rehearse(stepper)
        sums = Counter(
            dict.fromkeys(stepper.term_names + ["task_loss"] * bool(adaptation_step), 0.0)
        )
        logs: Logs = {}
        while step < end and not model.stop_training and math.isfinite(sums["loss"]):
            adapting = step >= adaptation_step
            if step == adaptation_step:
                model.on_adaptation_begin(feeder.feed)
            if step == adapts_from:
                feeder.feed = model.before_adapting(feeder.feed)
            stop = min(step + self.steps_per_call, end, end if adapting else adaptation_step)
            self.callbacks.on_train_batch_begin(step - start)
            sums.update(self._stepper(adapting)(self._batches(range(step, stop), adapting)))
            step = stop
            logs = {
                name: total
                / (step - (adapts_from if name in stepper.reading_names else resumed_at))
                for name, total in sums.items()
            }
            if not adapting or "source" in model.adapts_on:
                logs = model.get_metrics_result() | logs
            self.callbacks.on_train_batch_end(step - start - 1, logs)
        absent = dict.fromkeys(sums, 0.0) | dict.fromkeys(stepper.reading_names, math.nan)
        return with_floats(absent | logs)

    def _rehearse(self, stepper: Stepper) -> None:
        """Finds the names of an eager step's terms, and leaves the model as it was."""
        undo = _checkpoint(self.model)
        stepper(self._batches(range(1), adapting=True))
        undo()
        self.model.reset_metrics()

    def _stepper(self, adapting: bool) -> Stepper:
        if adapting not in self.steppers:
            example = self._batches(range(1), adapting)
            self.steppers[adapting] = Stepper(self.model, example)
        return self.steppers[adapting]

    def _batches(self, steps: range, adapting: bool) -> dict[str, Columns]:
        roles = self.model.adapts_on if adapting else ("source", "target_labelled")
        return {role: each.take(steps) for role, each in self.feeder.feed.items() if role in roles}


def _checkpoint(model: Trainable) -> Callable[[], None]:
    """Returns a function that puts the weights and optimizers back as they are now."""
    moments = [x for optimizer in model.optimizers.values() for x in optimizer.variables]
    saved = [(x, x.value.read_value()) for x in (*model.weights, *moments)]

    def undo() -> None:
        for variable, value in saved:
            variable.assign(value)

    return undo


def _has_nan(variable: keras.Variable) -> bool:
    """An epoch's last update can ruin the weights although its loss was finite."""
    return bool(np.isnan(variable.numpy()).any())


def _watches_batches(callback: keras.callbacks.Callback) -> bool:
    """Says whether a callback must be called at every step. A progress bar can do with fewer."""
    is_patient = getattr(
        callback, "async_safe", isinstance(callback, keras.callbacks.ProgbarLogger)
    )
    return not is_patient and any(
        hook in vars(callback)
        or getattr(type(callback), hook) is not getattr(keras.callbacks.Callback, hook)
        for hook in BATCH_HOOKS
    )
