import itertools

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import LinearConstraint, NonlinearConstraint

import mfbo
from mfbo.acquisition.search import maximise
from mfbo.space import as_space
from mfbo.space.region import Region

ONES, STEPS = np.ones(8), np.diff(np.eye(8), axis=0)
ASSIGNMENT = np.vstack([np.kron(np.eye(5), np.ones(5)), np.kron(np.ones(5), np.eye(5))])
CASES = {
    "ordered": ([mfbo.Integer(1, 9000)] * 8, LinearConstraint(STEPS, lb=1)),
    "shares": ([mfbo.Integer(0, 200)] * 8, LinearConstraint(ONES, 200, 200)),
    "ordered shares": ([mfbo.Integer(0, 300)] * 8, [LinearConstraint(ONES, 300, 300), LinearConstraint(STEPS, lb=0)]),
    "coins": ([mfbo.Integer(0, 400)] * 5, LinearConstraint([0.06, 0.1, 0.15, 0.35, 0.77], 31.13, 31.13)),
    "two equalities": ([mfbo.Integer(0, 60)] * 8, LinearConstraint([ONES, range(8)], [90, 200], [90, 200])),
    "a thin knapsack": ([mfbo.Integer(0, 50)] * 20, LinearConstraint(1 + np.arange(20) % 4, ub=60)),
    "assignment": ([mfbo.Integer(0, 1)] * 25, LinearConstraint(ASSIGNMENT, 1, 1)),
    "a real that makes up": ([mfbo.Integer(0, 900)] * 7 + [(0, 0.8)], LinearConstraint(ONES, 500.5, 500.5)),
    "integers and reals": (
        [mfbo.Integer(0, 500)] * 4 + [mfbo.Real(0.1, 50, log=True), (0, 50), (0, 1), 3],
        LinearConstraint([[1, 1, 1, 1, 0, 0, 0, 1], [1, 0, 0, 0, 1, 2.5, 0, 0]], [203, 80], [203, 80]),
    ),
    "sizes": ([mfbo.Categorical([1, 7, 30, 150, 900])] * 8, LinearConstraint(ONES, 405, 405)),
    "a dict": ([mfbo.Integer(0, 999)] * 8, {"type": "eq", "fun": lambda x: sum(x) - 999}),
    "with a curve": (
        [mfbo.Integer(0, 200)] * 8,
        [LinearConstraint(ONES, 200, 200), NonlinearConstraint(lambda x: x[0] * x[1], 600, np.inf), lambda x: x[2] > 9],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_designs_differ_and_the_search_reaches_an_allowed_point(case):
    variables, constraints = CASES[case]
    region, rng = Region(as_space(variables), constraints), np.random.default_rng(0)
    design = region.design(12, rng)
    assert len(np.unique(design, axis=0)) == 12 and region.allows(design).all()
    wanted, spread = region.space.features(design[:1]), region.space.features(design).var(axis=0).sum()

    def nearness(values):
        assert region.allows(values).all()
        return -((region.space.features(values) - wanted) ** 2).sum(axis=1, keepdims=True)

    best = design[1]
    for _ in range(2):
        best, _, score = maximise(nearness, region, best[None], rng)
    assert -score < 0.01 * spread


def test_samples_are_uniform():
    constraint = LinearConstraint([[1, 1, 1, 1, 1], [1, -1, 0, 0, 0]], [6, 0], [6, np.inf])
    drawn = Region(as_space([mfbo.Integer(0, 30)] * 5), constraint).sample(1500, np.random.default_rng(0))
    allowed = [x for x in itertools.product(range(7), repeat=5) if sum(x) == 6 and x[0] >= x[1]]
    counts = [(drawn == x).all(axis=1).sum() for x in allowed]
    assert sum(counts) == 1500 and stats.chisquare(counts).pvalue > 1e-4


def test_the_search_finds_the_corner_that_integer_programming_does():
    region = Region(as_space([mfbo.Integer(0, 100)] * 8), LinearConstraint(ONES, 100, 100))
    rng = np.random.default_rng(0)
    best = region.sample(1, rng)[0]
    for _ in range(10):
        best = maximise(lambda values: values @ np.arange(8.0)[:, None], region, best[None], rng)[0]
    assert best.tolist() == [0] * 7 + [100]


def test_a_single_allowed_point_is_found_and_none_is_refused():
    space = as_space([mfbo.Integer(0, 100)] * 8)
    assert (Region(space, LinearConstraint(ONES, 800, 800)).sample(5, np.random.default_rng(0)) == 100).all()
    with pytest.raises(ValueError, match="No point"):
        Region(space, LinearConstraint(2 * ONES, 101, 101))
