"""The stacked model of many outputs, against dense Gaussian conditioning and known functions."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import mfbo
from mfbo.fidelities import Fidelities
from mfbo.gp.kernels import Stationary
from mfbo.gp.training import Training
from mfbo.models.composite import Channels, LinkedLevels, OutputsPosterior
from mfbo.models.composite.lengthscales import FamilyProblem
from mfbo.space import Space

SPACE = Space({"a": mfbo.Real(0, 1), "b": mfbo.Real(0, 1)}, named=True)
NEW = np.random.default_rng(9).random((30, 2))


def truth(x):
    return np.column_stack([np.sin(4 * x[:, 0]) + x[:, 1], np.cos(3 * x[:, 0] * x[:, 1]), x[:, 0] * x[:, 1] ** 2])


def fitted(cheap, dear=truth, sizes=(25, 5)):
    rng = np.random.default_rng(0)
    low, high = (rng.random((size, 2)) for size in sizes)
    y = np.vstack([cheap(low), dear(high)])
    training = Training(np.vstack([low, high]), np.repeat([0.0, 1.0], sizes), y, y * np.nan, Fidelities((0, 1)), SPACE)
    channels = Channels.of(replace(training, vectors=(range(y.shape[1]),)), noisy=False)
    return OutputsPosterior(training, channels, LinkedLevels.fit(channels, [False] * 2, False, {}, rng), exact=True)


def mean(posterior, x):
    return posterior.model.moments(x, []).centre[0] @ posterior.channels.vectors + posterior.remainder(x)


def errors(posterior):
    return np.sqrt(np.mean((mean(posterior, NEW) - truth(NEW)) ** 2, axis=0)) / truth(NEW).std(axis=0)


def test_it_is_the_joint_gaussian_of_both_levels():
    posterior = fitted(lambda x: truth(x + 0.05), sizes=(7, 4))
    top, channel, hypothesis = posterior.model.stacks[0].top, 1, 5
    foot, x = top.below, np.vstack([top.below.x, top.x, NEW[:1], NEW[:1]])
    high = np.r_[np.zeros(7), np.ones(5), 0]

    def prior(level, h):
        own, at = level.hypotheses, (channel, level.hypotheses.kernel[channel, h])
        r, phi = cdist(x * level.rates[at], x * level.rates[at]), level.points(x).regressors[channel]
        k = np.exp(-(r**2) / 2) if level.smooth[at] else (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r)
        return own.stationary[channel, h] * k + phi * own.coefficients[channel, h] @ phi.T

    weights = np.where(high, top.hypotheses.slope[channel, hypothesis], 1)
    joint = np.outer(weights, weights) * prior(foot, 0) + np.outer(high, high) * prior(top, hypothesis)
    means = weights * foot.hypotheses.offset[channel, 0] + high * top.hypotheses.offset[channel, hypothesis]
    noise = np.where(high, top.run_noise[channel, hypothesis], foot.run_noise[channel, 0])
    gain = np.linalg.solve(joint[:11, :11] + np.diag(noise[:11]), joint[:11, 11:]).T
    after = joint[11:, 11:] - gain @ joint[:11, 11:]
    at = top.project(NEW[:1])
    expected = means[11] + gain[0] @ (np.r_[foot.y[channel], top.y[channel]] - means[:11])
    assert at.mean[channel, hypothesis, 0] == pytest.approx(expected, rel=1e-4)
    assert at.variance[channel, hypothesis, 0] == pytest.approx(after[0, 0], rel=1e-2)
    assert at.removed[0][channel, hypothesis, 0] == pytest.approx(
        after[0, 1] ** 2 / (after[1, 1] + noise[12]), rel=1e-2
    )


def test_gradients_match_differences():
    foot = fitted(truth, sizes=(12, 2)).model.stacks[0].top.below
    step = np.array([0, 1e-4])
    differences = (foot.project(NEW + step).mean - foot.project(NEW - step).mean)[:, 0] / 2e-4
    np.testing.assert_allclose(foot.project(NEW, with_gradient=True).gradient[..., 1], differences, atol=1e-3)
    problem = FamilyProblem(Stationary("matern52", SPACE.owners, 0.7), NEW, truth(NEW), rough=True)
    at, likelihood = np.array([-0.5, 0.2, -1, -5]), problem.log_likelihood
    differences = [(likelihood(at + step)[0] - likelihood(at - step)[0]) / 2e-5 for step in 1e-5 * np.eye(4)]
    np.testing.assert_allclose(likelihood(at)[1], differences, rtol=1e-4)


@pytest.mark.parametrize("units", [lambda y: y, lambda y: 1000 * y, lambda y: y + 273, lambda y: 5 - 0.01 * y])
def test_no_units_are_assumed(units):
    assert errors(fitted(lambda x: units(truth(x)))).max() < 0.05


@pytest.mark.parametrize("first", [lambda x: np.sin(40 * x[:, 0] * x[:, 1]), lambda x: np.nan * x[:, 0]])
def test_an_output_that_is_wrong_or_lacking_leaves_the_others(first):
    assert errors(fitted(lambda x: np.column_stack([first(x), truth(x)[:, 1:]])))[1:].max() < 0.05


def test_a_long_vector_passes_through_the_targets_runs():
    def curve(x):
        return np.abs(np.linspace(0, 1, 300) - x[:, :1]) * (1 + x[:, 1:])

    posterior = fitted(lambda x: curve(x + 0.02), curve)
    assert len(posterior.channels.vectors) == 10
    np.testing.assert_allclose(mean(posterior, posterior.training.x[-5:]), posterior.training.y[-5:], atol=1e-9)
    assert np.abs(mean(posterior, NEW) - curve(NEW)).mean() < 0.02
