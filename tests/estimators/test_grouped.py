import itertools

import numpy as np
import pytest

from mfbo.estimators.grouped import LevelGroup, combine
from mfbo.estimators.multilevel import Corrections
from mfbo.estimators.points import PointSequence


@pytest.mark.parametrize("rule", ["mlblue", "mfmc"])
def test_learnt_weights_leave_no_bias_at_all(rule):
    """Every possible sample of a skewed three-point law, so the expectation is exact."""
    outcomes, chances = np.array([[0.0, 1.0], [1.0, 0.5], [5.0, 9.0]]), np.array([0.6, 0.3, 0.1])
    pilot, expectation = outcomes[[0, 1, 1, 2]], 0.0
    for rows in map(np.array, itertools.product(range(3), repeat=6)):
        groups = [
            LevelGroup((0, 1), outcomes[rows[:3]], pilot, 3, False),
            LevelGroup((0,), outcomes[rows[3:], :1], pilot[:, :1], 3, False),
        ]
        expectation += chances[rows].prod() * combine(groups, rule).estimate.value
    assert expectation == pytest.approx(chances @ outcomes[:, 1], abs=1e-12)


def test_one_level_gives_the_sample_mean_and_its_error():
    values = np.random.default_rng(0).normal(1e9, 2, (500, 1))
    estimate = combine([LevelGroup((0,), values, values[:0], 1, False)]).estimate
    assert estimate.value == pytest.approx(values.mean(), abs=1e-6)
    assert estimate.error == pytest.approx(values.std(ddof=1) / np.sqrt(500), rel=1e-6)


def test_replicates_that_agree_on_a_step_do_not_claim_certainty():
    values = np.repeat([0.0, 1.0, 1.0, 1.0], 8)[:, None]
    assert combine([LevelGroup((0,), values, values[:0], 8, True)]).estimate.error >= 1 / 32


@pytest.mark.parametrize("replicates", [None, 1, 5])
def test_points_do_not_depend_on_how_they_are_taken(replicates):
    def points():
        return PointSequence(3, replicates, np.random.default_rng)

    whole, pieces = points().take(0, 200), points()
    for start, stop in [(150, 200), (0, 3), (3, 4), (77, 131)]:
        assert np.array_equal(pieces.take(start, stop), whole[start:stop])


def test_each_replicate_is_a_net():
    points = PointSequence(2, 3, np.random.default_rng).take(0, 48)
    assert all(sorted(np.floor(16 * points[r::3, 1])) == list(range(16)) for r in range(3))


def test_bias_is_the_sum_of_the_corrections_left():
    corrections = Corrections(np.array([10, 0.4, 0.1, 0.025]), np.array([9, 4, 2, 1.0]), left=2)
    assert corrections.bias == pytest.approx(0.025 / 4 + 0.025 / 16)
    counts = corrections.counts(2.0 ** np.arange(4), 0.1)
    assert (corrections.variances / counts).sum() == pytest.approx(0.1**2 / 2)
