import numpy as np
import pytest
from scipy import stats

from mfbo.estimators.rare import RAREST, ImportanceDensity, subset_simulation, thin


def measured(margin, dim, seed=0):
    rng = np.random.default_rng(seed)
    tail = subset_simulation(margin, dim, rng, 512)
    points, weights = ImportanceDensity.covering([[tail]], rng).sample(2**14, rng)
    return tail, weights @ (margin(points) < 0)


@pytest.mark.parametrize(("dim", "truth"), [(1, 0.6), (2, 1e-2), (6, 1e-5), (20, 1e-8)])
def test_a_half_space_has_the_normal_tail(dim, truth):
    tail, probability = measured(lambda u: stats.norm.isf(truth) - u.sum(axis=1) / np.sqrt(dim), dim)
    assert tail.reached and truth / 5 < tail.probability < 5 * truth
    assert probability == pytest.approx(truth, rel=0.12)


def test_separate_regions_are_all_counted():
    _, probability = measured(lambda u: 4.5 - np.abs(u[:, :2]).max(axis=1), 5)
    assert probability == pytest.approx(4 * stats.norm.sf(4.5), rel=0.1)


def test_a_shell_has_the_chi_squared_tail():
    _, probability = measured(lambda u: 30 - (u**2).sum(axis=1), 3)
    assert probability == pytest.approx(stats.chi2(3).sf(30), rel=0.15)


@pytest.mark.parametrize("margin", [lambda u: np.ones(len(u)), lambda u: 20 - u[:, 0], lambda u: 1 + u[:, 0] ** 2])
def test_an_event_out_of_reach_ends_the_search(margin):
    tail, probability = measured(margin, 2)
    assert not tail.reached and probability < RAREST


def test_thinning_keeps_sums_unbiased():
    rng = np.random.default_rng(0)
    sizes, terms = rng.lognormal(0, 2, 200), rng.random(200)
    sums = [factors @ (sizes * terms)[rows] for rows, factors in (thin(np.log(sizes), 20, rng) for _ in range(2000))]
    assert np.mean(sums) == pytest.approx(sizes @ terms, rel=0.02)
    rows, factors = thin(np.log(sizes), 500, rng)
    assert len(rows) == 200 and (factors == 1).all()
