"""Keeps parts of the domains out of training, to judge the model on."""

import numpy as np

from kerasda.data import Domain

SHARE = 0.1
MOST_HELD_OUT, MOST_MASKS_HELD_OUT = 300, 16
FEWEST_TO_SPLIT = 60  # A smaller target is all needed for training, and could prove little.
FEWEST_LABELS_TO_SPLIT = 45


def hold_out(source: Domain, share: float = SHARE) -> tuple[Domain, Domain | None]:
    """Splits off up to a share of each class. Duplicates and clips stay on one side."""
    labels, groups = source.required_labels(), source.groups
    counts = np.bincount(labels)
    room = (min(share, MOST_HELD_OUT / len(source)) * counts).astype(int)
    is_held = _whole_groups(groups, labels, room)
    if not is_held.any():
        return source, None
    return source.take(np.flatnonzero(~is_held)), source.take(np.flatnonzero(is_held))


def hold_out_labels(labelled: Domain | None) -> tuple[Domain | None, Domain | None]:
    """Splits off a third of the labelled target images, if there are enough to spare."""
    if labelled is None or len(labelled) < FEWEST_LABELS_TO_SPLIT:
        return labelled, None
    return hold_out(labelled, share=1 / 3)


def hold_out_masks(domain: Domain, share: float, fewest: int) -> tuple[Domain, Domain | None]:
    """Splits off a share of the images, if there are at least the `fewest`."""
    room = int(np.clip(share * len(domain), 1, MOST_MASKS_HELD_OUT)) * (len(domain) >= fewest)
    is_held = _whole_groups(domain.groups, np.zeros(len(domain), int), np.array([room]))
    if not is_held.any():
        return domain, None
    return domain.take(np.flatnonzero(~is_held)), domain.take(np.flatnonzero(is_held))


def held_out_rows(target: Domain, positions: np.ndarray) -> np.ndarray:
    """Says which rows of the target to keep out. Of one clip, those are its last `positions`."""
    count = min(round(SHARE * len(target)), MOST_HELD_OUT) * (len(target) >= FEWEST_TO_SPLIT)
    is_held = _whole_groups(target.groups, np.zeros(len(target), int), np.array([count]))
    if 2 * is_held.sum() < count and target.clips is not None:
        last_frames = positions.argsort()[::-1][:count]
        is_held = np.isin(np.arange(len(target)), last_frames)
    return is_held


def _whole_groups(groups: np.ndarray, labels: np.ndarray, room: np.ndarray) -> np.ndarray:
    """Picks random groups for as long as each class has room for their rows."""
    members = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    is_held, room = np.zeros(len(groups), bool), room.copy()
    for group in np.random.default_rng(0).permutation(len(members)):
        needed = np.bincount(labels[members[group]], minlength=len(room))
        if (needed <= room).all():
            is_held[members[group]], room = True, room - needed
        if not room.any():
            break
    return is_held
