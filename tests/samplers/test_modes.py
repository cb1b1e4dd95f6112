import numpy as np
import pytest

from mfbo.samplers.modes import count_modes, separate, unseen_modes


@pytest.mark.parametrize("dim", [1, 3, 10])
@pytest.mark.parametrize("shares", [[1.0], [0.5, 0.5], [0.85, 0.15], [0.25] * 4])
def test_modes_are_told_apart_in_any_direction(dim, shares):
    rng = np.random.default_rng(0)
    z, modes = rng.standard_normal((400, dim)), rng.choice(len(shares), 400, p=shares)
    z[:, 0] += 40 * modes
    found = separate(z @ rng.standard_normal((dim, dim)))
    assert sorted(set(modes[rows]).pop() for rows in found) == list(range(len(shares)))
    assert all(len(set(modes[rows])) == 1 for rows in found)


def test_a_curved_ridge_is_one_mode():
    z = np.random.default_rng(0).standard_normal((300, 2))
    assert count_modes(np.column_stack([z[:, 0], z[:, 1] + 3 * z[:, 0] ** 2])) == 1


def test_searches_that_disagree_may_all_have_missed_a_mode():
    rng = np.random.default_rng(0)

    def search(*centres):
        return np.repeat(centres, 40)[:, None] + 0.01 * rng.standard_normal((40 * len(centres), 2))

    assert unseen_modes([search(0)]) == 0 and unseen_modes([search(0, 1)]) == np.inf
    assert unseen_modes([search(0, 1, 2, 3), search(0, 1, 2, 3)]) < 0.02
    # The second finds nothing new, but it shows that a search misses a mode in four.
    assert unseen_modes([search(0, 1, 2, 3), search(0, 1)]) == pytest.approx(4 * 0.25**2, rel=0.4)
