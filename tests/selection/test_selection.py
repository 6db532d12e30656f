import numpy as np
import pytest
from scipy.special import softmax

from kerasda.selection import SCORES, Evidence, assign_to_prototypes, presence
from kerasda.selection.geometry import mutual_neighbours

CENTRES, SHIFT = np.split(np.random.default_rng(0).normal(size=(13, 64)), [12])


def clusters(counts, seed, shift=0.0):
    labels = np.repeat(np.arange(len(counts)), counts)
    noise = np.random.default_rng(seed).normal(size=(len(labels), 64))
    return np.float32(CENTRES[labels] + noise + shift * SHIFT), labels


@pytest.mark.parametrize("counts", [[30] * 12, [60] * 4, [100, 60, 40, 20, 10, 10, 5, 5, 5, 5]])
def test_prototypes_find_the_targets_classes_and_shares(counts):
    target, labels = clusters(counts, 1, shift=2.0)
    belief = assign_to_prototypes(*clusters([30] * 12, 0), target, 12)
    assert np.mean(belief.argmax(axis=1) == labels) > 0.97


def test_a_row_stands_in_for_a_neighbour_that_is_not_mutual():
    angles = np.radians([0, 10, 30, 180, 190, 210])
    rows = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    assert mutual_neighbours(rows, 1).ravel().tolist() == [1, 0, 2, 4, 3, 5]


@pytest.mark.parametrize("name", ["target_score", "information_maximization"])
def test_a_right_model_scores_above_a_collapsed_or_an_unsure_one(name):
    features, labels = clusters([20] * 12, 0)
    unsure = softmax(np.random.default_rng(0).normal(size=(240, 12)), axis=1)
    right, *wrong = (
        SCORES[name](Evidence(features, probabilities))
        for probabilities in (np.eye(12)[labels], np.eye(12)[labels % 2], unsure)
    )
    assert right > max(wrong)


def test_neighbourhood_density_is_the_log_of_a_tight_clusters_other_members():
    evidence = Evidence(np.zeros((30, 1)), np.eye(3)[np.arange(30) % 3])
    assert SCORES["soft_neighbourhood_density"](evidence) == pytest.approx(np.log(9), abs=1e-3)


def test_importance_weighting_counts_the_source_that_resembles_the_target():
    source, labels = clusters([200, 200], 0)
    evidence = Evidence(clusters([200], 1)[0], np.ones((200, 2)), source, labels == 0)
    assert SCORES["importance_weighted_accuracy"](evidence) > 0.9


def test_large_domains_are_taken_in_parts(monkeypatch):
    monkeypatch.setattr("kerasda.selection.prototypes.MOST_AT_ONCE", 100)
    (source, labels), (target, truth) = clusters([90, 90, 90, 3], 0), clusters([80] * 4, 1, 1.0)
    assert np.mean(assign_to_prototypes(source, labels, target, 4).argmax(axis=1) == truth) > 0.95


def predictions(counts, confidences):
    rows = np.repeat(np.arange(len(counts)), counts)
    return np.eye(len(counts))[rows] * np.array(confidences)[rows, None]


def test_one_rare_class_of_many_is_put_down_to_the_shift():
    assert not presence.rare_classes(predictions([1] + [50] * 7, [1] * 8)).any()
    is_rare = presence.rare_classes(predictions([0, 0, 0, 1, 12, 50, 50, 50], [1] * 8))
    assert is_rare.tolist() == [True] * 5 + [False] * 3


def test_a_class_is_doubtful_if_it_is_predicted_unsurely_or_never():
    probabilities = predictions([0, 3, 3, 50], [0, 0.5, 0.99, 0.9])
    assert presence.doubtful_classes(probabilities).tolist() == [True, True, False, False]
