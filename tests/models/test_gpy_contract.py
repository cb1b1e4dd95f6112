"""Every model's `gp` is a whole GPy model, or a list of them, on which GPy's own methods agree."""

import GPy
import numpy as np
import pytest
import sympy
from scipy import stats

import mfbo
from mfbo import models

RNG = np.random.default_rng(0)
LOW, HIGH, NEW = RNG.random((24, 2)), RNG.random((9, 2)), 0.2 + 0.6 * RNG.random((4, 2))
BOX, (DX, DY) = [(0, 1)] * 2, sympy.symbols("dx dy")


def wave(x):
    return np.exp(x[:, 1]) * np.sin(4 * x[:, 0])


def slopes(x):
    return np.column_stack([4 * np.exp(x[:, 1]) * np.cos(4 * x[:, 0]), wave(x)])


def swirl(x):
    return slopes(x)[:, ::-1] * [1, -1]


def scattered(values):
    """Noise keeps the covariance well conditioned, as a check by finite differences needs."""
    return values + 0.05 * np.random.default_rng(1).standard_normal(values.shape)


def pair(truth):
    return mfbo.Data.from_arrays([LOW, HIGH], [scattered(0.7 * truth(LOW) + 3), scattered(truth(HIGH))])


def fitted(model, data):
    return lambda: mfbo.fit(data, model, space=BOX, noise=0.05)


def searched():
    simulator = mfbo.Simulator([lambda x: 0.7 * wave(x), wave], costs=[1, 3], vectorized=True, noise=0.05)
    return mfbo.minimize(simulator, BOX, budget=25, seed=0).emulator


SCALAR = ["Automatic", "CoKriging", "RecursiveCoKriging", "NARGP", "Coregionalized", "ReducedBasis"]
EMULATORS = {name: fitted(getattr(models, name)(), pair(wave)) for name in SCALAR} | {
    "SparseCoKriging": fitted(models.SparseCoKriging(inducing=12), pair(wave)),
    "DeepGP": fitted(models.DeepGP(steps=10), pair(wave)),
    "composite": fitted(models.DeepGP(steps=10), mfbo.Data.from_arrays([LOW], [scattered(wave(LOW))])),
    "Kronecker": fitted(models.Coregionalized(shared=True), mfbo.Data.from_arrays([LOW], [scattered(slopes(LOW))])),
    "GradientEnhanced": fitted(None, mfbo.Data.from_arrays([HIGH], [wave(HIGH)], gradient=[scattered(slopes(HIGH))])),
    "DivergenceFree": fitted(models.DivergenceFree(), pair(swirl)),
    "CurlFree": fitted(models.CurlFree(), pair(slopes)),
    "LinearlyConstrained": fitted(models.LinearlyConstrained([[DX, DY]]), pair(swirl)),
    "OperatorObserved": fitted(
        models.OperatorObserved(DX**2 + DY**2, points=LOW[:6], values=scattered(-15 * wave(LOW[:6]))),
        mfbo.Data.from_arrays([HIGH], [scattered(wave(HIGH))]),
    ),
    "minimize": searched,
}


def flattened(gps):
    return [gp for own in gps for gp in flattened(own)] if isinstance(gps, list) else [gps]


@pytest.fixture(scope="module", params=EMULATORS)
def gps(request):
    return flattened(EMULATORS[request.param]().gp)


@pytest.fixture(autouse=True)
def global_seed():
    """GPy draws from NumPy's global state."""
    before = np.random.get_state()  # noqa: NPY002
    np.random.seed(0)  # noqa: NPY002
    yield
    np.random.set_state(before)  # noqa: NPY002


def near_its_runs(gp):
    points = np.array(gp.X)[-4:]
    points[:, :2] += 0.07
    return points


def test_every_model_with_a_gp_is_here():
    abstract = {"Fit", "Model", "ScalarModel", "Posterior", "Training"}
    assert set(models.__all__) - abstract <= set(EMULATORS)


def test_predictions_quantiles_and_draws_agree(gps):
    for gp in gps:
        assert isinstance(gp, GPy.core.GP)
        points = near_its_runs(gp)
        (mean, variance), (same, noisy) = gp.predict_noiseless(points), gp.predict(points)
        np.testing.assert_allclose(same, mean)
        assert (variance > 0).all() and (noisy >= variance).all()
        whole = gp.predict_noiseless(points, full_cov=True)[1]
        np.testing.assert_allclose(whole.diagonal(), variance[:, 0], rtol=1e-4)
        expected = [stats.norm.ppf(share, mean, np.sqrt(noisy)) for share in (0.025, 0.975)]
        np.testing.assert_allclose(gp.predict_quantiles(points), expected, atol=1e-8)
        scores = (gp.posterior_samples_f(points, size=2000)[:, 0] - mean) / np.sqrt(variance)
        assert np.abs(scores.mean(axis=1)).max() < 0.12 and np.abs(scores.std(axis=1) - 1).max() < 0.1


def test_predictive_gradients_are_those_of_its_predictions(gps):
    for gp in gps:
        points = near_its_runs(gp)
        by_mean, by_variance = gp.predictive_gradients(points)
        for column, step in enumerate(1e-3 * np.eye(points.shape[1])[:2]):
            mean, variance = (
                np.subtract(gp.predict_noiseless(points + step), gp.predict_noiseless(points - step)) / 2e-3
            )
            np.testing.assert_allclose(by_mean[:, column, 0], mean[:, 0], rtol=1e-2, atol=1e-3)
            np.testing.assert_allclose(by_variance[:, column], variance[:, 0], rtol=1e-2, atol=1e-4)


def test_checkgrad_passes(gps):
    for gp in gps:
        moved = gp.copy()
        # At a mode the gradient is near zero, and GPy's check is of a ratio.
        moved.optimizer_array = moved.optimizer_array + 0.1
        assert moved.checkgrad(step=1e-5)


@pytest.mark.parametrize("name", ["CoKriging", "Coregionalized"])
def test_a_joint_model_predicts_what_its_emulator_does(name):
    emulator = EMULATORS[name]()
    for level in (0, 1):
        prediction, own = emulator.predict(NEW, level), emulator.gp.scaling.at(level)
        mean, variance = emulator.gp.predict_noiseless(np.column_stack([NEW, np.full(len(NEW), level)]))
        np.testing.assert_allclose(own[0] + own[1] * mean[:, 0], prediction.mean, rtol=1e-6)
        np.testing.assert_allclose(own[1] * np.sqrt(variance[:, 0]), prediction.std, rtol=1e-6)


def test_a_chains_models_compose_to_its_emulator():
    emulator = EMULATORS["RecursiveCoKriging"]()
    (lower, upper), level = emulator.gp, np.zeros((len(NEW), 1))
    below = lower.predict_noiseless(np.hstack([NEW, level]))[0]
    offset, scale = lower.scaling.at(0)
    np.testing.assert_allclose(offset + scale * below[:, 0], emulator.predict(NEW, 0).mean, rtol=1e-6)
    offset, scale = upper.scaling.at(0)
    mean, prediction = upper.predict_noiseless(np.hstack([NEW, below, level]))[0][:, 0], emulator.predict(NEW)
    # The emulator also learns from how the cheap level's errors at the runs and at the new points go together.
    assert (np.abs(offset + scale * mean - prediction.mean) < prediction.std).all()


def test_the_defaults_run_on_gpys_inference(monkeypatch):
    calls, inference = [], GPy.core.GP.parameters_changed
    monkeypatch.setattr(GPy.core.GP, "parameters_changed", lambda gp: calls.append(inference(gp)))
    mfbo.fit(pair(wave))
    fitting = len(calls)
    mfbo.minimize(lambda x: wave(x[None])[0], BOX, budget=8, seed=0)
    assert fitting > 100 and len(calls) > fitting


def test_new_runs_can_be_set_on_it():
    gp = EMULATORS["CoKriging"]().gp
    last, value = np.array(gp.X[-1:]), gp.Y[-1, 0]
    before = gp.predict_noiseless(last)[1]
    gp.set_XY(np.array(gp.X[:-1]), np.array(gp.Y[:-1]))
    mean, variance = gp.predict_noiseless(last)
    assert variance > before and abs(mean - value) < 4 * np.sqrt(variance + 0.01)
