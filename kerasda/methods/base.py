import inspect
import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, Self

import keras
import tensorflow as tf
from keras import ops

from kerasda import backbones, graph
from kerasda.account import TrainingAccount
from kerasda.data import Domain, images
from kerasda.data.ranges import PIXELS, Range
from kerasda.engine import replicas, seeding, updates
from kerasda.engine.feed import Columns, Feed
from kerasda.engine.network import Network, input_dtype
from kerasda.engine.schedule import Schedule
from kerasda.engine.trainer import Trainer
from kerasda.layers import RandomView
from kerasda.methods import parts
from kerasda.types import Batch, Shape, Tensor, Terms, View

FORMAT_VERSION = 1
ACCOUNT_FILE = "account.json"
BACKBONE_OPTIONS = ("image_size", "trainable_blocks", "weights")

Objectives = dict[str, list[keras.Variable]]


class Method(Trainer):
    """A backbone and a head that learn from a labelled source and an unlabelled target.

    The base of every method. Most only add `adaptation_terms`, and `build_parts` if they have
    networks of their own. One that alternates declares `objectives` and `objective_terms`.
    Constructor arguments are saved from the attributes of the same names.

    Args:
        backbone: A name from `kerasda.backbones.PRESETS`, or any model from inputs to features.
        num_classes: Defaults to the number in the source.
        head: A model from features to probabilities, in place of the default bottleneck and
            classifier. If it returns anything else, the task is regression.
        bottleneck_units: The width of the default head.
        dropout: On the features that the default head reads. Defaults to 0.1, or to 0.5 where it
            must stand in for augmentation.
        backbone_rate: The backbone's learning rate as a share of the rest's. Defaults to 0.1 for
            a named pretrained backbone and to 1 for any other.
        augmentation: A layer applied to training inputs, or `None`. `"auto"` distorts the images
            of named backbones that train from scratch. Any augmentation turns off the caching of
            frozen features.
        warmup: The share of the first `fit` that trains on labelled data alone.
        class_names: In the order of the outputs. Defaults to the source's.
        input_range: What black and white are to your own backbone. Defaults to the source's.
        seed: Fixes initial weights, shuffling, dropout and augmentation.
        **kwargs: `image_size`, `trainable_blocks` and `weights` for a named backbone (see
            `kerasda.backbones.create`), and the arguments of `keras.Model`.
    """

    needs_classes: ClassVar[bool] = False
    needs_images: ClassVar[bool] = False
    objective_rates: ClassVar[dict[str, float]] = {}
    """The learning rate of an objective, as a share of the optimizer's."""
    unsaved_arguments: ClassVar[tuple[str, ...]] = ()
    aligned_layers: Sequence[str] = ()

    def __init__(
        self,
        backbone: str | keras.Model,
        num_classes: int | None = None,
        *,
        head: keras.Model | None = None,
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
        options = {name: kwargs.pop(name, None) for name in BACKBONE_OPTIONS}
        super().__init__(**kwargs)
        self.seed = replicas.chiefs(random.randrange(2**31)) if seed is None else seed
        self.backbone = self._resolve_backbone(backbone, **options)
        preset = backbones.preset_of(self.backbone)
        pretrained = bool(preset and preset.repository)
        if augmentation == "auto":
            augmentation = (
                RandomView(0.2, 0.06, 0.15, colour=0.2) if preset and not pretrained else None
            )
        if num_classes is not None and num_classes < 2 and head is None:
            raise ValueError(f"`num_classes` must be at least 2. Received: {num_classes}")
        if not 0 <= warmup < 1:
            raise ValueError(f"`warmup` must be at least 0 and below 1. Received: {warmup}")
        self.class_names = None if class_names is None else list(class_names)
        self.num_classes = num_classes or (len(class_names) if class_names else None)
        self.head: keras.Model = head
        self.bottleneck_units = bottleneck_units
        self.dropout = (0.5 if augmentation is None else 0.1) if dropout is None else dropout
        self.backbone_rate = (
            (0.1 if pretrained else 1.0) if backbone_rate is None else backbone_rate
        )
        self.augmentation: keras.Layer | None = augmentation
        self.warmup = warmup
        self.input_range = PIXELS if preset else input_range and (input_range[0], input_range[1])
        self.schedule = Schedule()
        self.account = TrainingAccount()

    def _resolve_backbone(self, backbone: str | keras.Model, **options: Any) -> keras.Model:
        if isinstance(backbone, str):
            with seeding.seeded(self.seed + 1):
                return backbones.create(backbone, **options)
        if not isinstance(backbone, keras.Layer):
            raise TypeError(f"`backbone` must be a name or a Keras model. Received: {backbone!r}")
        if given := [name for name, value in options.items() if value is not None]:
            raise ValueError(f"`{given[0]}` is only for a backbone that is given by name")
        return backbone

    def strength(self, given: float | None, frozen: float, learning: float) -> float:
        """A setting whose default depends on whether the backbone learns."""
        if given is not None:
            return given
        return learning if self.backbone.trainable_weights else frozen

    # What a method may override.

    def build_parts(self, shapes: dict[str, Shape]) -> None:
        """Creates the method's own networks and variables, given each activation's shape."""

    def adaptation_terms(self, source: View, target: View) -> Terms:
        """The weighted losses that are added to the task's."""
        return {}

    def objectives(self) -> Objectives:
        """The weights that each objective moves. Each objective has an optimizer of its own."""
        return {"joint": graph.sorted_by_part(self, self.trainable_weights)}

    def objective_terms(self, batch: Batch) -> Iterator[tuple[str, Terms]]:
        """Yields objectives by name with their terms. Each is minimized before the code goes on."""
        self.network(*batch.values())
        adaptation = self.adaptation_terms(batch["source"], batch.get("target", {}))
        yield "joint", self.task_terms(batch) | adaptation

    def target_parts(self) -> tuple[keras.Model, keras.Model]:
        """The backbone and the head that predict target inputs."""
        return self.backbone, self.head

    def new_head(self, feature_shape: Shape, num_classes: int) -> keras.Model:
        return parts.default_head(feature_shape, self.bottleneck_units, self.dropout, num_classes)

    def target_columns(self, target: Domain) -> Columns:
        """Arrays with a row for each target input, which steps then find in the target's view."""
        return {}

    def prepare(self, feed: Feed) -> None:
        """Before training: may add streams and columns, or change how rows are drawn."""

    def on_epoch_begin(self, feed: Feed) -> None:
        """Before each epoch that adapts: may change how rows are drawn, given the weights."""

    def on_adaptation_begin(self, feed: Feed) -> None:
        """Called once, when the warm-up ends."""

    def refresh(self, feed: Feed) -> None:
        """After each epoch: updates what is computed from whole domains."""

    # The one training step.

    def train_step(self, batch: Batch) -> Terms:
        """Minimizes each objective in turn, and returns this step's loss terms."""
        seeding.reseed(self, self.seed, self.schedule.step.value)
        batch = {role: self.augment(view) for role, view in batch.items()}
        warming_up = self.warms_up and "target" not in batch
        logs: Terms = {}
        with tf.GradientTape(persistent=True) as tape:
            objectives = self._warmup_terms(batch) if warming_up else self.objective_terms(batch)
            for objective, terms in objectives:
                loss = sum(terms.values())
                if "task_loss" not in terms and self.losses:  # The task's includes regularizers.
                    loss += sum(self.losses)
                # Every replica has the whole loss, and the optimizer sums their gradients.
                loss = self.optimizers[objective].scale_loss(loss / replicas.count())
                with tape.stop_recording():
                    self._minimize(objective, loss, tape)
                logs |= terms
        if "outputs" in (source := batch.get("source", {})):
            scored = [self.labels_for_loss(source["labels"]), source["outputs"]]
            scored += [source["sample_weight"]] if "sample_weight" in source else []
            self.compute_metrics(None, *map(replicas.shard, scored))
        self.schedule.step.assign_add(1)
        return {"loss": sum(logs.values()), **logs}

    def task_terms(self, batch: Batch) -> Terms:
        """The compiled loss, on the `outputs` of every view that has labels."""
        labelled = [view for view in batch.values() if "labels" in view]
        labels, outputs, weights = (
            ops.concatenate([view[key] for view in labelled]) if key in labelled[0] else None
            for key in ("labels", "outputs", "sample_weight")
        )
        loss = self.compute_loss(None, self.labels_for_loss(labels), outputs, weights)
        return {"task_loss": ops.cast(loss, "float32") * replicas.count()}  # Keras divided by it.

    @property
    def warms_up(self) -> bool:
        """A method whose steps never see the unlabelled target has nothing to wait for."""
        return self.warmup > 0 and "target" in self.adapts_on

    def all_objectives(self) -> Objectives:
        warmup = {"warmup": self.network.weights} if self.warms_up else {}
        return self.objectives() | warmup

    def _warmup_terms(self, batch: Batch) -> Iterator[tuple[str, Terms]]:
        self.network(*batch.values())
        yield "warmup", self.task_terms(batch)

    def augment(self, view: View) -> View:
        """A copy whose `inputs` are augmented, and whose `plain_inputs` are as they came."""
        if "inputs" not in view:  # The frozen trunk's outputs are cached.
            return dict(view)
        inputs = view["inputs"]
        if self.augmentation is not None:
            inputs = self.augmentation(ops.cast(inputs, "float32"), training=True)
            inputs = ops.cast(inputs, "float32")
        return view | {"inputs": inputs, "plain_inputs": view["inputs"]}

    def _minimize(self, objective: str, loss: Tensor, tape: tf.GradientTape) -> None:
        weights, optimizer = self.all_objectives()[objective], self.optimizers[objective]
        rate = self.objective_rates.get(objective, 1.0)
        if self.anneals:
            rate = rate * self.schedule.annealing()
        slow = {id(w) for each in (self.backbone, self.target_parts()[0]) for w in each.weights}
        factors = [rate * self.backbone_rate if id(w) in slow else rate for w in weights]
        updates.follow_learning_rate(optimizer, self.optimizer)
        updates.apply_scaled(optimizer, tape.gradient(loss, weights), weights, factors)

    # Building and calling.

    def build(self, input_shape: Shape) -> None:
        if self.needs_images and not images.is_image(input_shape[1:]):
            raise ValueError(
                f"{type(self).__name__} needs images (height, width, 1 or 3), "
                f"but the inputs have shape {input_shape[1:]}"
            )
        self.built_shape = (None, *input_shape[1:])
        with seeding.seeded(self.seed):
            features = self.backbone(keras.Input(input_shape[1:], dtype=input_dtype(self.backbone)))
            if self.head is not None:
                self.num_classes = parts.classes_of(self.head, features.shape, self.num_classes)
            elif self.num_classes:
                self.head = self.new_head(features.shape, self.num_classes)
            else:
                raise ValueError("Pass `num_classes`, or call `fit` first so that it counts them")
            if self.needs_classes and not self.num_classes:
                raise ValueError(f"{type(self).__name__} needs a head that returns probabilities")
            self.network = self._network(self.backbone, self.head)
            self.build_parts(self.network.shapes)
        if self.augmentation is not None:
            self.augmentation(keras.Input(input_shape[1:]))
        self.target_network = self._target_network()

    def connect(self) -> None:
        """Finds the frozen trunk again, since `trainable` flags may have changed."""
        self.network = self._network(self.backbone, self.head)
        self.target_network = self._target_network()

    def _network(self, backbone: keras.Model, head: keras.Model) -> Network:
        classifies = bool(self.num_classes)
        return Network(backbone, head, self.built_shape, self.aligned_layers, classifies)

    def _target_network(self) -> Network:
        backbone, head = self.target_parts()
        return self.network if backbone is self.backbone else self._network(backbone, head)

    @property
    def caches_trunk(self) -> bool:
        return self.network.trunk_output is not None and self.augmentation is None

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if isinstance(inputs, dict):  # A view, from `evaluate` or `predict`.
            self.target_network(view := dict(inputs), training=training)
            return view["outputs"]
        backbone, head = self.target_parts()
        features = backbone(ops.cast(inputs, input_dtype(backbone)), training=training)
        return head(features, training=training)

    # Saving.

    @property
    def layers(self) -> list[keras.Layer]:
        """Sorted by attribute, since Keras saves by position and loading makes them out of turn."""
        names = {id(part): name for name, part in vars(self).items()}
        return sorted(super().layers, key=lambda layer: names.get(id(layer), ""))

    def save_assets(self, folder: str) -> None:
        Path(folder, ACCOUNT_FILE).write_text(json.dumps(asdict(self.account)))

    def load_assets(self, folder: str) -> None:
        self.account = TrainingAccount(**json.loads(Path(folder, ACCOUNT_FILE).read_text()))

    def get_config(self) -> dict[str, Any]:
        arguments = {
            name: getattr(self, name)
            for cls in type(self).mro()
            if issubclass(cls, Method)
            for name, parameter in inspect.signature(cls.__init__).parameters.items()
            if name not in ("self", *self.unsaved_arguments)
            and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        }
        return {
            "name": self.name,
            "dtype": self.dtype_policy.name,
            "format_version": FORMAT_VERSION,
            **keras.saving.serialize_keras_object(arguments),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        config = dict(config)
        if (version := config.pop("format_version")) > FORMAT_VERSION:
            raise ValueError(f"This model has format version {version}: upgrade kerasda to open it")
        return cls(**keras.saving.deserialize_keras_object(config, custom_objects))
