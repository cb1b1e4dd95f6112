import numpy as np
import pytest

import mfbo
from mfbo.fidelities import Fidelities
from mfbo.models import Automatic, routing
from mfbo.models.automatic import sparse_levels
from mfbo.space import as_space

POINTS = np.random.default_rng(9).random((200, 3))


def target(x):
    return np.abs(x[:, 0] - 0.4) + np.tanh(8 * (x[:, 1] - x[:, 2]))


def cheap(x):
    return 0.8 * target(0.95 * x) + 0.2 * x[:, 1]


def runs(count, noise=0.0):
    rng = np.random.default_rng(0)
    low, high = rng.random((count, 3)), rng.random((8, 3))
    return mfbo.Data.from_arrays([low, high], [cheap(low) + rng.normal(0, noise, count), target(high)])


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(routing, "EXACT_RUNS", 100)
    monkeypatch.setattr(sparse_levels, "SPARSE_RUNS", 50)


def test_intervals_hold_with_thousands_of_cheap_runs_and_a_few_at_the_target(training_of):
    first, shares, errors = mfbo.fit(runs(3500), space=[(0, 1)] * 3), [], []
    fits, cheap_runs = [first.fit], first.training.rows(first.training.levels == 0)
    # What eight runs cover varies from design to design, so four share one summary of the cheap level.
    for high in np.random.default_rng(1).random((3, 8, 3)):
        training = training_of([cheap_runs.x, high], [cheap_runs.y[:, 0], target(high)])
        fits.append(first.model.fit(training, np.random.default_rng(0), first.fit.state))
    for fit in fits:
        low, high = fit.outputs[0].run_quantiles(POINTS, 1, np.array([0.025, 0.975]))
        shares.append(np.mean((low < target(POINTS)) & (target(POINTS) < high)))
        errors.append(np.std(fit.outputs[0].mean(POINTS, 1) - target(POINTS)))
    assert np.mean(shares) > 0.9 and np.median(errors) < 0.04


def test_a_summarised_level_serves_as_an_exact_one_does(small, tmp_path):
    emulator = mfbo.fit(runs(200, noise=0.05), Automatic(draws=2), seed=0)
    posterior, x = emulator.fit.outputs[0].inner, POINTS[:20]
    assert list(posterior.chain.sparse) == [0] and len(emulator.gp) == 2
    assert np.sqrt(posterior.noise_variance(0)) == pytest.approx(0.05, rel=0.5)
    whole = np.block([[posterior.covariance(x, a, x, b) for b in (0, 1)] for a in (0, 1)])
    joint = posterior.joint(x, [0, 1])[1]
    assert np.linalg.eigvalsh(whole).min() > -1e-9
    assert whole.diagonal(20) == pytest.approx(joint[:, 0, 1])
    assert whole.diagonal()[:20] == pytest.approx(joint[:, 0, 0])
    draws = emulator.sample(x, 2000, fidelity=0, seed=0)
    assert draws.std(axis=0) == pytest.approx(emulator.predict(x, fidelity=0).std, rel=0.07)
    emulator.save(tmp_path / "saved")
    before, after = emulator.predict(x), mfbo.load(tmp_path / "saved").predict(x)
    assert after.mean == pytest.approx(before.mean) and after.std == pytest.approx(before.std)


def test_each_of_many_outputs_has_its_own_summary(small, monkeypatch):
    monkeypatch.setattr("mfbo.models.automatic.model.MANY_OUTPUTS", 2)
    monkeypatch.setattr("mfbo.models.automatic.model.PROBES", 1)
    rng = np.random.default_rng(0)
    low, high = rng.random((120, 1)), rng.random((4, 1))
    outputs = [np.sin(5 * x) * [1, 1, 0] + rng.normal(0, [0, 0.2, 0], (len(x), 3)) for x in (low, high)]
    fit = mfbo.fit(mfbo.Data.from_arrays([low, high], outputs), Automatic(draws=1), seed=0).fit
    assert [np.sqrt(own.noise_variance(0)) for own in fit.outputs] == pytest.approx([0, 0.2, 0], abs=0.05)


@pytest.mark.parametrize(
    ("counts", "summarised", "automatic"),
    [((90, 10), [], True), ((90, 70, 5), [0], True), ((90, 200, 30), [1, 0], True), ((200, 101), [0, 1], False)],
)
def test_the_fullest_cheap_levels_are_summarised_unless_the_target_is_crowded_too(small, counts, summarised, automatic):
    levels = np.repeat(np.arange(len(counts)), counts).astype(float)
    column = np.zeros((len(levels), 1))
    training = mfbo.models.Training(
        column, levels, column, column, Fidelities(tuple(range(len(counts)))), as_space([(0, 1)])
    )
    assert sparse_levels.sparse_levels(training) == summarised
    assert isinstance(routing.default_model(training, Automatic()), Automatic) == automatic
