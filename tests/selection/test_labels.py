"""Picking rows, correcting a vote by their labels, and keeping classes as statistics."""

import numpy as np

from kerasda.selection import committee
from kerasda.selection.correction import corrected
from kerasda.selection.picking import most_instructive
from kerasda.selection.statistics import ClassStatistics, flattened, unflattened


def clusters(sizes, seed, noise=0.25):
    labels = np.arange(len(sizes)).repeat(sizes)
    rows = 2 * np.eye(32)[labels] + np.random.default_rng(seed).normal(0, noise, (len(labels), 32))
    return np.float32(rows), labels


def test_a_few_labels_correct_a_whole_cluster_and_leave_the_others():
    source, labels = clusters([30] * 4, 0)
    target, clusters_of_target = clusters([40] * 4, 1)
    truth = np.array([0, 1, 3, 2])[clusters_of_target]  # Two classes have swapped their looks.
    vote = committee.vote({"teacher": committee.Features(source, target)}, labels, 4)
    assert np.mean(vote.probabilities.argmax(1) == truth) == 0.5
    rows = np.array([0, 80, 81, 120, 121])
    assert np.mean(corrected(vote, rows, truth[rows]).probabilities.argmax(1) == truth) > 0.95


def test_picks_cover_small_clusters_and_repeat_nothing():
    rows, labels = clusters([200, 200, 12, 12], 0)
    rows, labels = np.r_[rows, rows], np.r_[labels, labels]
    doubt, is_labelled = np.float32(labels >= 2), np.zeros(len(rows), bool)
    first = most_instructive(rows, doubt, 6, is_labelled)
    assert set(labels[first]) == {0, 1, 2, 3}
    is_labelled[first] = True
    second = most_instructive(rows, doubt, 20, is_labelled)
    assert len(np.unique(rows[np.r_[first, second]], axis=0)) == 26


def test_statistics_give_back_the_classes_but_no_single_row():
    rows, labels = clusters([100, 100, 1], 0)
    measured = ClassStatistics.measure(rows, labels, 4, *np.zeros((2, len(rows)), bool))
    statistics = unflattened(flattened({"teacher": measured}))["teacher"]
    drawn, classes = statistics.draw(2000)
    assert set(classes) == {0, 1, 2}
    np.testing.assert_allclose(drawn[classes == 1].mean(0), rows[labels == 1].mean(0), atol=0.03)
    np.testing.assert_allclose(drawn[classes == 1].std(0).mean(), 0.25, atol=0.02)
    assert np.linalg.norm(statistics.means[2] - rows[-1]) > 0.5
    moved = statistics.rearranged([0, 1, 4, 3], 5)
    assert set(moved.draw(1)[1]) == {0, 1, 4}
    np.testing.assert_array_equal(moved.means[4], statistics.means[2])
    again, labels = clusters([100, 100], 1)
    assert statistics.drift(again, labels) < 0.2 < 0.9 < statistics.drift(again + 0.25, labels)


def test_guessed_labels_show_the_shift_and_move_no_class():
    (source, labels), (target, _) = clusters([50, 50], 0), clusters([50, 50], 1)
    is_target = np.arange(200) >= 100
    rows, guesses = np.r_[source, target + 1], np.r_[labels, 1 - labels]
    statistics = ClassStatistics.measure(rows, guesses, 2, is_target, is_target)
    np.testing.assert_allclose(statistics.means[0], source[:50].mean(0), atol=1e-5)
    np.testing.assert_allclose(statistics.offset, 1, atol=0.15)
