"""An emulator's 95% intervals hold where a smooth, stationary model's would not."""

import warnings

import numpy as np
import pandas as pd
import pytest

import mfbo
from mfbo.gp.training import usable_rows
from mfbo.records import RunTable

RUNS, NEW = np.random.default_rng(3).random((2, 200, 2))


def held(prediction, truth):
    low, high = prediction.interval(0.95)
    return np.mean((low <= truth) & (truth <= high))


def smooth(x):
    return np.cos(4 * x[:, 0]) * (1 + x[:, 1])


def remeshed(x):
    return smooth(x) + 0.1 * ((977 * x[:, 0] + 613 * x[:, 1]) % 1 - 0.5)


def alone(x, y, *arguments, **options):
    return mfbo.fit(mfbo.Data.from_arrays([x], [y]), *arguments, **options)


@pytest.mark.parametrize(
    ("model", "noise"),
    [(None, "auto"), (None, False), (mfbo.models.CoKriging(), "auto"), (mfbo.models.NARGP(), "auto")],
)
def test_fine_deterministic_detail_is_in_the_interval(model, noise):
    emulator = alone(RUNS[:60], remeshed(RUNS[:60]), model, noise=noise)
    prediction = emulator.predict(NEW)
    assert held(prediction, remeshed(NEW)) > 0.9
    assert np.median(prediction.std) == pytest.approx(0.1 / 12**0.5, rel=0.5)
    assert emulator.sample(NEW[:5], 2000, seed=0).std(axis=0) == pytest.approx(prediction.std[:5], rel=0.15)


def test_the_target_inherits_the_detail_that_only_the_cheap_runs_show():
    data = mfbo.Data.from_arrays([RUNS[:60], RUNS[:5]], [remeshed(RUNS[:60]), 3 * remeshed(RUNS[:5]) - 1])
    assert held(mfbo.fit(data).predict(NEW), 3 * remeshed(NEW) - 1) > 0.85


@pytest.mark.parametrize("known_by", ["declaration", "repeats"])
def test_known_noise_is_left_out(known_by):
    x = np.vstack([RUNS[:90], RUNS[:3] if known_by == "repeats" else RUNS[90:93]])
    y = smooth(x) + 0.1 * np.random.default_rng(0).standard_normal(len(x))
    prediction = alone(x, y, noise=0.1 if known_by == "declaration" else "auto").predict(NEW)
    assert np.median(prediction.std) < 0.06 and held(prediction, smooth(NEW)) > 0.85


def test_a_table_pasted_twice_gives_the_same_emulator():
    x, y = RUNS[:20], smooth(RUNS[:20]) + 0.2 * np.random.default_rng(0).standard_normal(20)
    once, twice = alone(x, y), alone(np.vstack([x, x]), np.tile(y, 2))
    np.testing.assert_array_equal(twice.predict(NEW).mean, once.predict(NEW).mean)
    assert len(twice.runs.ok) == 40 and len(twice.cross_validate(2).table) == 20


def test_equal_repeats_of_a_count_are_all_kept():
    x, y = np.repeat(np.arange(6.0), 5)[:, None], np.random.default_rng(0).integers(2, size=(30, 1)).astype(float)
    table = RunTable(x, np.zeros(30), y, y * np.nan, np.ones(30), np.ones(30, bool), np.arange(30), None)
    assert len(usable_rows(table)) == 30


def test_two_target_runs_do_not_prove_a_link():
    def target(x):
        return np.sin(9 * x) + 3 * (x - 0.5)

    x, shares = np.linspace(0, 1, 30), []
    for seed in range(8):
        two = np.random.default_rng(seed).random(2)
        shares.append(
            held(mfbo.fit(mfbo.Data.from_arrays([x, two], [np.sin(9 * x), target(two)])).predict(x), target(x))
        )
    assert np.mean(shares) > 0.88


def test_beyond_the_runs_a_change_of_slope_is_allowed_for_and_the_user_is_told():
    def yielding(x):
        return np.minimum(x, 1.1)

    x, beyond = np.linspace(0, 1, 25), np.linspace(1.05, 1.8, 30)
    emulator = alone(x, yielding(x))
    with pytest.warns(UserWarning, match="outside the runs in 'x"):
        assert held(emulator.predict(beyond), yielding(beyond)) > 0.9
    with warnings.catch_warnings(action="error"):
        assert emulator.predict([0.0, 0.51, 1.02]).std.max() < 0.01


def growth(x):
    return 10 ** (6 * np.tanh(2 * x[:, 0] - x[:, 1]) - 3)


@pytest.mark.parametrize("sign", [1, -1])
def test_levels_that_span_decades_keep_their_sign_and_their_small_values(sign, tmp_path):
    def target(x):
        return sign * growth(x) * (2 + x[:, 1])

    data = mfbo.Data.from_arrays([RUNS[:40], RUNS[40:46]], [sign * growth(RUNS[:40]), target(RUNS[40:46])])
    emulator = mfbo.fit(data)
    prediction = emulator.predict(NEW)
    assert (sign * np.array([*prediction.interval(0.999), *emulator.sample(NEW, 3, seed=0)]) > 0).all()
    assert np.median(np.abs(np.log(prediction.mean / target(NEW)))) < 0.2 and held(prediction, target(NEW)) > 0.85
    emulator.save(tmp_path / "growth.mfbo")
    np.testing.assert_allclose(mfbo.load(tmp_path / "growth.mfbo").predict(NEW).mean, prediction.mean, rtol=1e-6)


def test_a_sum_of_squares_stays_positive_without_losing_its_shape():
    def misfit(x):
        return ((x - 0.5) ** 2).sum(axis=1) ** 2

    prediction = alone(RUNS[:40], misfit(RUNS[:40]), space=[(0, 1)] * 2).predict(np.vstack([NEW, [0.5, 0.5]]))
    assert prediction.interval()[0].min() > 0
    assert np.std(prediction.mean[:-1] - misfit(NEW)) < 0.1 * misfit(NEW).std()


def test_decades_on_a_continuous_fidelity():
    mesh = np.append(np.linspace(0, 0.8, 30), np.ones(8))
    frame = pd.DataFrame(RUNS[:38], columns=["a", "b"]).assign(mesh=mesh, y=growth(RUNS[:38]) * (2 - mesh))
    data = mfbo.Data.from_frame(
        frame, inputs=["a", "b"], outputs="y", fidelity="mesh", levels=mfbo.Real(0, 1), target=1
    )
    prediction = mfbo.fit(data).predict(NEW)
    assert prediction.interval()[0].min() > 0 and np.median(np.abs(np.log(prediction.mean / growth(NEW)))) < 0.3
