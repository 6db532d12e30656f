from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from kerasda import losses
from kerasda.data import sampling
from kerasda.engine.feed import Feed, Stream
from kerasda.engine.supervision import row_weights
from kerasda.methods import parts
from kerasda.methods.base import Method
from kerasda.selection.geometry import class_means
from kerasda.tasks.classification import bottleneck
from kerasda.types import Batch, Shape, Terms

DOT_PRODUCT_RANGE = 8.0  # Two codes' dot product is scaled to this, whatever their length.
SHARPNESS = 3.0  # A softer softmax in the entropy makes classes with near codes merge.
MOST_CLASSES_A_BATCH = 32


class DAH(Method):
    """Domain adaptive hashing (Venkateswara et al., 2017): classes and binary codes at once.

    The head ends in `u = tanh(BN(Dense(bits)))`, whose signs are the code. On batches with equally
    many source inputs of each class,

    `L = pairwise(u_s) + quantization_weight * ||u - sign u||^2
        + ramp * (entropy_weight * H(u_t against u_s) + weight * sum_layers MMD^2)`.

    The terms are means and dot products are scaled by the code's length, so the weights differ
    from the paper's. It classifies by each class's mean source code, which exports as one dense
    layer, where the paper compares with every source code. A compiled loss is only reported.

    Args:
        bits: The length of a code.
        weight: The factor on the MMD. Defaults to 0.1 on a frozen backbone, else to 0.03.
        entropy_weight: The factor on the target's entropy.
        quantization_weight: The factor on the codes' distance from their signs.
        aligned_layers: The activations for the MMD, by name.
        per_class: How many source inputs of each class a batch has.
        *args, **kwargs: See `Method`, except that it takes no `head`.
    """

    needs_classes = True

    def __init__(
        self,
        *args: Any,
        bits: int = 64,
        weight: float | None = None,
        entropy_weight: float = 0.02,
        quantization_weight: float = 0.05,
        aligned_layers: Sequence[str] = ("hidden", "hash_dense"),
        per_class: int = 5,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        if self.head is not None and self.head.name != "hashing_head":
            raise ValueError("DAH takes no `head`: its own ends in the hash layer")
        self.bits = bits
        self.weight = self.or_default(weight, if_frozen=0.1, if_learning=0.03)
        self.entropy_weight = entropy_weight
        self.quantization_weight = quantization_weight
        self.aligned_layers = aligned_layers
        self.per_class = per_class

    def new_head(self, feature_shape: Shape) -> keras.Model:
        features = keras.Input(feature_shape[1:])
        x = bottleneck(features, self.bottleneck_units, self.dropout, name="hidden")
        x = layers.Dense(self.bits, use_bias=False, name="hash_dense")(x)
        x = layers.BatchNormalization(momentum=0.9, name="hash_norm")(x)
        x = layers.Activation("tanh", name="codes")(x)
        x = layers.Dense(self.num_classes, use_bias=False, trainable=False, name="class_codes")(x)
        return keras.Model(features, layers.Softmax(dtype="float32")(x), name="hashing_head")

    def prepare(self, feed: Feed) -> Feed:
        labels = feed["source"].columns["labels"]
        sampler = sampling.balanced(
            labels, np.unique(labels), self.per_class, MOST_CLASSES_A_BATCH, [self.seed]
        )
        return feed | {"source": Stream(feed["source"].columns, sampler)}

    def objective_terms(self, batch: Batch) -> Iterator[tuple[str, Terms]]:
        batch = self.network(batch)
        source, target = batch["source"], batch["target"]
        self.supervision.update_metrics(source)
        labelled = [view for view in batch.values() if "labels" in view]
        codes, labels = (
            ops.concatenate([v[key] for v in labelled]) for key in ("bottleneck", "labels")
        )
        scale, ramp = DOT_PRODUCT_RANGE / self.bits, self.schedule.ramp()
        quantization = losses.hash_quantization(ops.concatenate([codes, target["bottleneck"]]))
        num_classes = self.network.classifier.units
        entropy = losses.hash_entropy(
            codes, labels, target["bottleneck"], num_classes, SHARPNESS * scale
        )
        mmd = sum(losses.mmd(source[z], target[z]) for z in self.aligned_layers)
        terms = {
            "pairwise_loss": losses.hash_pairwise(
                codes, labels, scale, weights=row_weights(labelled)
            ),
            "quantization_loss": self.quantization_weight * quantization,
            "entropy_loss": self.entropy_weight * ramp * entropy,
            "mmd_loss": self.weight * ramp * mmd,
        }
        yield "joint", terms

    def on_epoch_end(self, feed: Feed) -> None:
        source = feed["source"].sample(parts.SAMPLE_ROWS)
        (codes,) = self.network.infer(source, ["bottleneck"])
        means = class_means(codes, source["labels"], self.network.classifier.units)
        self.network.classifier.kernel.assign(means.T * DOT_PRODUCT_RANGE / self.bits)

    def encoder(self) -> keras.Model:
        """Returns a plain model from inputs to relaxed codes in -1..1, whose signs are the bits."""
        inputs, codes = keras.Input(self.built_shape[1:]), self.network.tensors["bottleneck"]
        return keras.Model(inputs, self.network.compute("inputs", inputs, codes), name="encoder")

    def encode(self, x: Any) -> np.ndarray:
        """Returns the binary codes of any data that `predict` takes, as booleans `[N, bits]`."""
        (codes,) = self.network.infer({"inputs": self.arrays_of(x)}, ["bottleneck"])
        return codes >= 0
