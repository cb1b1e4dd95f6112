import numpy as np
import pytest

from mfbo.samplers.modes import count_modes, separate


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


def test_only_modes_that_earlier_points_lack_are_new():
    z = np.random.default_rng(0).standard_normal((150, 2)) + 30 * np.repeat([0, 1, 1, 2, 0], 30)[:, None]
    assert (count_modes(z), count_modes(z, first=60), count_modes(z, first=120)) == (3, 1, 0)
