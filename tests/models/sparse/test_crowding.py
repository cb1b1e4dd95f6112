import json

import numpy as np
import pytest

import mfbo
from benchmarks.large import hartmann
from mfbo.gp.scaling import Scaling
from mfbo.models import SparseCoKriging
from mfbo.models.chain.link import LevelRuns
from mfbo.models.sparse.crowding import Crowding, cells_if_crowded, earliest_near


def waves(x):
    return np.sin(7 * x[:, 0] + 4 * x[:, 1] * x[:, 2]) + np.cos(5 * x[:, 2]) * x[:, 1]


def crowded(kind, rng, scattered=200, count=6000):
    steps = rng.normal(size=(count, 3))
    crowd = {
        "clusters": rng.uniform(0.2, 0.8, (3, 3))[rng.integers(3, size=count)] + 0.01 * steps,
        "chain": 0.5 + 0.001 * steps.cumsum(axis=0),
        "line": 0.2 + rng.random((count, 1)) * [0.6, 0.3, 0.1],
        "plane": rng.random((count, 3)) * [1, 1, 0] + [0, 0, 0.3],
    }
    return np.vstack([crowd[kind], rng.random((scattered, 3))])


@pytest.mark.parametrize(("kind", "noise"), [("clusters", 0), ("chain", 0), ("line", 0), ("plane", 0), ("chain", 0.02)])
def test_away_from_a_crowd_it_is_as_good_as_an_exact_model_of_the_scattered_runs(kind, noise):
    rng = np.random.default_rng(0)
    x, points = crowded(kind, rng), rng.random((400, 3))
    y = waves(x) + noise * rng.normal(size=len(x))
    ours, exact = (
        mfbo.fit(mfbo.Data.from_arrays([x[rows]], [y[rows]], noise_std=[noise or None]), model).predict(points)
        for rows, model in [(slice(None), None), (slice(-200, None), mfbo.models.CoKriging("rbf"))]
    )
    errors = ours.mean - waves(points)
    assert np.mean(np.abs(errors) < 1.96 * ours.std) > 0.85
    assert np.abs(errors).mean() < 1.5 * np.abs(exact.mean - waves(points)).mean()


def test_a_few_runs_outside_a_crowd_set_the_intervals_there():
    rng = np.random.default_rng(0)
    x, points = crowded("chain", rng, scattered=25), rng.random((400, 3))
    prediction = mfbo.fit(mfbo.Data.from_arrays([x], [waves(x)])).predict(points)
    assert np.mean(np.abs(prediction.mean - waves(points)) < 1.96 * prediction.std) > 0.85


def held(emulator, points, truth):
    low, high = emulator.predict(points).interval(0.95)
    return np.mean((low <= truth) & (truth <= high))


def rippled(x):
    return waves(x) + 0.008 * np.sin(150 * x[:, 0] + 90 * x[:, 1])


def test_noise_that_only_the_crowd_shows_is_found():
    rng = np.random.default_rng(0)
    x = np.vstack([0.5 + 0.001 * rng.normal(size=(6000, 6)).cumsum(axis=0), rng.random((200, 6))])
    emulator = mfbo.fit(mfbo.Data.from_arrays([x], [hartmann(x) + 0.02 * rng.normal(size=len(x))]))
    points = rng.random((400, 6))
    assert emulator.fit.outputs[0].noise_variance(0) == pytest.approx(0.02**2, rel=0.4)
    assert np.std(emulator.predict(points).mean - hartmann(points)) < np.std(hartmann(points))


def test_a_crowd_does_not_choose_the_output_scale_for_the_rest():
    rng = np.random.default_rng(0)
    steps, centre = rng.normal(size=(6300, 6)), rng.uniform(0.3, 0.7, 6)
    x = rng.permutation(centre + 0.1 * steps * np.exp(-6 * rng.random((len(steps), 1))))[:6000]
    x, points = np.vstack([x, rng.random((200, 6))]), rng.random((400, 6))
    emulator = mfbo.fit(mfbo.Data.from_arrays([x], [hartmann(x)]))
    assert np.std(emulator.predict(points).mean - hartmann(points)) < 0.7 * np.std(hartmann(points))


@pytest.mark.parametrize("seed", range(2))
def test_intervals_in_a_noisy_crowd_allow_for_detail_below_the_noise(seed):
    rng = np.random.default_rng(seed)
    x, points = np.vstack([rng.normal(0.5, 0.04, (6000, 2)), rng.random((200, 2))]), rng.normal(0.5, 0.04, (400, 2))
    y = rippled(x[:, [0, 1, 1]]) + 0.02 * rng.normal(size=len(x))
    emulator = mfbo.fit(mfbo.Data.from_arrays([x], [y], noise_std=[0.02]))
    assert held(emulator, points, rippled(points[:, [0, 1, 1]])) > 0.8


def test_intervals_at_the_edge_of_a_crowd_allow_for_its_detail():
    rng = np.random.default_rng(0)
    x = np.vstack([0.5 + 0.001 * rng.normal(size=(6000, 2)).cumsum(axis=0), rng.random((200, 2))])
    points = x[:6000:10] + 0.04 * rng.normal(size=(600, 2))
    emulator = mfbo.fit(mfbo.Data.from_arrays([x], [rippled(x[:, [0, 1, 1]])]))
    assert held(emulator, points, rippled(points[:, [0, 1, 1]])) > 0.9


def test_a_fit_to_crowded_runs_is_restored_and_starts_the_next():
    rng = np.random.default_rng(0)
    x, points = crowded("clusters", rng, 60, 2000), rng.random((50, 3))
    emulator = mfbo.fit(mfbo.Data.from_arrays([x], [waves(x)]), SparseCoKriging(inducing=40))
    assert emulator.fit.outputs[0].summarised.per_inducing
    mean, variance = emulator.fit.outputs[0].moments(points, 0)
    state = json.loads(json.dumps(emulator.fit.state))
    restored = emulator.model.restore(emulator.training, state).outputs[0].moments(points, 0)
    assert np.array(restored) == pytest.approx(np.array([mean, variance]), abs=1e-7)
    warm = emulator.model.fit(emulator.training, rng, state).outputs[0].moments(points, 0)
    assert warm[1] == pytest.approx(variance, rel=0.25)


@pytest.mark.parametrize("width", [1, 3, 6, 30])
@pytest.mark.parametrize(("count", "scattered"), [(5000, 150), (600, 40)])
def test_a_crowd_is_told_from_even_runs(width, count, scattered):
    x = np.random.default_rng(0).random((count, width))
    assert not cells_if_crowded(x).any()
    x[scattered:] = 0.5 + 0.02 * (x[scattered:] - 0.5)
    assert cells_if_crowded(x).any()


def test_an_exact_level_learns_from_the_runs_outside_its_crowd(runs):
    training = runs((900,))
    training.x[60:] *= 0.05
    some = LevelRuns.of(training, Scaling.of(training), 0).subset(250, np.random.default_rng(0))
    assert len(some) == 250 and np.isin(training.x[:60, 0], some.training.x[:, 0]).sum() > 55


def test_a_sample_covers_the_space_and_keeps_the_few_runs_of_the_target(runs):
    training = runs((3000, 10))
    training.x[100:3000] *= 0.05
    rows = Crowding(training).sample(np.arange(3010), 400, np.random.default_rng(0))
    assert len(rows) == 400 and (rows >= 3000).sum() == 10 and (rows < 100).sum() > 90


def test_each_centre_keeps_its_earliest_points():
    x = np.array([[0.1], [0.2], [0.9], [0.0], [0.7], [0.8]])
    assert earliest_near(x, np.array([[0.0], [1.0]]), 2).tolist() == [True, True, True, False, True, False]
