import keras

from kerasda import graph
from kerasda.engine.feed import Feed
from kerasda.methods.base import Method
from kerasda.types import Batch, Shape, View


class Twinned(Method):
    """The base of methods whose target has a network of its own, up to a shared classifier.

    The target's starts as a copy of the source's when the warm-up ends.
    """

    def build_parts(self, shapes: dict[str, Shape]) -> None:
        self.target_backbone = graph.clone(self.backbone)
        self.target_head = graph.clone(self.head, shared=self.network.classifier)
        self.target_head(self.target_backbone(self.network.inputs))
        self._copy_to_target()

    def target_parts(self) -> tuple[keras.Model, keras.Model]:
        return self.target_backbone, self.target_head

    def begin_fit(self) -> None:
        for source, target in zip(self.network.calls, self.target_network.calls, strict=True):
            if isinstance(source.layer, keras.Layer):
                target.layer.trainable = source.layer.trainable
        super().begin_fit()

    def run_apart(self, batch: Batch, source_learns: bool) -> tuple[View, Batch]:
        """Runs the source's view through its network, and all others through the target's."""
        source = self.network.forward(batch["source"], training=source_learns)
        return source, self.target_network({r: v for r, v in batch.items() if r != "source"})

    def on_adaptation_begin(self, feed: Feed) -> None:
        self._copy_to_target()

    def on_epoch_end(self, feed: Feed) -> None:
        if self.schedule.position.step <= self.schedule.position.adaptation_step:
            self._copy_to_target()  # So that validation and checkpoints follow the warm-up.

    def _copy_to_target(self) -> None:
        self.target_backbone.set_weights(self.backbone.get_weights())
        self.target_head.set_weights(self.head.get_weights())
