from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from kerasda import graph
from kerasda.data.masks import IGNORED
from kerasda.engine.feed import Feed
from kerasda.methods.base import Method
from kerasda.types import Batch, Shape, Terms


class DACS(Method):
    """Domain adaptation by cross-domain mixed sampling (Tranheden et al., 2021), for segmentation.

    A teacher, which is a moving average of the network, labels the target. Each class of a source
    image is pasted onto a target image with a chance of one half, and its mask onto those labels.
    `L = task(source) + q * task(mixed)`, where `q` is the share of the target's pixels that the
    teacher is sure of.

    Args:
        momentum: How much of itself the teacher keeps in each step.
        threshold: The probability above which the teacher counts as sure.
        *args, **kwargs: See `Method`.
    """

    segments = needs_masks = needs_images = True

    def __init__(
        self,
        *args: Any,
        momentum: float = 0.99,
        threshold: float = 0.968,
        warmup: float = 0.25,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, warmup=warmup, **kwargs)
        self.momentum = momentum
        self.threshold = threshold
        self.seed_generator = keras.random.SeedGenerator(self.seed)

    @property
    def caches_trunk(self) -> bool:
        return False

    def build_parts(self, shapes: dict[str, Shape]) -> None:
        self.teacher_backbone, self.teacher_head = map(graph.clone, (self.backbone, self.head))
        self.teacher_head(self.teacher_backbone(self.network.inputs))
        self.teacher_backbone.trainable = self.teacher_head.trainable = False
        self.teacher_network = self.new_network(self.teacher_backbone, self.teacher_head)

    def on_adaptation_begin(self, feed: Feed) -> None:
        self._follow(momentum=0.0)

    def objective_terms(self, batch: Batch) -> Iterator[tuple[str, Terms]]:
        source, count = batch["source"], batch["source"]["labels"].shape[0]
        rows = np.arange(count) % batch["target"]["inputs"].shape[0]
        target = ops.take(batch["target"]["inputs"], rows, axis=0)
        belief = ops.stop_gradient(
            self.teacher_network.forward({"inputs": target}, False)["outputs"]
        )
        sure = ops.mean(ops.cast(ops.max(belief, axis=-1) > self.threshold, "float32"))

        labels = ops.cast(source["labels"], "int32")
        coins = keras.random.uniform((count * (IGNORED + 1),), seed=self.seed_generator)
        places = labels + (IGNORED + 1) * ops.arange(count)[:, None, None]
        is_pasted = ops.logical_and(ops.take(coins, places) < 0.5, labels != IGNORED)
        mixed = {
            "inputs": ops.where(is_pasted[..., None], source["inputs"], target),
            "labels": ops.where(is_pasted, labels, ops.argmax(belief, axis=-1)),
        }
        views = self.network(
            {role: x for role, x in batch.items() if role != "target"} | {"mixed": mixed}
        )
        mixed_loss = sure * self.supervision.loss({"mixed": views.pop("mixed")})
        yield "joint", self.task_terms(views) | {"mixed_loss": mixed_loss}
        self._follow(self.momentum)

    def _follow(self, momentum: float) -> None:
        teacher = self.teacher_backbone.weights + self.teacher_head.weights
        for slow, fast in zip(teacher, self.backbone.weights + self.head.weights, strict=True):
            slow.assign(momentum * slow + (1 - momentum) * fast)
