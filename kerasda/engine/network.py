from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import activations, layers, ops

from kerasda import graph
from kerasda.data import Domain
from kerasda.data.storage import stack
from kerasda.engine import replicas, workers
from kerasda.graph import kernels
from kerasda.losses.common import as_rows
from kerasda.progress import track
from kerasda.tasks import Task
from kerasda.types import Batch, Shape, Tensor, View

PASS_VALUES = 2**20  # More input than this to one inference pass would fall out of a CPU's cache.


class Network:
    """A backbone and a head, run as one, with their activations by name.

    Every network has `features` (the backbone's output), `bottleneck` (the classifier's input),
    `logits` and `outputs`. The frozen start of the backbone is its `trunk`, which can be run once
    for all epochs. It is no Keras object and owns no weights, so it is never saved or exported.

    Args:
        backbone: A model from inputs to features.
        head: A model from features to the task's outputs.
        input_shape: The shape of a batch of inputs.
        task: What the head predicts.
        layer_names: More layers of the backbone or the head whose outputs are wanted.
    """

    def __init__(
        self,
        backbone: keras.Model,
        head: keras.Model,
        input_shape: Shape,
        task: Task,
        layer_names: Collection[str] = (),
    ) -> None:
        self.backbone, self.head, self.task = backbone, head, task
        self.inputs = keras.Input(input_shape[1:], dtype=graph.input_dtype(backbone))
        backbone_calls = graph.trace(backbone, self.inputs)
        head_calls = graph.trace(head, features := backbone_calls[-1].output)
        logits = head_calls[-1].output
        if task.num_classes and isinstance(head_calls[-1].layer, layers.Softmax):
            (logits,) = head_calls[-1].inputs
        elif task.num_classes:
            head_calls.append(_logits_call(head_calls))
            logits = head_calls[-1].output
        self.calls = backbone_calls + head_calls
        classifier = graph.last_weighted(head_calls)
        self.classifier = classifier.layer
        self.tensors = {"features": features, "bottleneck": classifier.inputs[0], "logits": logits}
        by_name = {c.layer.name: c.output for c in self.calls if hasattr(c.layer, "name")}
        for name in sorted(set(layer_names) - {*self.tensors, "outputs"}):
            if name not in by_name:
                raise ValueError(
                    f"No layer named {name!r}. Choose from features, bottleneck, logits, outputs, "
                    f"or a layer of the model: {', '.join(list(by_name)[-12:])}, ..."
                )
            self.tensors[name] = by_name[name]
        self.shapes = {name: x.shape for name, x in self.tensors.items()}
        formats = {getattr(call.layer, "data_format", None) for call in backbone_calls}
        if "channels_first" in formats and max(map(len, self.shapes.values())) > 2:
            raise ValueError(
                "A backbone's feature maps must be channels_last: pool or permute them"
            )
        self.shapes |= {"inputs": input_shape, "outputs": self.shapes["logits"]}
        self._in_backbone = {id(call.output) for call in backbone_calls}
        self.trunk_output = graph.frozen_end(backbone_calls, self.tensors.values())
        self._traced: dict[Hashable, Any] = {}

    def __call__(self, batch: Batch, training: bool = True) -> Batch:
        """Runs all views in one pass, and returns copies that also hold their activations.

        A view holds either `inputs` or, from the cache, the `trunk`'s outputs.
        """
        key = "trunk" if "trunk" in next(iter(batch.values())) else "inputs"
        *others, last = rows = [view[key] for view in batch.values()]
        boundaries = np.cumsum([x.shape[0] for x in others]).tolist()
        compute = self._compute_sharded if training and replicas.count() > 1 else self.compute
        values = compute(key, ops.concatenate(rows) if others else last, self.tensors, training)
        parts = {name: ops.split(x, boundaries) if others else [x] for name, x in values.items()}
        return {
            role: self.with_logits(view | {n: x[at] for n, x in parts.items()}, parts["logits"][at])
            for at, (role, view) in enumerate(batch.items())
        }

    def forward(self, view: View, training: bool = True) -> View:
        """Runs a single view."""
        return self({"view": view}, training)["view"]

    def with_logits(self, view: View, logits: Tensor) -> View:
        """Returns a copy of a view with these logits and the outputs that follow from them."""
        logits = ops.cast(logits, "float32")
        return view | {"logits": logits, "outputs": self.task.outputs(logits)}

    @property
    def weights(self) -> list[keras.Variable]:
        """Lists the trainable weights."""
        return self.backbone.trainable_weights + self.head.trainable_weights

    @property
    def encoder_weights(self) -> list[keras.Variable]:
        """Lists the trainable weights below the classifier."""
        classifier = {id(weight) for weight in self.classifier.weights}
        return [weight for weight in self.weights if id(weight) not in classifier]

    def compute(self, given: str, value: Tensor, wanted: Any, training: Any = False) -> Any:
        """Computes symbolic tensors from the value of `inputs`, `trunk` or an activation."""
        if given == "inputs":
            value = ops.cast(value, self.inputs.dtype)
            if self.trunk_output is None:
                return self._replay(self.inputs, value, wanted, training)
            given, value = "trunk", self._replay(self.inputs, value, self.trunk_output, False)
        start = self.trunk_output if given == "trunk" else self.tensors[given]
        return self._replay(start, value, wanted, training)

    def _compute_sharded(self, given: str, value: Tensor, wanted: View, training: Any) -> View:
        """The backbone runs on this replica's rows, and the head on all replicas' features."""
        below = {name: x for name, x in wanted.items() if id(x) in self._in_backbone}
        shards = self.compute(given, replicas.shard(value), below, training)
        values = {name: replicas.gather(x, value.shape[0]) for name, x in shards.items()}
        above = {name: x for name, x in wanted.items() if name not in below}
        return values | self.compute("features", values["features"], above, training)

    def _replay(self, start: Tensor, value: Tensor, wanted: Any, training: Any) -> Any:
        calls = graph.between(self.calls, start, wanted, training)
        if not (keras.backend.is_keras_tensor(value) or tf.config.get_visible_devices("GPU")):
            calls = kernels.substitute(calls, keras.tree.flatten(wanted))
        return graph.replay(calls, start, value, wanted)

    def classify(self, bottleneck: Tensor, training: bool) -> Tensor:
        return self.compute("bottleneck", bottleneck, self.tensors["logits"], training)

    def run_trunk(self, inputs: np.ndarray, name: str) -> np.ndarray:
        def trunk(x: Tensor) -> Tensor:
            return ops.cast(self.compute("inputs", x, self.trunk_output), "float32")

        def run(share: Domain) -> np.ndarray:
            outputs = self.map_batches("trunk", trunk, np.asarray(share.inputs))
            return stack(track(map(np.asarray, outputs), len(share), f"Features of {name}"))

        return workers.divided(run, Domain(inputs))

    def infer(self, columns: dict[str, np.ndarray], names: Sequence[str]) -> list[np.ndarray]:
        """Returns some activations for all rows, in inference mode, as one vector a row."""
        key = "trunk" if "trunk" in columns else "inputs"

        def activations(x: Tensor) -> list[Tensor]:
            view = self.forward({key: x}, training=False)
            return [as_rows(view[name]) for name in names]

        chunks = self.map_batches((key, *names), activations, columns[key])
        widths = [as_rows(ops.zeros((1, *self.shapes[name][1:]))).shape[1] for name in names]
        table = stack(np.concatenate(chunk, axis=1) for chunk in chunks)
        return np.split(table, np.cumsum(widths)[:-1], axis=1)

    def map_batches(
        self, name: Hashable, function: Callable[[Tensor], Any], rows: np.ndarray, least: int = 8
    ) -> Iterator[Any]:
        """Maps a function over batches of rows. It is traced once for each `name`."""
        spec = tf.TensorSpec((None, *rows.shape[1:]), rows.dtype)
        if (name, spec) not in self._traced:
            traced = tf.function(function, autograph=False).get_concrete_function(spec)
            self._traced[name, spec] = traced
        size = np.clip(PASS_VALUES // rows[0].size, least, 512)
        for batch in np.array_split(rows, max(1, len(rows) // size)):
            yield self._traced[name, spec](tf.constant(batch))


def _logits_call(head_calls: list[graph.Call]) -> graph.Call:
    """Finds centred logits for a head whose softmax is not a layer of its own.

    They are read from before the softmax where that is possible, since a probability that has
    underflowed to zero has no gradient.
    """
    last = head_calls[-1]
    layer, given = last.layer, last.inputs[0]
    is_plain = getattr(layer, "activation", None) is activations.softmax
    if is_plain and type(layer) is layers.Activation:
        function: Callable[[Tensor], Tensor] = _centred
    elif is_plain and type(layer) is layers.Dense and not layer.activity_regularizer:
        function = partial(_dense_logits, layer)
    else:
        function, given = _logarithms, last.output
    return graph.Call(function, (given,), {}, keras.KerasTensor(last.output.shape))


def _centred(logits: Tensor) -> Tensor:
    return logits - ops.mean(logits, axis=-1, keepdims=True)


def _dense_logits(layer: layers.Dense, x: Tensor) -> Tensor:
    logits = ops.matmul(ops.cast(x, "float32"), layer.kernel)
    return _centred(logits + layer.bias if layer.use_bias else logits)


def _logarithms(probabilities: Tensor) -> Tensor:
    return _centred(ops.log(ops.cast(probabilities, "float32") + 1e-30))
