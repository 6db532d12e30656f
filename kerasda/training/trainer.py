from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from kerasda.data import Domain
from kerasda.training import monitoring, replicas
from kerasda.training.data import TrainingData
from kerasda.training.inputs import InputFormat, shape_of
from kerasda.training.loop import Loop
from kerasda.training.scoring import Batches, Logs, Scorer
from kerasda.types import Shape, Tensor


def _in_scope(method: Callable[..., Any]) -> Any:
    """Parts are built on first use, which must happen under the strategy that made the model."""

    @functools.wraps(method)
    def scoped(self: Trainer, *args: Any, **kwargs: Any) -> Any:
        with self.distribute_strategy.scope():
            return method(self, *args, **kwargs)

    return scoped


class Trainer(keras.Model):
    """Keras' `compile`, `fit`, `evaluate` and `predict`, for two domains. `Method` extends it."""

    adapts_on: ClassVar[tuple[str, ...]] = ("source", "target", "target_labelled")
    """The roles that a step gets after the warm-up, where the user gave them."""
    requires: ClassVar[tuple[str, ...]] = ("source", "target")
    """The roles that the user must give."""
    default_batch_size: ClassVar[int] = 64

    class_names: list[str] | None
    num_classes: int | None
    built_shape: Shape = ()

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.optimizers: dict[str, keras.Optimizer] = {}
        self._forget_traces()

    def _forget_traces(self) -> None:
        self.get_scorer = functools.cache(lambda: Scorer(self))

    @property
    def default_steps(self) -> int:
        """How long `fit` trains unless told: any warm-up, then 1,000 steps, or 500 for a head."""
        return round((1000 if self.backbone.trainable_weights else 500) / (1 - self.warmup))

    def default_optimizer(self) -> keras.Optimizer:
        # Little momentum, or adversaries would circle each other.
        return keras.optimizers.Adam(3e-3, beta_1=0.5)

    @_in_scope
    def compile(
        self,
        optimizer: Any = None,
        loss: Any = None,
        *,
        metrics: Any = None,
        jit_compile: bool | str = "auto",
        anneal: bool | None = None,
        **kwargs: Any,
    ) -> None:
        """Like `keras.Model.compile`, with a default for everything.

        Args:
            optimizer: Defaults to the method's own. A method that alternates clones it.
            loss: Of the task. Defaults to cross-entropy.
            metrics: Measured on the source. With the default loss, defaults to accuracy.
            jit_compile: `"auto"` compiles the whole step with XLA on a GPU. A step that runs on
                several replicas is not compiled.
            anneal: Whether updates shrink to zero over each `fit`, on top of the optimizer's
                learning rate. Defaults to true only for the default optimizer.
            **kwargs: The other arguments of `keras.Model.compile`.
        """
        self.anneals = optimizer is None if anneal is None else anneal
        self.compiled_with = {"anneal": self.anneals, "jit_compile": jit_compile}
        if metrics is None and loss is None:
            metrics = ["accuracy"]
        super().compile(
            optimizer=optimizer or self.default_optimizer(),
            loss=loss or "sparse_categorical_crossentropy",
            metrics=metrics,
            jit_compile=jit_compile,
            **kwargs,
        )
        self.optimizers = {}
        self._forget_traces()
        shape = shape_of(self.backbone)
        if not self.built and shape and None not in shape and (self.num_classes or self.head):
            self.build((None, *shape))

    @_in_scope
    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | tuple[int, int] | None = None,
        epochs: int | None = None,
        verbose: int | str = "auto",
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: dict[int, float] | None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Sequence[int] = 1,
        *,
        target: Any = None,
        target_labelled: Any = None,
    ) -> keras.callbacks.History:
        """Like `keras.Model.fit`, with a target domain.

        Each kind of data may be what `kerasda.data.load` takes or returns, a `tf.data.Dataset`
        (batched or not), a `PyDataset`, an array, or a tuple of inputs and labels.

        Args:
            x: The source.
            y: Its labels, if `x` is an array: class indices, one-hot rows or names.
            batch_size: Of each domain, or a pair for source and target. Defaults to that of a
                batched dataset, else to the method's `default_batch_size`.
            epochs: Defaults to as many as make the method's `default_steps`.
            validation_split: The share of the source to hold out, drawn at random.
            steps_per_epoch: Defaults to what covers the larger domain; the smaller one cycles.
            target: Inputs from the target. Any labels that they have are ignored.
            target_labelled: A few labelled inputs from the target.

        The other arguments are Keras' own.
        """
        if not self.compiled:
            raise ValueError("You must call `compile()` before using the model.")
        given = {"source": x if y is None else (x, y), "target": target}
        given["target_labelled"] = target_labelled
        for role in self.requires:
            if given[role] is None:
                raise ValueError(f"{type(self).__name__} needs `{role}`, which was not given")
        if validation_split:
            given["source"], validation_data, sample_weight = _split(
                self.input_format.domain(given["source"], "`source`"),
                validation_split,
                sample_weight,
            )
        callbacks = keras.tree.flatten(callbacks or [])
        scores = monitoring.claim_scores(callbacks)
        data = TrainingData(
            self,
            given,
            batch_size,
            steps_per_epoch,
            shuffle,
            sample_weight,
            class_weight,
            bool(scores),
        )
        validation = (
            None
            if validation_data is None
            else self._batches(
                validation_data, validation_batch_size, validation_steps, cache=self.caches_trunk
            )
        )
        self._build_optimizers()
        if "source" in data.feed:
            self._build_metrics(self.labels_for_loss(data.feed["source"].columns["labels"][:1]))
        steps = data.steps_per_epoch
        if epochs is None:
            epochs = initial_epoch + math.ceil(self.default_steps / steps)
        warmup = self.warmup if self.warms_up and "source" in data.feed else 0.0
        self.schedule.plan(initial_epoch * steps, epochs * steps, warmup)
        self._forget_traces()  # The frozen trunk may have changed.

        def validate(epoch: int, callbacks: keras.callbacks.CallbackList) -> Logs:
            every = validation_freq
            due = (epoch + 1) % every == 0 if isinstance(every, int) else epoch + 1 in every
            measured = monitoring.measure(self, scores, data.feed, validation)
            if not validation or not due:
                return measured
            logs = self.get_scorer().evaluate(validation, callbacks, verbose)
            return measured | {f"val_{name}": value for name, value in logs.items()}

        with replicas.synchronized(self.backbone, self.target_parts()[0]):
            Loop(self, data, epochs, callbacks, verbose).run(validate)
        self.account.add_history(self.history.history)
        return self.history

    @_in_scope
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

    @_in_scope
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

    @property
    def uses_target(self) -> bool:
        return "target" in self.requires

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

    def _build_optimizers(self) -> None:
        for objective, weights in self.all_objectives().items():
            if not weights:
                raise ValueError(f"{type(self).__name__}'s {objective} has no trainable weights")
            if objective not in self.optimizers:
                clone = type(self.optimizer).from_config(self.optimizer.get_config())
                self.optimizers[objective] = clone if self.optimizers else self.optimizer
            if not self.optimizers[objective].built:
                self.optimizers[objective].build(weights)

    def _build_metrics(self, labels: Tensor) -> None:
        """Keras makes their variables on first use, which a compiled step may not do."""
        outputs = ops.ones((1, *self.network.shapes["outputs"][1:]))
        example = (None, ops.convert_to_tensor(labels[:1]), outputs)
        self.distribute_strategy.run(
            tf.autograph.experimental.do_not_convert(lambda: self.compute_metrics(*example))
        )

    def get_compile_config(self) -> dict[str, Any]:
        if not self.compiled:
            return {}
        return {
            **super().get_compile_config(),
            **self.compiled_with,
            "fitted": bool(self.optimizers),
        }

    def compile_from_config(self, config: dict[str, Any]) -> None:
        arguments = keras.saving.deserialize_keras_object(config)
        fitted = arguments.pop("fitted")
        self.compile(**arguments)
        if fitted:
            self._build_optimizers()


def _limit(steps: int | None, batch_size: int | None) -> int | None:
    return steps and steps * (batch_size or 32)


def _split(source: Domain, share: float, weights: Any) -> tuple[Domain, Domain, Any]:
    """At random, not from the end as in Keras: folders list their images class by class."""
    order = np.random.default_rng(0).permutation(len(source))
    held, kept = np.split(order, [math.ceil(share * len(source))])
    return (
        source.take(kept),
        source.take(held),
        None if weights is None else np.asarray(weights)[kept],
    )
