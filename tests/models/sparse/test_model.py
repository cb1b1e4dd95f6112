import json
import logging
from dataclasses import replace

import numpy as np
import pytest

import mfbo
from mfbo.gp.exact import LinearPosterior
from mfbo.gp.scaling import Scaling
from mfbo.models import CoKriging, SparseCoKriging, routing
from mfbo.models.sparse import learning, model
from mfbo.models.sparse.bound import Bound
from mfbo.models.sparse.inducing import InducingPoints
from mfbo.models.sparse.neighbours import Detail
from mfbo.models.sparse.posterior import SparsePosterior, SummarisedLevels

POINTS = np.random.default_rng(1).random((300, 2))


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(model, "EXACT_RUNS", 30)
    monkeypatch.setattr("mfbo.gp.fitting.SEARCH_RUNS", 80)
    monkeypatch.setattr(learning, "SEARCH_RUNS", 80)
    monkeypatch.setattr("mfbo.models.sparse.neighbours.TRIALS", 64)


def fitted(training, start=None, **settings):
    return SparseCoKriging(**{"inducing": 20} | settings).fit(training, np.random.default_rng(0), start)


@pytest.mark.parametrize("kind", ["chain", "star", "continuous"])
def test_with_every_summarised_run_inducing_it_is_the_exact_posterior(runs, kind):
    training = runs((30, 6), 0.05, kind)
    problem = CoKriging().problem(training, Scaling.of(training))
    parameters = np.append(problem.covariance.prior.centre, np.log([0.1, 0.05]))
    bound = Bound(problem, InducingPoints(training.x[:30], training.levels[:30]), parameters)
    rows = np.arange(30)
    sparse = SparsePosterior(SummarisedLevels(bound, rows, lambda *_: None), parameters, {})
    exact = LinearPosterior(problem, parameters)
    for ours, theirs in zip(sparse.joint(POINTS, [0, 1]), exact.joint(POINTS, [0, 1]), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-5 * np.abs(theirs).max())


@pytest.mark.parametrize(
    ("counts", "kind"),
    [
        ((600,), "chain"),
        ((600, 12), "chain"),
        ((400, 200, 12), "chain"),
        ((400, 200, 12), "star"),
        ((600, 12), "continuous"),
    ],
)
def test_it_is_accurate_and_its_covariances_agree(runs, truth, counts, kind):
    training = runs(counts, kind=kind)
    fit, top = fitted(training, inducing=40), training.fidelities.target
    posterior = fit.outputs[0]
    mean, variance = posterior.moments(POINTS, top)
    errors = mean - truth(POINTS, 0)
    assert np.sqrt(np.mean(errors**2)) < 0.04
    assert np.mean(errors**2 < 9 * variance) > 0.8
    few = POINTS[:8]
    whole = np.block([[posterior.covariance(few, a, few, b) for b in (0, top)] for a in (0, top)])
    _, joint = posterior.joint(few, [0, top])
    assert np.diag(whole[:8, 8:]) == pytest.approx(joint[:, 0, 1], abs=1e-10)
    assert np.linalg.eigvalsh(whole).min() > -1e-10
    restored = SparseCoKriging(inducing=40).restore(training, json.loads(json.dumps(fit.state)))
    assert restored.outputs[0].mean(few, top) == pytest.approx(mean[:8], abs=1e-7)
    assert restored.notes == fit.notes


def test_nearby_runs_supply_what_too_few_inducing_points_miss(runs, truth):
    training = runs((1500,))
    posterior = fitted(training, inducing=8).outputs[0]
    assert np.abs(posterior.mean(POINTS, 0) - truth(POINTS, 0)).mean() < 1e-3
    assert posterior.mean(training.x[:50], 0) == pytest.approx(training.y[:50, 0], abs=1e-4)
    assert posterior.noise_variance(0) < 1e-6
    line = np.column_stack([np.linspace(0.5, 0.52, 400), np.full(400, 0.5)])
    assert np.abs(np.diff(posterior.mean(line, 0), 2)).max() < 1e-5


@pytest.mark.parametrize("settings", [{}, {"batch": 100, "steps": 40}])
def test_noise_is_found_and_averaged_out(runs, truth, settings):
    posterior = fitted(runs((2000,), 0.2), inducing=40, **settings).outputs[0]
    mean, variance = posterior.moments(POINTS, 0)
    assert np.sqrt(posterior.noise_variance(0)) == pytest.approx(0.2, rel=0.2)
    assert np.std(mean - truth(POINTS, 0)) < 0.04
    assert np.mean((mean - truth(POINTS, 0)) ** 2 < 4 * variance) > 0.8


def test_noise_that_a_subset_takes_for_detail_is_found_by_neighbours():
    rng = np.random.default_rng(0)
    x = rng.random((3000, 2))
    y = np.sin(14 * x[:, 0]) * np.cos(12 * x[:, 1]) + rng.normal(0, 0.03, len(x))
    emulator = mfbo.fit(mfbo.Data.from_arrays([x], [y]), SparseCoKriging(inducing=20), seed=0)
    assert np.sqrt(emulator.fit.outputs[0].noise_variance(0)) == pytest.approx(0.03, rel=0.25)


@pytest.mark.parametrize("factor", [1, 8])
def test_all_the_runs_correct_a_variance_that_is_too_small(runs, factor):
    training, rng = runs((1500,)), np.random.default_rng(0)
    problem = CoKriging("matern52").problem(training, Scaling(np.zeros(1), np.ones(1), np.ones(1, bool)))
    rows, parameters = np.arange(1500), np.array([0, -1.5, -1.5, 0.0])
    inducing = InducingPoints(training.x[:200], training.levels[:200])
    features = Bound(problem, inducing, parameters).whitening(training.x, training.levels)
    y = np.sqrt(factor) * rng.normal(size=200) @ features + rng.normal(size=1500)
    bound = Bound(replace(problem, training=replace(training, y=y[:, None])), inducing, parameters)
    wider, q = learning.widened(bound, bound.best_q(rows))
    assert np.exp(2 * wider.parameters[0]) == pytest.approx(factor, rel=0.5)
    assert q.mean == pytest.approx(wider.best_q(rows).mean, abs=1e-6)


@pytest.mark.parametrize("noise", [0.0, 0.1])
def test_its_gpy_model_is_whole_and_predicts_alike(runs, noise):
    posterior = fitted(runs((800, 10), noise), inducing=60).outputs[0]
    gp, points = posterior.gp, np.column_stack([POINTS, np.ones(len(POINTS))])
    (mean, variance), (offset, scale) = gp.predict_noiseless(points), posterior.problem.scaling.at(1)
    assert (((posterior.mean(POINTS, 1) - offset) / scale - mean[:, 0]) ** 2 < 4 * variance[:, 0]).mean() > 0.95
    cheap = points[:1] * [1, 1, 0]
    added = gp.predict(cheap)[1] - gp.predict_noiseless(cheap)[1]
    assert added.item() * posterior.problem.scaling.scales[0] ** 2 == pytest.approx(
        posterior.noise_variance(0), rel=1e-3
    )


@pytest.mark.parametrize("inducing", [40, 1000])
def test_sources_that_share_an_error_do_not_outweigh_the_target(runs, truth, inducing):
    training = runs((120, 80, 12), kind="star")
    x, cheap = training.x, training.levels < 2
    y = truth(x, 0) + cheap * (0.3 * np.sin(6 * x[:, 1] + x[:, 0]) + 0.02 * training.levels * x[:, 0])
    posterior = fitted(replace(training, y=y[:, None]), inducing=inducing).outputs[0]
    mean, variance = posterior.moments(POINTS, 2)
    errors = mean - truth(POINTS, 0)
    assert np.sqrt(np.mean(errors**2)) < 0.1 and np.mean(errors**2 < 9 * variance) > 0.85
    assert posterior.noise_variance(2) < 1e-4


def rippled(x):
    return np.sin(14 * x[:, 0] + 9 * x[:, 1] ** 2)


def test_a_sample_of_the_runs_gives_as_good_a_summary_as_all_and_is_restored(monkeypatch):
    x = np.random.default_rng(0).random((3000, 2))
    data, errors = mfbo.Data.from_arrays([x], [rippled(x)]), []
    for fewest in (len(x), 400):
        monkeypatch.setattr(model, "FEWEST_SAMPLED", fewest)
        emulator = mfbo.fit(data, SparseCoKriging(inducing=40))
        errors.append(np.abs(emulator.predict(POINTS).mean - rippled(POINTS)).mean())
    (posterior,) = emulator.fit.outputs
    assert posterior.summarised.shares and errors[1] < 1.2 * errors[0]
    state = json.loads(json.dumps(emulator.fit.state))
    (restored,) = emulator.model.restore(emulator.training, state).outputs
    assert restored.mean(POINTS, 0) == pytest.approx(posterior.moments(POINTS, 0)[0], abs=1e-8)
    assert restored.lower_bound == pytest.approx(posterior.lower_bound)


def test_a_sample_that_misses_a_thinly_covered_region_is_not_used(runs, monkeypatch):
    monkeypatch.setattr(model, "FEWEST_SAMPLED", 400)
    training = runs((3000,), known=0.0)
    training.x[30:] *= 0.3
    training = replace(training, y=rippled(training.x)[:, None])
    problem = CoKriging("rbf").problem(training, Scaling.of(training))
    parameters = np.append(0.0, np.log([0.15, 0.15, 1e-3]))
    bound = Bound(problem, InducingPoints(training.x[:45], training.levels[:45]), parameters)
    summarised = model._from_sample(bound, np.arange(3000), lambda *_: Detail([1.0, 1.0]))
    assert not summarised.shares


def test_a_warm_start_keeps_the_inducing_points_and_learns_a_new_run(runs):
    training = runs((400, 8), known=0.0)
    before = fitted(training.rows(np.arange(1, 407)))
    after = fitted(training, before.state)
    assert after.state["outputs"][0]["inducing_x"] == before.state["outputs"][0]["inducing_x"]
    for row in (0, -1):
        x, level = training.x[[row]], training.levels[row]
        assert after.outputs[0].mean(x, level) == pytest.approx(training.y[row], abs=1e-4)
        assert after.outputs[0].moments(x, level)[1] < 0.3 * before.outputs[0].moments(x, level)[1]


@pytest.mark.parametrize("counts", [(200, 0), (200, 1), (0, 200), (200, 0, 3)])
def test_a_level_may_have_no_runs(runs, counts):
    mean, covariance = fitted(runs(counts)).outputs[0].joint(POINTS, range(len(counts)))
    assert np.isfinite(mean).all()
    assert np.linalg.eigvalsh(covariance).min() > -1e-9


def test_repeated_points_and_constant_outputs(truth):
    x = np.repeat(POINTS[:3], 150, axis=0)
    for y in (truth(x, 0), np.full(len(x), 7.0)):
        emulator = mfbo.fit(mfbo.Data.from_arrays([x], [y]), SparseCoKriging(inducing=20))
        assert emulator.predict(POINTS[:3]).mean == pytest.approx(y[::150], abs=1e-4)


def test_fit_and_the_loop_switch_to_it_and_say_so(truth, monkeypatch, caplog):
    x = np.random.default_rng(0).random((routing.EXACT_RUNS + 1, 2))
    data = mfbo.Data.from_arrays([x, POINTS[:3]], [truth(x, 1), truth(POINTS[:3], 0)])
    with caplog.at_level(logging.INFO, "mfbo"):
        emulator = mfbo.fit(data)
    assert "Sparse model: level 0 is summarised" in repr(emulator)
    assert "3,001 runs are summarised" in caplog.text
    simulator = mfbo.Simulator([lambda x, error=error: truth(x[None], error)[0] for error in (1, 0)], [1, 10])
    best = mfbo.minimize(simulator, [(0, 1)] * 2, data=data, budget=50, seed=0)
    assert best.fun < -0.98
    assert "Sparse model" in repr(best.emulator)
    assert "3,001 runs are summarised" in repr(mfbo.fit(mfbo.Data.from_arrays([x], [truth(x, 1)])))


@pytest.mark.parametrize("settings", [{"inducing": 0}, {"inducing": 10**6}, {"batch": 0.5}, {"kernels": "cubic"}])
def test_bad_settings_are_named(settings):
    with pytest.raises((ValueError, TypeError), match=next(iter(settings))):
        SparseCoKriging(**settings)


@pytest.mark.parametrize("seed", [2, 3])
def test_a_large_kriging_error_at_one_exact_run_does_not_mislead_every_level(runs, truth, seed):
    training = runs((400, 200, 12))
    shaken = replace(training, x=training.x + 1e-12 * seed * np.random.default_rng(seed).normal(size=training.x.shape))
    posterior = fitted(shaken, inducing=40).outputs[0]
    for level in range(3):
        mean, variance = posterior.moments(POINTS, level)
        assert np.mean((mean - truth(POINTS, 1 - level / 2)) ** 2 < 9 * variance) > 0.85
