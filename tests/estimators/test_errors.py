import numpy as np
import pytest
from scipy import stats

from mfbo.estimators.distribution import Statistic
from mfbo.estimators.errors import Estimate, unseen_jump
from mfbo.estimators.grouped import LevelGroup, combine


def test_intervals_of_a_skewed_mean_miss_less_often_than_students():
    samples = np.random.default_rng(0).lognormal(size=(1500, 40, 1))
    low, high = np.array([combine([LevelGroup((0,), y, y[:0], 1, False)]).estimate.interval(0.95) for y in samples]).T
    students = samples.mean(axis=1) + stats.t.ppf(0.975, 39) * stats.sem(samples, axis=1)
    assert np.mean(high < np.exp(0.5)) < 0.75 * np.mean(students < np.exp(0.5))
    assert np.mean((low < np.exp(0.5)) & (np.exp(0.5) < high)) > 0.92


@pytest.mark.parametrize(
    ("values", "jump"),
    [
        (np.zeros(20), 1),
        (np.full(20, -40.0), 40),
        (1 + 1e-13 * np.arange(20), 1),
        (np.r_[np.ones(19), 0.999], 1),
        (np.repeat([2.0, 5.0], 10), 3),
        (1e7 + np.arange(20.0), 0),
        (1e-12 * np.arange(20.0), 0),
    ],
)
def test_the_size_of_an_unseen_event(values, jump):
    assert unseen_jump(values) == pytest.approx(jump)


def test_a_statistic_prints_at_one_precision_and_formats_as_a_number():
    statistic = Statistic.of(Estimate(2056.222, 0.0078))
    assert f"{statistic}" == "2056.2220 ± 0.0078 (95% interval 2056.2067 to 2056.2373)"
    assert f"{statistic:.1f}" == "2056.2"
