from dataclasses import dataclass

import numpy as np

from kerasda.data import sampling

Columns = dict[str, np.ndarray]
"""Arrays with one row an input: `inputs` or the `trunk`'s outputs, `labels`, and a method's own."""


@dataclass
class Stream:
    """One role's data, and the order in which steps get its rows."""

    columns: Columns
    sampler: sampling.Sampler

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def take(self, steps: range) -> Columns:
        """Each column as `[steps, batch size, ...]`."""
        rows = self.sampler(steps)
        return {name: column[rows] for name, column in self.columns.items()}

    def sample(self, count: int) -> Columns:
        """The same `count` random rows every time, or all rows if there are no more."""
        rows = np.random.default_rng(0).permutation(len(self))[:count]
        return {name: column[rows] for name, column in self.columns.items()}


Feed = dict[str, Stream]
"""The streams of one `fit` by role: `source`, `target` and `target_labelled`."""
