import math
from collections.abc import Sequence
from typing import Any, ClassVar

import keras
import numpy as np

from kerasda.data import Domain
from kerasda.engine import monitoring, replicas
from kerasda.engine.data import TrainingData
from kerasda.engine.loop import Loop
from kerasda.engine.predictor import Predictor
from kerasda.engine.scoring import Logs
from kerasda.graph import shape_of


class Trainer(Predictor):
    """Keras' `compile` and `fit`, for two domains. `Method` extends it."""

    adapts_on: ClassVar[tuple[str, ...]] = ("source", "target", "target_labelled")
    """The roles that a step gets after the warm-up, where the user gave them."""
    requires: ClassVar[tuple[str, ...]] = ("source", "target")
    """The roles that the user must give."""
    default_batch_size: ClassVar[int] = 64

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.optimizers: dict[str, keras.Optimizer] = {}

    @property
    def default_steps(self) -> int:
        """How long `fit` trains unless told: any warm-up, then 1,000 steps, or 500 for a head."""
        return round((1000 if self.backbone.trainable_weights else 500) / (1 - self.warmup))

    def default_optimizer(self) -> keras.Optimizer:
        # Little momentum, or adversaries would circle each other.
        return keras.optimizers.Adam(3e-3, beta_1=0.5)

    @replicas.in_scope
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
            jit_compile: `"auto"` compiles the whole step with XLA on a GPU, and on a CPU if it is
                dense and `fit` is long. A step that runs on several replicas is not compiled.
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

    @replicas.in_scope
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

    @property
    def uses_target(self) -> bool:
        return "target" in self.requires

    def _build_optimizers(self) -> None:
        for objective, weights in self.all_objectives().items():
            if not weights:
                raise ValueError(f"{type(self).__name__}'s {objective} has no trainable weights")
            if objective not in self.optimizers:
                clone = type(self.optimizer).from_config(self.optimizer.get_config())
                self.optimizers[objective] = clone if self.optimizers else self.optimizer
            if not self.optimizers[objective].built:
                self.optimizers[objective].build(weights)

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


def _split(source: Domain, share: float, weights: Any) -> tuple[Domain, Domain, Any]:
    """At random, not from the end as in Keras: folders list their images class by class."""
    order = np.random.default_rng(0).permutation(len(source))
    held, kept = np.split(order, [math.ceil(share * len(source))])
    return (
        source.take(kept),
        source.take(held),
        None if weights is None else np.asarray(weights)[kept],
    )
