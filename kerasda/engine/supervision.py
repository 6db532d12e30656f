"""Applies a model's compiled loss and metrics to labelled views."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from kerasda.engine import replicas
from kerasda.tasks import Task
from kerasda.types import Batch, Tensor, View

SHAPE_DEPENDENT_METRICS = ("acc", "accuracy")  # Keras picks the variant that suits the labels.


class Supervision:
    """Finds the form of labels that the loss takes, and the one that the metrics take, by trying.

    Args:
        model: A compiled model.
        task: What the model predicts.
        metrics: All those that it was compiled with.
        width: How many outputs the model has.
    """

    def __init__(self, model: keras.Model, task: Task, metrics: Sequence[Any], width: int) -> None:
        self.model, self.task = model, task
        count = 2 + (width == 2)  # Not the width, or indices could be broadcast as a one-hot row.
        labels, outputs = task.example_labels(count, width), ops.ones((count, width)) / width
        encodings = task.label_encodings(model.loss)

        def first_accepted(get: Callable[[Any], Any], consumers: Sequence[Any]) -> Any:
            for encode in encodings:
                try:
                    for each in map(get, consumers):
                        getattr(each, "update_state", each)(encode(labels), outputs)
                    return encode
                except (TypeError, ValueError, IndexError, tf.errors.OpError):
                    continue
            return encodings[0]

        def build() -> None:
            fixed = [each for each in metrics if each not in SHAPE_DEPENDENT_METRICS]
            self._for_loss = first_accepted(keras.losses.get, keras.tree.flatten(model.loss))
            self._for_metrics = first_accepted(keras.metrics.get, fixed)
            # Keras makes their variables on first use, which a compiled step may not do.
            model.compute_metrics(None, self._for_metrics(labels), outputs)

        model.distribute_strategy.run(tf.autograph.experimental.do_not_convert(build))

    def loss(self, batch: Batch, training: bool = True) -> Tensor:
        """Returns the compiled loss on every view that has labels, with any regularization."""
        views = [view for view in batch.values() if "labels" in view]
        labels, logits = (ops.concatenate([v[key] for v in views]) for key in ("labels", "logits"))
        labels, logits, weights = self.task.as_rows(labels, logits, row_weights(views), training)
        outputs = self.task.outputs(logits)
        loss = self.model.compute_loss(None, self._for_loss(labels), outputs, weights, training)
        return ops.cast(loss, "float32") * replicas.count()  # Keras divided by it.

    def update_metrics(self, view: View) -> None:
        """Scores this replica's share of the rows."""
        columns = view["labels"], view["outputs"], view.get("sample_weight")
        labels, outputs, weights = self.task.as_rows(*columns)
        scored = [self._for_metrics(labels), outputs, *[weights] * (weights is not None)]
        scored = list(map(replicas.shard, scored))
        if not self.task.is_dense:
            self.model.compute_metrics(None, *scored)
            return
        if "sample_weight" not in view:  # Each pixel counts once, whatever its batch.
            scored[2] = ops.sign(scored[2])
        # Keras would hide the weights, and so the ignored pixels, from all but `weighted_metrics`.
        for compiled in self.model.metrics:
            for metric in getattr(compiled, "metrics", []):
                metric.update_state(*scored)


def row_weights(views: Sequence[View]) -> Tensor:
    """Returns the sample weights of all the views' rows, or `None` if no view has any."""
    if not any("sample_weight" in view for view in views):
        return None
    ones = [ops.ones(ops.shape(view["labels"])[:1]) for view in views]
    return ops.concatenate([v.get("sample_weight", x) for v, x in zip(views, ones, strict=True)])
