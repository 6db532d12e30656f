from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from kerasda import graph
from kerasda.data.storage import stack
from kerasda.engine import replicas
from kerasda.graph import kernels
from kerasda.losses.common import as_rows
from kerasda.progress import track
from kerasda.types import Shape, Tensor, View

PASS_VALUES = 2**20  # Of input to one inference pass; more would fall out of a CPU's cache.


class Network:
    """A backbone and a head, run as one, with their activations by name.

    Every network has `features` (the backbone's output), `bottleneck` (the classifier's input),
    `logits` and `outputs`. The frozen start of the backbone is its `trunk`, which
    can be run once for all epochs.

    It is no Keras object and owns no weights, so it is never saved or exported.

    Args:
        backbone: Maps inputs to features.
        head: Maps features to probabilities, or to numbers if not `classifies`.
        input_shape: With the batch axis.
        layer_names: More layers of the backbone or the head whose outputs are wanted.
        classifies: Whether the outputs are class probabilities.
    """

    def __init__(
        self,
        backbone: keras.Model,
        head: keras.Model,
        input_shape: Shape,
        layer_names: Collection[str] = (),
        classifies: bool = True,
    ) -> None:
        self.backbone, self.head, self.classifies = backbone, head, classifies
        inputs = keras.Input(input_shape[1:], dtype=input_dtype(backbone))
        backbone_calls = graph.trace(backbone, inputs)
        head_calls = graph.trace(head, backbone_calls[-1].output)
        outputs = head_calls[-1].output
        if classifies and isinstance(head_calls[-1].layer, keras.layers.Softmax):
            (logits,) = head_calls[-1].inputs
        elif classifies:
            head_calls.append(graph.Call(_logits, (outputs,), {}, logits := _logits(outputs)))
        else:
            logits = outputs
        self.calls = backbone_calls + head_calls
        classifier = graph.last_weighted(head_calls)
        self.classifier = classifier.layer
        self.tensors = {
            "features": backbone_calls[-1].output,
            "bottleneck": classifier.inputs[0],
            "logits": logits,
        }
        by_name = {
            call.layer.name: call.output for call in self.calls if hasattr(call.layer, "name")
        }
        for name in sorted(set(layer_names) - {*self.tensors, "outputs"}):
            if name not in by_name:
                raise ValueError(
                    f"No layer named {name!r}. Choose from features, bottleneck, logits, outputs, "
                    f"or a layer of the model: {', '.join(list(by_name)[-12:])}, ..."
                )
            self.tensors[name] = by_name[name]
        self.shapes = {name: x.shape for name, x in self.tensors.items()}
        self.shapes |= {"inputs": input_shape, "outputs": self.shapes["logits"]}
        self.inputs = inputs
        self._in_backbone = {id(call.output) for call in backbone_calls}
        self.trunk_output = graph.frozen_end(backbone_calls, self.tensors.values())
        self._traced: dict[Hashable, Any] = {}

    def __call__(self, *views: View, training: bool = True) -> None:
        """Runs the views in one pass and adds its activations to each.

        A view holds either `inputs` or, from the cache, the `trunk`'s outputs.
        """
        key = "trunk" if "trunk" in views[0] else "inputs"
        x = ops.concatenate([view[key] for view in views]) if len(views) > 1 else views[0][key]
        boundaries = np.cumsum([view[key].shape[0] for view in views[:-1]]).tolist()
        compute = self._compute_sharded if training and replicas.count() > 1 else self.compute
        for name, tensor in compute(key, x, self.tensors, training).items():
            parts = ops.split(tensor, boundaries) if boundaries else [tensor]
            for view, part in zip(views, parts, strict=True):
                view[name] = part
        for view in views:
            view["logits"] = ops.cast(view["logits"], "float32")
            view["outputs"] = ops.softmax(view["logits"]) if self.classifies else view["logits"]

    @property
    def weights(self) -> list[keras.Variable]:
        """Those that are trainable."""
        return self.backbone.trainable_weights + self.head.trainable_weights

    @property
    def encoder_weights(self) -> list[keras.Variable]:
        """The trainable weights below the classifier."""
        classifier = {id(weight) for weight in self.classifier.weights}
        return [weight for weight in self.weights if id(weight) not in classifier]

    def compute(self, given: str, value: Tensor, wanted: Any, training: Any = False) -> Any:
        """Any symbolic tensors' values, from the value of `inputs`, `trunk` or an activation."""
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
        if not keras.backend.is_keras_tensor(value):
            calls = kernels.substitute(calls, keras.tree.flatten(wanted))
        return graph.replay(calls, start, value, wanted)

    def classify(self, bottleneck: Tensor, training: bool) -> Tensor:
        return self.compute("bottleneck", bottleneck, self.tensors["logits"], training)

    def run_trunk(self, inputs: np.ndarray, name: str) -> np.ndarray:
        def trunk(x: Tensor) -> Tensor:
            return ops.cast(self.compute("inputs", x, self.trunk_output), "float32")

        outputs = map(np.asarray, self.passes("trunk", trunk, inputs))
        return stack(track(outputs, len(inputs), f"Features of {name}"))

    def infer(self, columns: dict[str, np.ndarray], names: Sequence[str]) -> list[np.ndarray]:
        """Some activations for all rows of a domain, in inference mode, a vector a row."""
        key = "trunk" if "trunk" in columns else "inputs"

        def activations(x: Tensor) -> list[Tensor]:
            self(view := {key: x}, training=False)
            return [as_rows(view[name]) for name in names]

        chunks = self.passes((key, *names), activations, columns[key])
        widths = [as_rows(ops.zeros((1, *self.shapes[name][1:]))).shape[1] for name in names]
        table = stack(np.concatenate(chunk, axis=1) for chunk in chunks)
        return np.split(table, np.cumsum(widths)[:-1], axis=1)

    def passes(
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


def input_dtype(model: keras.Model) -> str:
    """Token ids stay integers; everything else goes in as float32."""
    inputs = getattr(model, "inputs", None)
    return inputs[0].dtype if inputs and inputs[0].dtype.startswith("int") else "float32"


def _logits(probabilities: Tensor) -> Tensor:
    logarithms = ops.log(ops.cast(probabilities, "float32") + 1e-30)
    return logarithms - ops.mean(logarithms, axis=-1, keepdims=True)
