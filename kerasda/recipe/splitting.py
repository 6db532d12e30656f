import numpy as np

from kerasda.data import Domain

SHARE = 0.1
MOST_HELD_OUT = 500


def hold_out(source: Domain, size: tuple[int, int]) -> tuple[Domain, Domain | None]:
    """Splits off up to a tenth of each class. Images that occur twice stay in training."""
    source.pixels(size)  # Names all unreadable files at once, and both parts inherit the result.
    _, groups, copies = np.unique(source.digests, return_inverse=True, return_counts=True)
    labels, share = source.required_labels(), min(SHARE, MOST_HELD_OUT / len(source))
    order = np.random.default_rng(0).permutation(np.flatnonzero(copies[groups] == 1))
    held = np.concatenate(
        [
            order[labels[order] == label][: int(share * count)]
            for label, count in enumerate(np.bincount(labels))
        ]
    )
    if not len(held):
        return source, None
    return source.take(np.setdiff1d(np.arange(len(source)), held)), source.take(held)
