from functools import partial
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from kerasda.methods import parts
from kerasda.methods.base import Method
from kerasda.training import graph
from kerasda.training.feed import Columns, Feed
from kerasda.training.network import Network
from kerasda.types import Tensor


@keras.saving.register_keras_serializable(package="kerasda")
class AdaBN(Method):
    """Adaptive batch normalization (Li et al., 2016).

    Trains on labelled data alone, and after each epoch sets the mean and variance of every
    trainable batch-normalization layer to those of the target. Frozen layers keep theirs.
    Arguments are those of `Method`.
    """

    adapts_on = ("source", "target_labelled")

    def connect(self) -> None:
        super().connect()
        self.statistics = Statistics(self.network)

    def refresh(self, feed: Feed) -> None:
        self.statistics.set_from(feed["target"].sample(parts.SAMPLE_ROWS))


class Statistics:
    """Measures the inputs of a network's normalization layers, and stores the result in them."""

    def __init__(self, network: Network) -> None:
        def adapts(layer: Any) -> bool:
            return isinstance(layer, layers.BatchNormalization) and layer.trainable

        # Earlier layers normalize by the batch, as they will once adapted. Dropout stays off.
        calls = graph.trace(
            keras.Sequential([network.backbone, network.head]),
            network.inputs,
            lambda layer: {"training": True} if adapts(layer) else {},
        )
        measured = [call for call in calls if adapts(call.layer)]
        if not measured:
            raise ValueError("AdaBN needs trainable batch normalization, and this model has none")
        self.network = network
        self.norms = [call.layer for call in measured]
        probes = [call.inputs[0] for call in measured]
        self.probes = {"inputs": keras.Function(network.inputs, probes)}
        if (cut := graph.frozen_end(calls, probes)) is not None:
            self.probes["trunk"] = keras.Function(cut, probes)

    def set_from(self, columns: Columns) -> None:
        ((key, rows),) = columns.items()
        measure = partial(self._moments, self.probes[key])
        moments = self.network.passes("moments", measure, rows, least=64)
        for norm, each in zip(self.norms, zip(*moments, strict=True), strict=True):
            means, variances = np.moveaxis(each, 1, 0)
            norm.moving_mean.assign(means.mean(axis=0))
            norm.moving_variance.assign(variances.mean(axis=0) + means.var(axis=0))

    def _moments(self, probe: keras.Function, rows: Tensor) -> list[Tensor]:
        outputs = probe(ops.cast(rows, "float32"))
        return [
            ops.moments(ops.cast(x, "float32"), np.delete(range(x.ndim), norm.axis).tolist())
            for norm, x in zip(self.norms, outputs, strict=True)
        ]
