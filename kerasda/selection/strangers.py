"""Finds the target's images that belong to none of the source's classes, if it has any."""

from dataclasses import replace

import numpy as np

from kerasda.selection.committee import Vote
from kerasda.selection.geometry import class_means, directions, mutual_neighbours

FEWEST_ROWS = 100  # In fewer, a group of strangers cannot be told from chance.
NEIGHBOURS = 7
CORE_ROWS, CORE_MARGIN = 10, 0.25
LEAST_SHARE = 0.2  # This much of the target must be unlike both the source and any class's core.
LEAST_GAP = 1.9  # Very unfamiliar rows must outnumber half familiar ones by this factor.
WIDE_GAP = 3.0  # From this factor on, they count even if they have cores of their own.
LEAST_SUPPORT = 0.92  # The candidates must agree this well on the rows that remain.
FEWEST_TO_REFUTE, REFUTING_SHARE = 3, 0.3


def with_strangers(vote: Vote, num_outputs: int, labels: np.ndarray) -> tuple[Vote, int]:
    """Returns the vote with any strangers as the last of its outputs, and how many they are.

    There are none if the `labels`, which are those of the last rows, show the group to be known.
    """
    is_stranger = find_strangers(vote)
    is_suspected, is_known = is_stranger[len(is_stranger) - len(labels) :], labels < num_outputs - 1
    # Users may skip strangers, so the suspects must also be a large share of the known labels.
    enough = max(
        FEWEST_TO_REFUTE, REFUTING_SHARE * is_known.sum(), np.sum(is_suspected & ~is_known)
    )
    is_stranger &= np.sum(is_suspected & is_known) < enough

    def widened(probabilities: np.ndarray) -> np.ndarray:
        padded = np.pad(probabilities, ((0, 0), (0, num_outputs - probabilities.shape[1])))
        padded[is_stranger] = np.eye(num_outputs)[-1]
        return padded

    candidates = {name: widened(each) for name, each in vote.candidates.items()}
    vote = replace(vote, probabilities=widened(vote.probabilities), candidates=candidates)
    return vote, int(is_stranger.sum())


def find_strangers(vote: Vote) -> np.ndarray:
    """Returns whether each target row is a stranger.

    Each row gets two scores, on scales where 0 is how near a row usually is to its second-best
    class and 1 is a good match. One is its likeness to its class in the source. The other is its
    likeness to that class's best matches in the target, which no shift between domains affects.

    Every target has some low scores, and calling those strangers costs many points. So there are
    none unless the low scores form a large group of their own, beside rows that are clearly known.
    """
    count, num_classes = vote.probabilities.shape
    if count < FEWEST_ROWS:
        return np.zeros(count, bool)
    rows = np.arange(count)
    neighbourhoods = np.c_[rows, mutual_neighbours(vote.whitened, NEIGHBOURS)]
    labels = vote.probabilities[neighbourhoods].mean(axis=1).argmax(axis=1)

    def above_second_best(similarities: np.ndarray) -> np.ndarray:
        smooth = similarities[neighbourhoods].mean(axis=1)
        own = smooth[rows, labels]
        smooth[rows, labels] = -1
        return own - np.median(smooth.max(axis=1))

    margins = [*map(above_second_best, vote.similarities)]
    weights = [1.0] * len(margins)
    if vote.name_similarities is not None:
        margins.append(above_second_best(vote.name_similarities))
        weights.append(2 * vote.name_skill**2)
    scaled = [each / max(np.quantile(each, 0.9), 1e-6) for each in margins]
    like_source = np.average(scaled, axis=0, weights=weights)

    best = {each: np.sort(like_source[labels == each])[-CORE_ROWS:].mean() for each in set(labels)}
    is_core = like_source >= np.array([best[each] for each in labels]) - CORE_MARGIN
    features = directions(vote.whitened - vote.whitened.mean(axis=0) / 2)
    cores = directions(class_means(features[is_core], labels[is_core], num_classes))
    like_core = above_second_best(features @ cores.T)
    like_core /= max(np.median(like_core[is_core]), 1e-6)

    is_stranger = (like_source < 0.35) | (like_core < 0.4)
    unfamiliar = np.mean(like_source < 0.2)
    half_familiar = np.mean(abs(like_source - 0.425) < 0.125)
    coreless = np.mean((like_source < 0.3) & (like_core < 0.45))
    # Strangers that settle in a class that the target lacks become that class's core.
    is_group = (coreless >= LEAST_SHARE and unfamiliar >= LEAST_GAP * half_familiar) or (
        unfamiliar >= max(LEAST_SHARE, WIDE_GAP * half_familiar)
    )
    is_clear = not is_stranger.all() and vote.support[~is_stranger].mean() >= LEAST_SUPPORT
    return is_stranger & (is_group and is_clear)
