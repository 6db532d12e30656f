import numpy as np
import pytest

from kerasda.data import sampling


@pytest.mark.parametrize("seed", range(20))
def test_shuffling_covers_each_cycle_and_depends_on_the_step_alone(seed):
    count, batch_size, cut = np.random.default_rng(seed).integers([10, 2, 1], [40, 60, 10])
    whole = sampling.shuffled(count, batch_size, [seed])(range(count))
    cycles = whole.reshape(batch_size, count)
    assert (np.sort(cycles) == np.arange(count)).all()
    assert (cycles[0] != cycles[1]).any()
    resumed = sampling.shuffled(count, batch_size, [seed])(range(cut, count))
    np.testing.assert_array_equal(resumed, whole[cut:])


def test_balanced_batches_hold_as_many_of_a_rare_class():
    labels = np.repeat([2, 0, 1], [100, 10, 2])
    for rows in sampling.balanced(labels, np.arange(3), 4, 3, [0])(range(5)):
        assert np.bincount(labels[rows]).tolist() == [4, 4, 4]
        assert len(set(rows)) == 4 + 4 + 2
