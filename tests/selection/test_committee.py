import numpy as np
import pytest

from kerasda.selection.committee import Features, vote
from kerasda.selection.estimates import estimate_accuracy
from kerasda.selection.strangers import find_strangers, with_strangers
from tests.selection.test_selection import CENTRES, clusters

SOURCE, LABELS = clusters([30] * 6, 0)


def voted(target, source=SOURCE, labels=LABELS, names=None, **others):
    return vote({"good": Features(source, target, names), **others}, labels, labels.max() + 1)


@pytest.mark.parametrize("counts", [[60, 40, 20, 10], [30] * 6, [1]])
def test_a_useless_teacher_is_outvoted(counts):
    target, truth = clusters(counts, 1, shift=1.0)
    noise = np.random.default_rng(0).normal(size=(180 + len(target), 64))
    found = voted(target, useless=Features(noise[:180], noise[180:]))
    assert np.mean(found.probabilities.argmax(axis=1) == truth) > 0.95


def test_a_source_of_very_uneven_classes_does_not_collapse():
    target, truth = clusters([40, 40], 1, shift=1.0)
    found = voted(target, *clusters([150, 3], 0))
    assert np.mean(found.probabilities.argmax(axis=1) == truth) > 0.9


def test_names_take_part_only_if_they_are_right_about_the_source():
    target = clusters([20] * 6, 1)[0]
    assert "good, names" in voted(target, names=CENTRES[:6]).candidates
    assert "good, names" not in voted(target, names=CENTRES[:6][::-1]).candidates


@pytest.mark.parametrize(
    "counts", [[30] * 6, [60, 60, 30], [30] * 12, [30] * 4 + [0, 0] + [30] * 4]
)
def test_strangers_are_found_only_where_there_are_some(counts):
    target, truth = clusters(counts, 1, shift=0.5)
    assert np.mean(find_strangers(voted(target)) == (truth >= 6)) > (
        0.9 if truth.max() > 5 else 0.999
    )


def test_strangers_are_found_where_they_take_the_place_of_absent_classes():
    target, truth = clusters([30] * 4 + [0, 0] + [50] * 2, 1, shift=0.5)
    target[truth >= 6] += 0.2 * CENTRES[truth[truth >= 6] - 2]
    assert np.mean(find_strangers(voted(target)) == (truth >= 6)) > 0.9


@pytest.mark.parametrize(
    ("suspects_labels", "are_strangers"),
    [([], True), ([6] * 10, True), ([0, 1], True), ([0] * 4 + [6] * 6, True), ([0] * 10, False)],
)
def test_labels_can_show_that_a_group_is_known(suspects_labels, are_strangers):
    target = clusters([30] * 12, 1, shift=0.5)[0]
    labelled, labels = clusters([2] * 6 + [len(suspects_labels)], 2, shift=0.5)
    labels[12:] = suspects_labels
    _, count = with_strangers(voted(np.r_[target, labelled]), 7, labels)
    assert count > 150 if are_strangers else count == 0


def test_the_estimate_follows_its_evidence():
    def estimate(doubted, agreed, labelled=0, right=0):
        return estimate_accuracy(doubted, np.arange(100) < agreed, np.arange(labelled) < right)

    sure, unsure = estimate(0, 98), estimate(0.5, 98)
    assert sure.low > 0.9 > 0.7 > unsure.value
    assert estimate(0, 80).value == pytest.approx(0.8, abs=0.02)
    corrected = estimate(0.5, 98, labelled=100, right=90)
    assert corrected.value > 0.85
    assert corrected.high - corrected.low < (unsure.high - unsure.low) / 2
