"""Runs the batches and callbacks of `evaluate` and `predict`.

Keras' own loops fail on several workers, and can only stream an array through a generator, after
which TensorFlow makes every later allocation in the process slower.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasda.data import Domain
from kerasda.data.conversion import with_given_columns
from kerasda.engine import replicas
from kerasda.engine.feed import Columns
from kerasda.engine.protocols import Trainable
from kerasda.types import Tensor, View

Logs = dict[str, Any]


@dataclass
class Batches:
    """Slices columns into at most `steps` batches, without copying them whole."""

    columns: Columns
    batch_size: int
    steps: int | None

    def __len__(self) -> int:
        whole = -(-len(next(iter(self.columns.values()))) // self.batch_size)
        return min(whole, self.steps or whole)

    def __iter__(self) -> Iterator[View]:
        for start in range(0, len(self) * self.batch_size, self.batch_size):
            rows = slice(start, start + self.batch_size)
            yield {name: tf.constant(column[rows]) for name, column in self.columns.items()}


def labelled_columns(model: Trainable, domain: Domain, weights: Any = None) -> Columns:
    domain = with_given_columns(domain, sample_weight=weights)
    if not model.task.is_dense and (names := model.task.class_names):
        domain = domain.scored_against(names)
    columns = {"inputs": model.input_format.arrays(domain), "labels": model.task.labels(domain)}
    if "sample_weight" in domain.columns:
        columns["sample_weight"] = np.float32(domain.columns["sample_weight"]).reshape(len(domain))
    return columns


class Scorer:
    """Tests a built model, or predicts with it. Each kind of step is traced once."""

    def __init__(self, model: Trainable) -> None:
        self.model = model

    @cached_property
    def test_step(self) -> Any:
        return replicas.replicated(self.model, self._test_step)

    @cached_property
    def predict_step(self) -> Any:
        return replicas.replicated(self.model, self._predict_step)

    def _predict_step(self, view: View) -> Tensor:
        return self.model.target_network.forward(view, training=False)["outputs"]

    def _test_step(self, view: View) -> None:
        # Only the metrics are sharded, as a last batch may leave a replica nothing to convolve.
        model = self.model
        view = model.target_network.forward(view, training=False)
        loss = model.supervision.loss({"view": view}, training=False)
        tracker = next(metric for metric in model.metrics if metric.name == "loss")
        tracker.update_state(loss, sample_weight=tf.shape(view["labels"])[0])
        model.supervision.update_metrics(view)

    def evaluate(self, batches: Batches, callbacks: Any, verbose: int | str) -> Logs:
        model, callbacks = self.model, listed(callbacks, self.model, verbose, len(batches))
        model.reset_metrics()
        model.stop_evaluating = False
        callbacks.on_test_begin()
        for index, batch in enumerate(batches):
            callbacks.on_test_batch_begin(index)
            self.test_step(batch)
            callbacks.on_test_batch_end(index, logs := model.get_metrics_result())
            if model.stop_evaluating:
                break
        callbacks.on_test_end(logs := with_floats({"loss": logs["loss"]} | logs))
        return logs

    def predict(self, batches: Batches, callbacks: Any, verbose: int | str) -> np.ndarray:
        model, callbacks = self.model, listed(callbacks, self.model, verbose, len(batches))
        model.stop_predicting = False
        callbacks.on_predict_begin()
        outputs = []
        for index, batch in enumerate(batches):
            callbacks.on_predict_batch_begin(index)
            outputs.append(self.predict_step(batch).numpy())
            callbacks.on_predict_batch_end(index, {"outputs": outputs[-1]})
            if model.stop_predicting:
                break
        callbacks.on_predict_end()
        return np.concatenate(outputs)


def listed(
    callbacks: Any, model: Trainable, verbose: int | str, steps: int, epochs: int | None = None
) -> keras.callbacks.CallbackList:
    """Adds the progress bar and, for a run of some `epochs`, the history."""
    if isinstance(callbacks, keras.callbacks.CallbackList):
        return callbacks
    settings = {"verbose": verbose, "epochs": epochs or 1, "steps": steps}
    return keras.callbacks.CallbackList(
        callbacks, epochs is not None, verbose != 0, model, **settings
    )


def with_floats(logs: Logs) -> Logs:
    """Turns the scalars among the logs into Python floats."""
    return {name: x if np.ndim(x) else float(x) for name, x in logs.items()}
