"""Turns the domains of one `fit` into streams, and reads datasets again for each epoch."""

from dataclasses import replace

import numpy as np

from kerasda.data import Domain, sampling
from kerasda.data.storage import select
from kerasda.engine.feed import Columns, Feed, Stream
from kerasda.engine.protocols import Trainable

ROLES = ("source", "target", "target_labelled")


class Feeder:
    """Makes each epoch's feed from domains by role. The other arguments are those of `fit`."""

    def __init__(
        self,
        model: Trainable,
        domains: dict[str, Domain],
        batch_sizes: dict[str, int],
        shuffle: bool,
        class_weight: dict[int, float] | None,
    ) -> None:
        self.model, self.batch_sizes = model, batch_sizes
        self.shuffle, self.class_weight = shuffle, class_weight
        self.domains: dict[str, Domain] = {}
        self._streams: Feed = {}
        self._trunks: dict[int, np.ndarray] = {}  # By the identity of a column of inputs.
        self._update(domains)

    def next_epoch(self) -> None:
        """Reads datasets again, except whole ones whose frozen features are cached."""
        fresh = {
            role: domain.reread()
            for role, domain in self.domains.items()
            if domain.reread and (domain.is_partial or not self.model.caches_trunk)
        }
        if fresh:
            self._update(fresh)

    def _update(self, domains: dict[str, Domain]) -> None:
        for role, domain in domains.items():
            if role == "target":
                domain = self.model.with_target_columns(domain.unlabelled())
            if role in self._streams:
                self._trunks.pop(id(self._streams[role].columns["inputs"]), None)
            count, size = len(domain), self.batch_sizes[role]
            sampler = sampling.in_order(count, size)
            if self.shuffle:
                sampler = sampling.shuffled(count, size, (self.model.seed, ROLES.index(role)))
            self.domains[role] = domain
            self._streams[role] = Stream(self._columns(role, domain), sampler)
        self.feed = self.model.prepare(dict(self._streams))
        if self.model.caches_trunk:
            self.feed = {role: self._past_trunk(role, each) for role, each in self.feed.items()}

    def _columns(self, role: str, domain: Domain) -> Columns:
        columns = {"inputs": self.model.input_format.arrays(domain), **domain.columns}
        if role == "target":
            order = domain.content_order()
            return {name: select(rows, order) for name, rows in columns.items()}
        columns["labels"] = labels = self.model.task.labels(domain)
        if self.class_weight or "sample_weight" in columns:
            weights = np.array(columns.get("sample_weight", np.ones(len(labels))), np.float32)
            columns["sample_weight"] = weights = weights.reshape(len(labels))
            for index, weight in (self.class_weight or {}).items():
                weights[labels.ravel() == int(index)] *= weight
        return columns

    def _past_trunk(self, role: str, stream: Stream) -> Stream:
        columns = dict(stream.columns)
        if id(inputs := columns.pop("inputs")) not in self._trunks:
            self._trunks[id(inputs)] = self.model.network.run_trunk(inputs, role)
        return replace(stream, columns=columns | {"trunk": self._trunks[id(inputs)]})
