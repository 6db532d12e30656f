import random
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from kerasda import backbones, graph, tasks
from kerasda.account import TrainingAccount
from kerasda.backbones import decoder
from kerasda.data import Domain, images
from kerasda.data.ranges import PIXELS, Range, guess_range
from kerasda.engine import monitoring, replicas, scoring, seeding, updates
from kerasda.engine.feed import Feed
from kerasda.engine.fitting import Fit
from kerasda.engine.inputs import InputFormat
from kerasda.engine.network import Network
from kerasda.engine.schedule import Schedule
from kerasda.engine.supervision import Supervision
from kerasda.layers import RandomView, RandomWindow
from kerasda.methods import format_1, saving
from kerasda.selection.scores import MOST_ROWS, Evidence
from kerasda.tasks.classification import are_probabilities
from kerasda.types import Batch, Reading, Shape, Tensor, Terms, View

BACKBONE_OPTIONS = ("image_size", "trainable_blocks", "weights")

Objectives = dict[str, list[keras.Variable]]


class Method(keras.Model):
    """A backbone and a head that learn from a labelled source and an unlabelled target.

    This is the base of every method. Most only add `adaptation_terms`, and `build_parts` if they
    have networks of their own. One that alternates declares `objectives` and `objective_terms`.
    Constructor arguments are saved from the attributes of the same names.

    Args:
        backbone: A name from `kerasda.backbones.PRESETS`, or any model from inputs to features.
        num_classes: How many classes there are. Defaults to the number in the source.
        head: A model from features to probabilities or, for regression, to numbers. It replaces
            the default bottleneck and classifier.
        task: `"classification"`, `"regression"` or `"segmentation"`. Defaults to regression for a
            `head` that does not return probabilities, and to segmentation for a first source that
            has masks, unless the classes were given. A segmenter's backbone gains a decoder.
        bottleneck_units: The width of the default head.
        dropout: The rate on the features that the default head reads. Defaults to 0.1, or to 0.5
            where it must stand in for augmentation.
        backbone_rate: The backbone's learning rate as a share of the rest's. Defaults to 0.1 for
            a named pretrained backbone and to 1 for any other.
        augmentation: A layer applied to training inputs, or `None`. `"auto"` distorts the images
            of named backbones that train from scratch or segment. Any augmentation turns off the
            caching of frozen features.
        warmup: The share of the first `fit` that trains on labelled data alone.
        class_names: The classes in the order of the outputs. Defaults to the source's. Labels
            that are bare numbers, as a `tf.data.Dataset` has them, are positions in this list.
        input_range: What black and white are to your own backbone. Defaults to the source's.
        seed: Fixes initial weights, shuffling, dropout and augmentation.
        **kwargs: `image_size`, `trainable_blocks` and `weights` for a named backbone (see
            `kerasda.backbones.create`), and the arguments of `keras.Model`.
    """

    requires: ClassVar[tuple[str, ...]] = ("source", "target")
    """The roles that the user must give."""
    adapts_on: ClassVar[tuple[str, ...]] = ("source", "target", "target_labelled")
    """The roles that a step gets after the warm-up, where the user gave them."""
    objective_rates: ClassVar[dict[str, float]] = {}
    """What `objective_rate` gives for each objective, where that is not 1."""
    needs_classes: ClassVar[bool] = False
    needs_images: ClassVar[bool] = False
    needs_masks: ClassVar[bool] = False
    segments: ClassVar[bool] = False
    """Whether it works on masks. `adaptation_terms` then gets a row for each of some pixels."""
    default_batch_size: ClassVar[int] = 64
    unsaved_arguments: ClassVar[tuple[str, ...]] = ()
    aligned_layers: Sequence[str] = ()
    built_shape: Shape = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        package = "kerasda" if cls.__module__.startswith("kerasda.") else "Custom"
        keras.saving.register_keras_serializable(package)(cls)

    def __init__(
        self,
        backbone: str | keras.Model,
        num_classes: int | None = None,
        *,
        head: keras.Model | None = None,
        task: str | None = None,
        bottleneck_units: int = 256,
        dropout: float | None = None,
        backbone_rate: float | None = None,
        augmentation: keras.Layer | str | None = "auto",
        warmup: float = 0.0,
        class_names: Sequence[str] | None = None,
        input_range: Range | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        graph.require_supported_keras()
        options = {name: kwargs.pop(name, None) for name in BACKBONE_OPTIONS}
        super().__init__(**kwargs)
        if not 0 <= warmup < 1:
            raise ValueError(f"`warmup` must be at least 0 and below 1. Received: {warmup}")
        self.task = tasks.create(task, num_classes, class_names, has_head=head is not None)
        self._task_awaits_head = not (task or self.task.num_classes)
        self._task_is_stated, self._picks_augmentation = bool(task), augmentation == "auto"
        self.seed = replicas.from_chief(random.randrange(2**31)) if seed is None else seed
        with seeding.seeded(self.seed + 1):
            self.backbone = backbones.resolve(backbone, **options)
        preset = backbones.preset_of(self.backbone)
        pretrained = bool(preset and preset.published)
        if augmentation == "auto":
            from_scratch = preset and not pretrained
            augmentation = RandomView(0.2, 0.06, 0.15, colour=0.2) if from_scratch else None
        self.head: keras.Model = head
        self.bottleneck_units = bottleneck_units
        self.dropout = (0.5 if augmentation is None else 0.1) if dropout is None else dropout
        default_rate = 0.1 if pretrained else 1.0
        self.backbone_rate = default_rate if backbone_rate is None else backbone_rate
        self.augmentation: keras.Layer | None = augmentation
        self.warmup = warmup
        self.input_range = PIXELS if preset else input_range and (input_range[0], input_range[1])
        self.schedule = Schedule()
        self.account = TrainingAccount()
        self.optimizers: dict[str, keras.Optimizer] = {}
        self.supervision: Any = None
        self._scorer = scoring.Scorer(self)
        self._file_is_format_1 = False
        if self.task.is_dense or (self.needs_masks and not task):
            self._segment()

    @property
    def num_classes(self) -> int | None:
        return self.task.num_classes

    @property
    def class_names(self) -> list[str] | None:
        return self.task.class_names

    @property
    def input_format(self) -> InputFormat:
        shape = graph.shape_of(self.backbone) or self.built_shape[1:] or None
        return InputFormat(shape, self.input_range, backbones.preset_of(self.backbone) is not None)

    def arrays_of(self, data: Any) -> np.ndarray:
        """Returns any data's inputs as the backbone takes them."""
        return self.input_format.arrays(self.input_format.domain(data, "`x`"))

    def or_default(self, given: float | None, if_frozen: float, if_learning: float) -> float:
        """Returns a setting as it was given, or else the default for this kind of backbone."""
        default = if_learning if self.backbone.trainable_weights else if_frozen
        return default if given is None else given

    # What a method may override.

    def build_parts(self, shapes: dict[str, Shape]) -> None:
        """Creates the method's own networks and variables, given each activation's shape."""

    def adaptation_terms(self, source: View, target: View) -> Terms:
        """Returns the weighted losses that are added to the task's."""
        return {}

    def objectives(self) -> Objectives:
        """Lists the weights that each objective moves. Each has an optimizer of its own."""
        return {"joint": graph.sorted_by_part(self, self.trainable_weights)}

    def objective_terms(self, batch: Batch) -> Iterator[tuple[str, Terms]]:
        """Yields objectives by name with their terms. Each is minimized before the code goes on."""
        batch = self.network(batch)
        source, target = (self.task.samples(batch.get(role, {})) for role in ("source", "target"))
        adaptation = self.adaptation_terms(source, target)
        yield "joint", self.task_terms(batch) | adaptation

    def objective_rate(self, objective: str) -> float:
        """Returns an objective's learning rate, as a share of the optimizer's."""
        return self.objective_rates.get(objective, 1.0)

    def target_parts(self) -> tuple[keras.Model, keras.Model]:
        """Returns the backbone and the head that predict target inputs."""
        return self.backbone, self.head

    def new_head(self, feature_shape: Shape) -> keras.Model:
        return self.task.new_head(feature_shape, self.bottleneck_units, self.dropout)

    def with_target_columns(self, target: Domain) -> Domain:
        """Returns the target with any columns that steps should find in its view."""
        return target

    def prepare(self, feed: Feed) -> Feed:
        """Returns the feed to train on, which may have other streams, columns or samplers."""
        return feed

    def on_adaptation_begin(self, feed: Feed) -> None:
        """Runs once, when the warm-up ends."""

    def before_adapting(self, feed: Feed) -> Feed:
        """Runs before each epoch's first step of adaptation, and returns the feed for those."""
        return feed

    def on_epoch_end(self, feed: Feed) -> None:
        """Runs after each epoch, before validation and callbacks."""

    @property
    def default_steps(self) -> int:
        """On a small dataset, `fit` runs any warm-up and then 1,000 steps, or 500 for a head."""
        return round((1000 if self.backbone.trainable_weights else 500) / (1 - self.warmup))

    def steps_for(self, *domains: Domain) -> int:
        """Returns the default length of `fit`, which grows with the largest domain, to a limit."""
        small = 15_000 if self.backbone.trainable_weights else 1000
        return round(self.default_steps * np.clip(max(map(len, domains)) / small, 1, 4))

    # The one training step.

    def train_step(self, batch: Batch) -> Terms:
        """Minimizes each objective in turn, and returns this step's loss terms and readings."""
        seeding.reseed(self, self.seed, self.schedule.step.value)
        batch = {role: self.augment(view) for role, view in batch.items()}
        warming_up = self.warms_up and "target" not in batch
        logs: Terms = {}
        with tf.GradientTape(persistent=True) as tape:
            objectives = self._warmup_terms(batch) if warming_up else self.objective_terms(batch)
            for objective, terms in objectives:
                loss = _total(terms)
                if "task_loss" not in terms and self.losses:  # The task's includes regularizers.
                    loss += sum(self.losses)
                # Every replica has the whole loss, and the optimizer sums their gradients.
                loss = self.optimizers[objective].scale_loss(loss / replicas.count())
                with tape.stop_recording():
                    self._minimize(objective, loss, tape)
                logs |= terms
        self.schedule.step.assign_add(1)
        return {"loss": _total(logs), **logs}

    def task_terms(self, batch: Batch) -> Terms:
        """Returns the compiled loss on every view that has labels, and scores the source's."""
        if "source" in batch:
            self.supervision.update_metrics(batch["source"])
        return {"task_loss": self.supervision.loss(batch)}

    @property
    def warms_up(self) -> bool:
        """A method whose steps never see the unlabelled target has nothing to wait for."""
        return self.warmup > 0 and "target" in self.adapts_on

    def augment(self, view: View) -> View:
        """Returns a copy whose `inputs` are augmented, and whose `plain_inputs` are not."""
        if "inputs" not in view:  # The frozen trunk's outputs are cached.
            return view
        changed = {}
        if self.augmentation is not None:
            in_float = view | {"inputs": ops.cast(view["inputs"], "float32")}
            changed = self.task.augment(in_float, self.augmentation)
            changed["inputs"] = ops.cast(changed["inputs"], "float32")
        return view | changed | {"plain_inputs": view["inputs"]}

    def _all_objectives(self) -> Objectives:
        return self.objectives() | ({"warmup": self.network.weights} if self.warms_up else {})

    def _warmup_terms(self, batch: Batch) -> Iterator[tuple[str, Terms]]:
        yield "warmup", self.task_terms(self.network(batch))

    def _minimize(self, objective: str, loss: Tensor, tape: tf.GradientTape) -> None:
        weights, optimizer = self._all_objectives()[objective], self.optimizers[objective]
        rate = self.objective_rate(objective)
        if self.compiled_with.anneal:
            rate = rate * self.schedule.annealing()
        slow = {id(w) for each in (self.backbone, self.target_parts()[0]) for w in each.weights}
        slow -= set(map(id, decoder.weights_of(self.backbone)))
        slow_rate = rate * self.backbone_rate
        factors = [slow_rate if id(w) in slow else rate for w in weights]
        updates.follow_learning_rate(optimizer, self.optimizer)
        updates.apply_scaled(optimizer, tape.gradient(loss, weights), weights, factors)

    # Building and calling.

    def build(self, input_shape: Shape) -> None:
        if self.needs_images and not images.is_image(input_shape[1:]):
            raise ValueError(
                f"{type(self).__name__} needs images (height, width, 1 or 3), "
                f"but the inputs have shape {input_shape[1:]}"
            )
        if self.needs_masks and not self.task.is_dense:
            raise ValueError(f"{type(self).__name__} is only for segmentation")
        self.built_shape = (None, *input_shape[1:])
        with seeding.seeded(self.seed):
            inputs = keras.Input(input_shape[1:], dtype=graph.input_dtype(self.backbone))
            if self.head is None:
                self.task = self.task.for_inputs(input_shape)
                self._replace("backbone", self.task.new_backbone(self.backbone, inputs))
                self.head = self.new_head(self.backbone(inputs).shape)
            else:
                shape = self.backbone(inputs).shape
                outputs = np.asarray(self.head(keras.random.normal((4, *shape[1:]), seed=0)), "f")
                if self._task_awaits_head and not are_probabilities(outputs):
                    self.task = tasks.Regression()
                elif outputs.ndim == 4 and not self._task_is_stated:
                    self._segment()
                self.task = self.task.for_inputs(input_shape).for_head(outputs)
            if self.needs_classes and not self.num_classes:
                raise ValueError(f"{type(self).__name__} needs a head that returns probabilities")
            self.network = self.new_network(self.backbone, self.head)
            self.build_parts(self.network.shapes)
        if self.augmentation is not None:
            self.augmentation(keras.Input(input_shape[1:]))
        self._connect_target()

    def build_for(self, domain: Domain, is_source: bool) -> None:
        """Takes what the model was not told from its first data: shape, range and classes."""
        arrays = self.input_format.arrays(domain)
        if self.input_range is None and images.is_image(arrays.shape[1:]):
            self.input_range = PIXELS if isinstance(domain.inputs, list) else guess_range(arrays)
        if domain.has_masks and self.head is None and not self._task_is_stated:
            self._segment()
        if self.head is not None and not self.built:
            self.build(arrays.shape)
        if is_source:
            self.task = self.task.for_source(domain)
        elif not self.class_names and (names := getattr(self.head, "class_names", None)):
            self.task = self.task.with_names(list(names))
        if not self.built:
            self.build(arrays.shape)
        self._connect_target()

    def _segment(self) -> None:
        """Makes segmentation the task of a model that is not yet built."""
        if not self.segments:
            raise ValueError(f"{type(self).__name__} does not work on segmentation")
        self.task = tasks.Segmentation(self.num_classes, self.class_names)
        if self._picks_augmentation and backbones.preset_of(self.backbone):
            self._replace("augmentation", RandomWindow(zoom=0.3, colour=0.2))

    def _replace(self, name: str, part: keras.Layer) -> None:
        """Keras goes on tracking a part that is only overwritten."""
        if getattr(self, name) is not part:
            delattr(self, name)
            setattr(self, name, part)

    def begin_fit(self) -> None:
        """Finds the frozen trunk again, as `trainable` flags may have changed, and gets ready."""
        self.network = self.new_network(self.backbone, self.head)
        self._connect_target()
        self._build_optimizers()
        self._supervise()

    def new_network(self, backbone: keras.Model, head: keras.Model) -> Network:
        return Network(backbone, head, self.built_shape, self.task, self.aligned_layers)

    def _connect_target(self) -> None:
        backbone, head = self.target_parts()
        is_shared = backbone is self.backbone
        self.target_network = self.network if is_shared else self.new_network(backbone, head)
        for each in (self.head, head):  # So that a head still names its outputs in another method.
            each.class_names = self.class_names or getattr(each, "class_names", None)

    def _build_optimizers(self) -> None:
        for objective, weights in self._all_objectives().items():
            if not weights:
                raise ValueError(f"{type(self).__name__}'s {objective} has no trainable weights")
            if objective not in self.optimizers:
                first = self.optimizer
                self.optimizers[objective] = (
                    type(first).from_config(first.get_config()) if self.optimizers else first
                )
                setattr(self, f"optimizer_for_{objective}", self.optimizers[objective])
            if not self.optimizers[objective].built:
                self.optimizers[objective].build(weights)

    def _supervise(self) -> None:
        width = self.network.shapes["outputs"][-1]
        self.supervision = Supervision(self, self.task, self.compiled_with.metrics, width)
        self._scorer = scoring.Scorer(self)

    @property
    def caches_trunk(self) -> bool:
        return self.network.trunk_output is not None and self.augmentation is None

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        backbone, head = self.target_parts()
        features = backbone(ops.cast(inputs, graph.input_dtype(backbone)), training=training)
        return head(features, training=training)

    # Keras' own interface, for two domains and any kind of data.

    @replicas.in_scope
    def compile(
        self,
        optimizer: Any = None,
        loss: Any = None,
        *,
        metrics: Any = None,
        weighted_metrics: Any = None,
        jit_compile: bool | str = "auto",
        anneal: bool | None = None,
        **kwargs: Any,
    ) -> None:
        """Works like `keras.Model.compile`, with a default for everything.

        Args:
            optimizer: Defaults to Adam. A method that alternates clones it for each objective.
            loss: The task's loss. Defaults to cross-entropy for classes.
            metrics: What to measure on the source. With the default loss, defaults to accuracy.
            jit_compile: `"auto"` compiles the whole step with XLA on a GPU. A step that runs on
                several replicas is not compiled.
            anneal: Whether updates shrink to zero over each `fit`, on top of the optimizer's
                learning rate. Defaults to true only for the default optimizer.
            **kwargs: The other arguments of `keras.Model.compile`.
        """
        if metrics is None and loss is None:
            metrics = list(self.task.default_metrics)
        super().compile(
            # It has little momentum, or adversaries would circle each other.
            optimizer=optimizer or keras.optimizers.Adam(3e-3, beta_1=0.5),
            loss=loss or self.task.default_loss,
            metrics=metrics,
            weighted_metrics=weighted_metrics,
            jit_compile=jit_compile,
            **kwargs,
        )
        self.compiled_with = saving.Compilation(
            optimizer is None if anneal is None else anneal,
            jit_compile,
            keras.tree.flatten([metrics or [], weighted_metrics or []]),
        )
        for objective in self.optimizers:
            setattr(self, f"optimizer_for_{objective}", None)
        self.optimizers, self.supervision = {}, None
        self._scorer = scoring.Scorer(self)
        shape = graph.shape_of(self.backbone)
        if not self.built and shape and None not in shape and (self.num_classes or self.head):
            self.build((None, *shape))

    @replicas.in_scope
    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | tuple[int, ...] | None = None,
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
        steps: int | None = None,
    ) -> keras.callbacks.History:
        """Works like `keras.Model.fit`, with a target domain.

        Each kind of data may be what `kerasda.data.load` takes or returns, a `tf.data.Dataset`
        (batched or not), a `PyDataset`, a generator of batches, an array, or a tuple of arrays.

        Args:
            x: The source.
            y: Its labels, if `x` is an array: class indices, one-hot rows or names.
            batch_size: The size for each domain, or a pair for source and target, to which a third
                may be added for `target_labelled`. Defaults to that of a batched dataset, or else
                to the method's `default_batch_size`.
            epochs: Defaults to as many as make the steps that `steps_for` gives.
            validation_split: The share of the source to hold out, drawn at random.
            steps_per_epoch: Defaults to what covers the larger domain; the smaller one cycles.
            target: Inputs from the target. Any labels that they have are ignored.
            target_labelled: A few labelled inputs from the target.
            steps: The exact length of training, in place of `epochs`.

        The other arguments are Keras' own.
        """
        arguments = locals()
        self._require_compiled()
        given = {"source": x if y is None else (x, y), "target": target}
        given["target_labelled"] = target_labelled
        for role in self.requires:
            if given[role] is None:
                raise ValueError(f"{type(self).__name__} needs `{role}`, which was not given")
        fit = Fit(**{name: arguments[name] for name in Fit.__dataclass_fields__})
        fit.run(self, {role: data for role, data in given.items() if data is not None})
        self.account.add_history(self.history.history)
        return self.history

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
        """Works like `keras.Model.evaluate` on any data that `fit` takes. Classes match by name."""
        self._require_compiled()
        data = x if y is None else (x, y)
        domain, size = self.input_format.domain_in_batches(data, "`x`", batch_size, steps)
        if not self.built:
            self.build(self.input_format.arrays(domain).shape)
        if not self.supervision:
            self._supervise()
        columns = scoring.labelled_columns(self, domain, sample_weight)
        logs = self._scorer.evaluate(scoring.Batches(columns, size, steps), callbacks, verbose)
        return logs if return_dict else logs["loss"] if len(logs) == 1 else list(logs.values())

    @replicas.in_scope
    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> np.ndarray:
        """Works like `keras.Model.predict`, on any data that `fit` takes."""
        domain, size = self.input_format.domain_in_batches(x, "`x`", batch_size, steps)
        inputs = self.input_format.arrays(domain)
        if not self.built:
            self.build(inputs.shape)
        batches = scoring.Batches({"inputs": inputs}, size, steps)
        return self._scorer.predict(batches, callbacks, verbose)

    def evidence(self, target: Any, source: Any = None) -> Evidence:
        """Runs a sample of each domain, for the scores of `kerasda.selection`."""
        if source is not None:
            source = self.input_format.domain(source, "`source`").sample(MOST_ROWS)
            source = scoring.labelled_columns(self, source)
        target = self.arrays_of(self.input_format.domain(target, "`target`").sample(MOST_ROWS))
        return monitoring.gather_evidence(self.target_network, {"inputs": target}, source)

    def _require_compiled(self) -> None:
        graph.require_supported_keras()
        if not self.compiled:
            raise ValueError("You must call `compile()` before using the model.")

    # Saving. Keras saves each attribute that `dir` lists, right after the model's own variables.

    def __dir__(self) -> list[str]:
        select = format_1.attributes if self._file_is_format_1 else saving.attributes
        return select(super().__dir__())

    @property
    def layers(self) -> list[keras.Layer]:
        return graph.parts_by_name(self, super().layers)

    def save_own_variables(self, store: Any) -> None:
        self._file_is_format_1 = False
        saving.save_variables(self, store)

    def load_own_variables(self, store: Any) -> None:
        self._file_is_format_1 = format_1.wrote(store)
        if self._file_is_format_1:
            super().load_own_variables(store)
        else:
            saving.load_variables(self, store)

    def save_assets(self, folder: str) -> None:
        self.account.save(folder)

    def load_assets(self, folder: str) -> None:
        self.account = TrainingAccount.load(folder)

    def get_config(self) -> dict[str, Any]:
        return saving.config_of(self, Method)

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        return cls(**saving.arguments_from(config, custom_objects))

    def get_compile_config(self) -> dict[str, Any]:
        if not self.compiled:
            return {}
        ours = {"anneal": self.compiled_with.anneal, "jit_compile": self.compiled_with.jit_compile}
        return super().get_compile_config() | ours | {"fitted": bool(self.optimizers)}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        arguments = keras.saving.deserialize_keras_object(config)
        fitted = arguments.pop("fitted")
        self.compile(**arguments)
        if fitted:
            self._build_optimizers()


def _total(terms: Terms) -> Tensor:
    return sum(term for term in terms.values() if not isinstance(term, Reading))
