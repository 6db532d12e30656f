"""Gets the data of one `fit` ready: checked, labelled by class, and past the frozen trunk."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from kerasda.data import Domain, images, sampling
from kerasda.data.pipelines import batch_size_of
from kerasda.data.ranges import PIXELS, guess_range
from kerasda.data.storage import select
from kerasda.engine import replicas
from kerasda.engine.feed import Columns, Feed, Stream

if TYPE_CHECKING:
    from kerasda.methods import Method

ROLES = ("source", "target", "target_labelled")


class TrainingData:
    """The data of one `fit`. Making it builds the model, if need be, from the source.

    Args:
        model: The method being trained.
        data: What the user passed for each role.
        batch_size: For each domain, or for the source and the target in turn.
        steps_per_epoch: Defaults to what covers the larger domain.
        shuffle: Whether to draw rows in random order.
        sample_weight: Of each source input.
        class_weight: Of each class index.
        watches_target: Whether a score needs the target even if the method does not.
    """

    def __init__(
        self,
        model: Method,
        data: dict[str, Any],
        batch_size: int | tuple[int, int] | None,
        steps_per_epoch: int | None,
        shuffle: bool,
        sample_weight: Any,
        class_weight: dict[int, float] | None,
        watches_target: bool,
    ) -> None:
        self.model, self.shuffle = model, shuffle
        self.sample_weight, self.class_weight = sample_weight, class_weight
        data = {role: data[role] for role in ROLES if data[role] is not None}
        self._choose_batch_sizes(data, batch_size)
        self.domains: dict[str, Domain] = {}
        for role, given in data.items():
            limit = steps_per_epoch and steps_per_epoch * self.batch_sizes[role]
            self.domains[role] = model.input_format.domain(given, f"`{role}`", limit)
            if len(self.domains) == 1:
                self._fit_model_to(self.domains[role], is_source=role == "source")
        self.steps_per_epoch = steps_per_epoch or max(
            -(-len(domain) // self.batch_sizes[role]) for role, domain in self.domains.items()
        )
        if not model.uses_target and not watches_target:
            self.domains.pop("target", None)
        model.connect()
        self._read()

    def next_epoch(self) -> None:
        """Reads datasets again, unless their features are cached."""
        if not self.model.caches_trunk and any(each.reread for each in self.domains.values()):
            self.domains = {
                role: domain.reread() if domain.reread else domain
                for role, domain in self.domains.items()
            }
            self._read()

    def _choose_batch_sizes(
        self, data: dict[str, Any], given: int | tuple[int, int] | None
    ) -> None:
        rank = self.model.input_format.rank
        source, target = given if isinstance(given, tuple | list) else (given, given)
        if any(size is not None and size < 2 for size in (source, target)):
            raise ValueError(f"`batch_size` must be at least 2. Received: {given}")
        source = source or batch_size_of(data.get("source"), rank) or self.model.default_batch_size
        target = target or batch_size_of(data.get("target"), rank) or source
        if min(source, target) < replicas.count():
            raise ValueError(f"`batch_size` is global: it must be at least {replicas.count()} here")
        self.batch_sizes = {"source": source, "target": target, "target_labelled": -(-target // 2)}

    def _fit_model_to(self, domain: Domain, is_source: bool) -> None:
        """Tells the model what it was not told: its classes, input shape and range."""
        model = self.model
        if is_source and model.class_names is None and (model.head is None or model.num_classes):
            model.set_classes(domain.with_classes())
        arrays = model.input_format.arrays(domain)
        if model.input_range is None and images.is_image(arrays.shape[1:]):
            model.input_range = PIXELS if isinstance(domain.inputs, list) else guess_range(arrays)
        if not model.built:
            model.build((None, *arrays.shape[1:]))
        if is_source and model.class_names is None and model.num_classes:
            model.set_classes(domain.with_classes())

    def _read(self) -> None:
        columns = {role: self._columns(role, domain) for role, domain in self.domains.items()}
        self.feed: Feed = {
            role: Stream(columns[role], self._sampler(role, len(domain)))
            for role, domain in self.domains.items()
        }
        self.model.prepare(self.feed)
        if self.model.caches_trunk:
            for role, stream in self.feed.items():
                if "inputs" in stream.columns:  # Streams may share their columns.
                    inputs = stream.columns.pop("inputs")
                    stream.columns["trunk"] = self.model.network.run_trunk(inputs, role)

    def _columns(self, role: str, domain: Domain) -> Columns:
        columns = {"inputs": self.model.input_format.arrays(domain)}
        if role == "target":
            columns |= self.model.target_columns(domain.unlabelled())
            return {name: select(rows, domain.content_order()) for name, rows in columns.items()}
        columns["labels"] = self.model.labels_of(domain)
        if self.sample_weight is not None or self.class_weight:
            columns["sample_weight"] = self._weights(role, columns["labels"])
        return columns

    def _weights(self, role: str, labels: np.ndarray) -> np.ndarray:
        weights = np.ones(len(labels), np.float32)
        if role == "source" and self.sample_weight is not None:
            weights *= np.asarray(self.sample_weight, np.float32).reshape(len(labels))
        for index, weight in (self.class_weight or {}).items():
            weights[labels == index] *= weight
        return weights

    def _sampler(self, role: str, count: int) -> sampling.Sampler:
        size = self.batch_sizes[role]
        if self.shuffle:
            return sampling.shuffled(count, size, (self.model.seed, ROLES.index(role)))
        return sampling.in_order(count, size)
