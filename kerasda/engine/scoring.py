"""The batches and callbacks of `evaluate` and `predict`.

Keras' own loops fail on several workers, and can only stream an array through a generator, after
which TensorFlow makes every later allocation in the process slower.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import tensorflow as tf

from kerasda.engine import replicas

if TYPE_CHECKING:
    from kerasda.methods import Method

Logs = dict[str, Any]


@dataclass
class Batches:
    """Slices a view's columns, then any labels and weights, without copying them whole."""

    arrays: tuple[Any, ...]
    batch_size: int | None = None
    steps: int | None = None

    def __len__(self) -> int:
        whole = -(-len(keras.tree.flatten(self.arrays)[0]) // (self.batch_size or 32))
        return min(whole, self.steps or whole)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return map(self._batch, range(len(self)))

    def _batch(self, index: int) -> tuple[Any, ...]:
        size = self.batch_size or 32
        rows = slice(index * size, (index + 1) * size)
        return keras.tree.map_structure(lambda array: tf.constant(array[rows]), self.arrays)


class Scorer:
    """Tests a built model, or predicts with it. Each kind of step is traced once."""

    def __init__(self, model: Method) -> None:
        self.model = model
        self.test_step = replicas.replicated(model, self._test_step)
        self.predict_step = replicas.replicated(model, model.predict_step)

    def _test_step(self, batch: tuple[Any, ...]) -> None:
        # Only the outputs are sharded, as a last batch may leave a replica nothing to convolve.
        model, (view, labels, *weights) = self.model, batch
        scored = [replicas.shard(x) for x in (labels, model(view, training=False), *weights)]
        loss = model.compute_loss(None, *scored, training=False) * replicas.count()
        tracker = next(metric for metric in model.metrics if metric.name == "loss")
        tracker.update_state(loss, sample_weight=tf.shape(scored[0])[0])
        model.compute_metrics(None, *scored)

    def evaluate(self, batches: Batches, callbacks: Any, verbose: int | str) -> Logs:
        model, callbacks = self.model, self._listed(callbacks, verbose, len(batches))
        model.reset_metrics()
        model.stop_evaluating = False
        callbacks.on_test_begin()
        for index, batch in enumerate(batches):
            callbacks.on_test_batch_begin(index)
            self.test_step(batch)
            callbacks.on_test_batch_end(index, logs := model.get_metrics_result())
            if model.stop_evaluating:
                break
        callbacks.on_test_end(logs := plain(logs))
        return logs

    def predict(self, batches: Batches, callbacks: Any, verbose: int | str) -> np.ndarray:
        model, callbacks = self.model, self._listed(callbacks, verbose, len(batches))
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

    def _listed(self, callbacks: Any, verbose: int | str, steps: int) -> Any:
        if isinstance(callbacks, keras.callbacks.CallbackList):
            return callbacks
        return keras.callbacks.CallbackList(
            callbacks,
            add_progbar=verbose != 0,
            model=self.model,
            verbose=verbose,
            epochs=1,
            steps=steps,
        )


def plain(logs: Logs) -> Logs:
    """With Python floats for scalars."""
    return {name: x if np.ndim(x) else float(x) for name, x in logs.items()}
