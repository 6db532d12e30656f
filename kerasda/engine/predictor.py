import functools
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from kerasda.data import Domain
from kerasda.engine import replicas
from kerasda.engine.inputs import InputFormat
from kerasda.engine.scoring import Batches, Scorer
from kerasda.graph import shape_of
from kerasda.types import Shape, Tensor


class Predictor(keras.Model):
    """Keras' `evaluate` and `predict`, on any kind of data, with classes matched by name."""

    class_names: list[str] | None
    num_classes: int | None
    built_shape: Shape = ()

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._forget_traces()

    def _forget_traces(self) -> None:
        self.get_scorer = functools.cache(lambda: Scorer(self))

    @replicas.in_scope
    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """Like `keras.Model.evaluate`, on any data that `fit` takes. Classes match by name."""
        if not self.compiled:
            raise ValueError("You must call `compile()` before using the model.")
        data = x if y is None else (x, y) if sample_weight is None else (x, y, sample_weight)
        batches = self._batches(data, batch_size, steps)
        self._build_metrics(batches.arrays[1])
        logs = self.get_scorer().evaluate(batches, callbacks, verbose)
        values = [logs.pop("loss"), *logs.values()]
        if return_dict:
            return dict(zip(["loss", *logs], values, strict=True))
        return values if len(values) > 1 else values[0]

    @replicas.in_scope
    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> np.ndarray:
        """Like `keras.Model.predict`, on any data that `fit` takes."""
        inputs = self.arrays_of(x, _limit(steps, batch_size))
        if not self.built:
            self.build(inputs.shape)
        batches = Batches(({"inputs": inputs},), batch_size, steps)
        return self.get_scorer().predict(batches, callbacks, verbose)

    @property
    def input_format(self) -> InputFormat:
        shape = shape_of(self.backbone) or self.built_shape[1:] or None
        return InputFormat.of(self.backbone, shape, self.input_range)

    def arrays_of(self, data: Any, limit: int | None = None) -> np.ndarray:
        """Any data's inputs, as the backbone takes them."""
        return self.input_format.arrays(self.input_format.domain(data, "`x`", limit))

    def set_classes(self, source: Domain) -> None:
        """Takes the class names from a source whose labels are class indices."""
        names = source.class_names or []
        source.require_several_classes()
        count = self.num_classes or len(names)
        if names == [str(index) for index in range(len(names))]:
            names = [str(index) for index in range(max(count, len(names)))]
        if len(names) != count:
            raise ValueError(f"The model has {count} classes, but {source.name} has {len(names)}")
        self.class_names, self.num_classes = names, count

    def labels_of(self, domain: Domain) -> np.ndarray:
        """A domain's labels as this model's class indices, or as rows of regression targets."""
        if self.num_classes:
            names = list(
                self.class_names or domain.class_names or map(str, range(self.num_classes))
            )
            return domain.with_classes(names).required_labels()
        if "sparse" in self._loss_name():
            raise ValueError(
                "`head` does not return probabilities: end it in a softmax or, for regression, "
                "pass a `loss` to `compile`"
            )
        return domain.required_labels().reshape(len(domain), -1).astype(np.float32)

    def labels_for_loss(self, labels: Tensor) -> Tensor:
        """Class indices become one-hot rows unless the compiled loss is a sparse one."""
        if self.num_classes and "sparse" not in self._loss_name():
            return ops.one_hot(labels, self.num_classes)
        return labels

    def _loss_name(self) -> str:
        loss = self.loss
        return str(getattr(loss, "__name__", None) or getattr(loss, "name", loss)).lower()

    def _batches(
        self, data: Any, batch_size: int | None, steps: int | None, cache: bool = False
    ) -> Batches:
        has_weights = isinstance(data, tuple) and len(data) == 3
        data, weights = (data[:2], [np.asarray(data[2])]) if has_weights else (data, [])
        domain = self.input_format.domain(data, "the data to evaluate", _limit(steps, batch_size))
        labels = np.asarray(self.labels_for_loss(self.labels_of(domain)))
        inputs = self.input_format.arrays(domain)
        if not self.built:
            self.build(inputs.shape)
        view = {"inputs": inputs}
        if cache:
            view = {"trunk": self.target_network.run_trunk(inputs, domain.name)}
        return Batches((view, labels, *weights), batch_size, steps)

    def _build_metrics(self, labels: Tensor) -> None:
        """Keras makes their variables on first use, which a compiled step may not do."""
        outputs = ops.ones((1, *self.network.shapes["outputs"][1:]))
        example = (None, ops.convert_to_tensor(labels[:1]), outputs)
        self.distribute_strategy.run(
            tf.autograph.experimental.do_not_convert(lambda: self.compute_metrics(*example))
        )


def _limit(steps: int | None, batch_size: int | None) -> int | None:
    return steps and steps * (batch_size or 32)
