"""Which rows of each domain a step gets: a function of the seed and the step alone."""

from collections.abc import Callable, Sequence

import numpy as np

Sampler = Callable[[range], np.ndarray]
"""Maps consecutive steps to row indices of shape `[steps, batch size]`."""


def shuffled(count: int, batch_size: int, seed: Sequence[int]) -> Sampler:
    """Cycles through all rows, in a new order each time round."""
    orders: dict[int, np.ndarray] = {}

    def sample(steps: range) -> np.ndarray:
        nonlocal orders
        start, stop = steps.start * batch_size, steps.stop * batch_size
        orders = {
            cycle: orders[cycle]
            if cycle in orders
            else np.random.default_rng([*seed, cycle]).permutation(count)
            for cycle in range(start // count, (stop - 1) // count + 1)
        }
        pieces = [
            order[max(start - cycle * count, 0) : stop - cycle * count]
            for cycle, order in orders.items()
        ]
        return np.concatenate(pieces).reshape(len(steps), batch_size)

    return sample


def balanced(
    labels: np.ndarray, classes: np.ndarray, per_class: int, most_classes: int, seed: Sequence[int]
) -> Sampler:
    """Draws `per_class` consecutive rows for each of up to `most_classes` distinct `classes`.

    Domains sampled with the same `classes` and `seed` get the same classes in each step.
    """
    order = np.argsort(labels, kind="stable")
    starts = np.searchsorted(labels[order], classes)
    counts = np.bincount(labels)[classes]

    def sample_step(step: int) -> np.ndarray:
        random = np.random.default_rng([*seed, step])
        chosen = random.permutation(len(classes))[:most_classes, None]
        # Evenly spaced from a random start, so that no row repeats while the class has others.
        positions = (random.random((len(chosen), 1)) + np.arange(per_class) / per_class) % 1
        return order[starts[chosen] + (positions * counts[chosen]).astype(int)].ravel()

    return lambda steps: np.stack([sample_step(step) for step in steps])


def in_order(count: int, batch_size: int) -> Sampler:
    """Cycles through all rows as they come."""
    return lambda steps: (np.array(steps)[:, None] * batch_size + np.arange(batch_size)) % count


def some_of_each(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Returns the positions of up to `count` random rows of each class."""
    order = np.random.default_rng(seed).permutation(len(labels))
    return np.concatenate([order[labels[order] == each][:count] for each in np.unique(labels)])
