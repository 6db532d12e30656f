"""The rows that training steps are fed."""

from dataclasses import dataclass

import numpy as np

from kerasda.data import sampling

Columns = dict[str, np.ndarray]
"""Arrays with one row an input: `inputs` or the `trunk`'s outputs, `labels`, and any others."""


@dataclass(frozen=True)
class Stream:
    """One role's rows, and the order in which steps get them."""

    columns: Columns
    sampler: sampling.Sampler

    def take(self, steps: range) -> Columns:
        """Returns each column as `[steps, batch size, ...]`."""
        return self._rows(self.sampler(steps))

    def sample(self, count: int) -> Columns:
        """Returns the same `count` random rows every time, or all rows if there are no more."""
        length = len(next(iter(self.columns.values())))
        return self._rows(np.random.default_rng(0).permutation(length)[:count])

    def _rows(self, indices: np.ndarray) -> Columns:
        return {name: column[indices] for name, column in self.columns.items()}


Feed = dict[str, Stream]
"""The streams of one `fit` by role: `source`, `target`, `target_labelled` and a method's own."""
