from typing import Any

import numpy as np
from keras import layers, ops

from kerasda import graph
from kerasda.engine.feed import Feed
from kerasda.methods import parts
from kerasda.methods.base import Method
from kerasda.types import Tensor


class AdaBN(Method):
    """Adaptive batch normalization (Li et al., 2016).

    Trains on labelled data alone, and after each epoch sets the mean and variance of every
    trainable batch-normalization layer to those of the target. Frozen layers keep theirs.
    Arguments are those of `Method`.
    """

    segments = True
    adapts_on = ("source", "target_labelled")

    def prepare(self, feed: Feed) -> Feed:
        if not self._adapted_calls():
            raise ValueError("AdaBN needs trainable batch normalization, and this model has none")
        return feed

    def on_epoch_end(self, feed: Feed) -> None:
        target = feed["target"].sample(parts.SAMPLE_ROWS)
        given = "trunk" if "trunk" in target else "inputs"
        calls = self._adapted_calls()

        def measure(batch: Tensor) -> list[Tensor]:
            # Earlier layers normalize by the batch, as they will once adapted. Dropout stays off.
            inputs = self.network.compute(given, batch, [call.inputs[0] for call in calls], _adapts)
            return [
                ops.moments(
                    ops.cast(x, "float32"), np.delete(range(x.ndim), call.layer.axis).tolist()
                )
                for call, x in zip(calls, inputs, strict=True)
            ]

        batches = self.network.map_batches("moments", measure, target[given], least=64)
        for call, moments in zip(calls, zip(*batches, strict=True), strict=True):
            means, variances = np.moveaxis(np.array(moments), 1, 0)
            call.layer.moving_mean.assign(means.mean(axis=0))
            call.layer.moving_variance.assign(variances.mean(axis=0) + means.var(axis=0))

    def _adapted_calls(self) -> list[graph.Call]:
        return [call for call in self.network.calls if _adapts(call.layer)]


def _adapts(layer: Any) -> bool:
    return isinstance(layer, layers.BatchNormalization) and layer.trainable
