"""What the engine needs of a model. `kerasda.methods.Method` documents each member."""

from typing import Any, ClassVar, Protocol

import keras

from kerasda.data import Domain
from kerasda.engine.feed import Feed
from kerasda.engine.inputs import InputFormat
from kerasda.engine.network import Network
from kerasda.engine.schedule import Schedule
from kerasda.engine.supervision import Supervision
from kerasda.tasks import Task
from kerasda.types import Batch, Terms


class Trainable(Protocol):
    adapts_on: ClassVar[tuple[str, ...]]
    requires: ClassVar[tuple[str, ...]]
    default_batch_size: ClassVar[int]
    seed: int
    warmup: float
    task: Task
    schedule: Schedule
    network: Network
    target_network: Network
    supervision: Supervision
    optimizers: dict[str, keras.Optimizer]
    stop_training: bool
    stop_evaluating: bool
    stop_predicting: bool

    @property
    def input_format(self) -> InputFormat: ...
    @property
    def caches_trunk(self) -> bool: ...
    def steps_for(self, *domains: Domain) -> int: ...
    def build_for(self, domain: Domain, is_source: bool) -> None: ...
    def with_target_columns(self, target: Domain) -> Domain: ...
    def prepare(self, feed: Feed) -> Feed: ...
    def on_adaptation_begin(self, feed: Feed) -> None: ...
    def before_adapting(self, feed: Feed) -> Feed: ...
    def on_epoch_end(self, feed: Feed) -> None: ...
    def train_step(self, batch: Batch) -> Terms: ...
    def __getattr__(self, name: str) -> Any: ...  # The members of `keras.Model`.
