import numpy as np

from kerasda.data import Domain


def test_groups_join_duplicates_and_clips_and_follow_their_rows():
    inputs = np.array([[0], [1], [2], [1], [3], [4], [5], [5]])
    domain = Domain(inputs, clips=np.array([0, 0, 1, 1, 2, -1, -1, -1]))
    assert domain.groups.tolist() == [0, 0, 0, 0, 1, 2, 3, 3]
    assert domain.take([0, 4, 1]).groups.tolist() == [0, 1, 0]
