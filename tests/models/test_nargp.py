import numpy as np
import pytest

from mfbo.models import NARGP


def levels(x):
    low = np.sin(8 * np.pi * x[:, 0])
    middle = (x[:, 0] - np.sqrt(2)) * low**2
    return low, middle, np.exp(middle) + 0.3 * x[:, 0]


def fitted(training_of, xs, kernels="rbf", **options):
    training = training_of(xs, [levels(x)[level] for level, x in enumerate(xs)], **options)
    return NARGP(kernels).fit(training, np.random.default_rng(0)).outputs[0]


def grid(count):
    return np.linspace(0, 1, count)[:, None]


@pytest.mark.parametrize("nested", [True, False])
def test_it_recovers_the_squared_sine(training_of, nested):
    high = grid(50)[2::3] if nested else np.random.default_rng(0).random((16, 1))
    posterior = fitted(training_of, [grid(50), high])
    assert np.std(posterior.mean(grid(200), 1) - levels(grid(200))[1]) < 0.02


def brute_force(posterior, point, count, rng):
    """Draws at one point, passed up through each level's own Gaussian process."""
    inputs, values = np.tile(point, (count, 1)), np.empty((count, 0))
    for (member,) in posterior.chain.levels:
        mean, variance = member.posterior.moments(np.hstack([inputs, values]), 0)
        values = (mean + np.sqrt(variance) * rng.standard_normal(count))[:, None]
    offset, scale = posterior.scaling.at(2)
    return offset + scale * values[:, 0]


def test_its_distribution_agrees_with_sampling_at_three_levels(training_of):
    # Gaps in the cheapest level leave it uncertain enough for the distribution to be far from Gaussian.
    x = grid(61)[np.r_[0:12, 24:38, 49:61]]
    posterior = fitted(training_of, [x, x[::2], x[::4]], "matern52", noise_std=0.0)
    points, probabilities, rng = (
        np.array([[0.26], [0.3], [0.7], [0.74], [1.15]]),
        np.array([0.05, 0.5, 0.95]),
        np.random.default_rng(0),
    )
    draws = np.column_stack([brute_force(posterior, point, 40_000, rng) for point in points])
    mean, variance = posterior.moments(points, 2)
    assert (np.abs(mean - draws.mean(axis=0)) < 0.02 * draws.std(axis=0)).all()
    np.testing.assert_allclose(np.sqrt(variance), draws.std(axis=0), rtol=0.03)
    misplaced = posterior.quantiles(points, 2, probabilities) - np.quantile(draws, probabilities, axis=0)
    # Where a fold gives the distribution a hard edge, a quantile is good to about half a step of the grid.
    assert np.abs(misplaced / draws.std(axis=0)).max() < 0.2
    assert np.abs((((draws - mean) / np.sqrt(variance)) ** 3).mean(axis=0)).max() > 0.5


def test_it_interpolates_where_the_level_below_is_unsure(training_of):
    high = np.random.default_rng(0).random((9, 1))
    mean, variance = fitted(training_of, [grid(12), high], noise_std=0.0).moments(high, 1)
    np.testing.assert_allclose(mean, levels(high)[1], atol=2e-3)
    assert variance.max() < 1e-5


def test_the_work_of_a_prediction_is_the_same_at_each_level(training_of, monkeypatch):
    x = grid(12)
    training = training_of([x] * 5, [np.sin(6 * x[:, 0]) * (1 + level) for level in range(5)])
    (posterior,) = NARGP(restarts=1).fit(training, np.random.default_rng(0)).outputs
    member, points = type(posterior.chain.levels[0][0]), []
    forecast = member.forecast
    monkeypatch.setattr(member, "forecast", lambda self, z, *rest: points.append(len(z)) or forecast(self, z, *rest))
    work = []
    for level in range(1, 5):
        posterior.moments(grid(3), level)
        work.append(sum(points))
        points.clear()
    assert np.ptp(np.diff(work)) == 0
