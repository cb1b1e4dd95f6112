import numpy as np
import pytest
from emukit.bayesian_optimization.acquisitions import ExpectedImprovement, MultipointExpectedImprovement
from emukit.bayesian_optimization.acquisitions.entropy_search import MultiInformationSourceEntropySearch
from emukit.bayesian_optimization.loops import BayesianOptimizationLoop
from emukit.core import (
    CategoricalParameter,
    ContinuousParameter,
    InformationSourceParameter,
    OneHotEncoding,
    ParameterSpace,
)
from emukit.core.acquisition import Acquisition
from emukit.core.loop import FixedIntervalUpdater, OuterLoop, SequentialPointCalculator
from emukit.core.loop.loop_state import create_loop_state
from emukit.core.optimization import GradientAcquisitionOptimizer, MultiSourceAcquisitionOptimizer
from emukit.experimental_design import ExperimentalDesignLoop
from emukit.experimental_design.acquisitions import IntegratedVarianceReduction
from scipy.optimize import approx_fprime

import mfbo
from mfbo.bridges.emukit import EmukitModel
from mfbo.models.emukit_view import TargetView
from mfbo.space import as_space

QUICK = mfbo.models.CoKriging(restarts=1)
LINE = ParameterSpace([ContinuousParameter("x", 0, 10)])
LEVELS = ParameterSpace([ContinuousParameter("x", 0, 10), InformationSourceParameter(2)])
START = np.array([[1.0], [4], [6], [9]])
LEVELLED = np.array([[2, 1], [0, 0], [3, 0], [7, 1], [6, 0], [10, 0]], dtype=float)
GRID = np.linspace(0, 10, 21)[:, None]


@pytest.fixture(autouse=True)
def seeded_emukit():
    # emukit draws from NumPy's global state.
    state = np.random.get_state()  # noqa: NPY002
    np.random.seed(0)  # noqa: NPY002
    yield
    np.random.set_state(state)  # noqa: NPY002


def wave(X):
    return np.sin(0.8 * X[:, :1])


def levelled(X):
    return wave(X) * (1 + X[:, 1:])


class Cost(Acquisition):
    has_gradients = False

    def evaluate(self, x):
        return 1 + 9 * x[:, -1:]


@pytest.mark.parametrize("batch_size", [1, 2])
def test_bayesian_optimisation(batch_size):
    loop = BayesianOptimizationLoop(
        LINE, EmukitModel(START + 0.8, wave(START + 0.8), LINE, model=QUICK), batch_size=batch_size
    )
    loop.run_loop(wave, 4 // batch_size)
    assert len(loop.loop_state.X) == 8 and loop.get_results().minimum_value < -0.995


def test_experimental_design_in_batches():
    model = EmukitModel(START, wave(START), LINE, model=QUICK)
    ExperimentalDesignLoop(LINE, model, batch_size=3).run_loop(wave, 2)
    assert len(model.emulator.training) == 10
    np.testing.assert_allclose(model.predict(GRID)[0], wave(GRID), atol=0.1)


def run_levels(model, acquisition, steps):
    optimiser = MultiSourceAcquisitionOptimizer(GradientAcquisitionOptimizer(LEVELS, num_samples=15), LEVELS)
    calculator, state = SequentialPointCalculator(acquisition / Cost(), optimiser), create_loop_state(model.X, model.Y)
    OuterLoop(calculator, FixedIntervalUpdater(model), state).run_loop(levelled, steps)


def test_multi_fidelity_design():
    model, targets = EmukitModel(LEVELLED, levelled(LEVELLED), LEVELS, model=QUICK), np.hstack([GRID, GRID**0])
    before = model.predict(targets)[1].mean()
    run_levels(model, IntegratedVarianceReduction(model, LEVELS, targets), 4)
    assert model.predict(targets)[1].mean() < before / 3 and 0 in model.X[6:, 1]


def test_multi_fidelity_entropy_search():
    model = EmukitModel(LEVELLED, levelled(LEVELLED), LEVELS, model=QUICK)
    search = MultiInformationSourceEntropySearch(
        model, LEVELS, num_samples=10, num_representer_points=6, burn_in_steps=2
    )
    run_levels(model, search, 1)
    assert len(model.X) == 7 and model.predict(model.X[-1:])[0] == pytest.approx(model.Y[-1:], abs=0.01)


def test_the_default_model_is_the_emulator_in_emukits_layout():
    model = EmukitModel(LEVELLED, levelled(LEVELLED), [(0, 10)], levels=2)
    mean, variance = model.predict_noiseless(np.array([[5.0, 1], [5, 0]]))
    own = [model.emulator.predict([5], level) for level in (1, 0)]
    np.testing.assert_allclose(np.hstack([mean, variance]), [[p.mean[0], p.std[0] ** 2] for p in own])
    slopes = model.get_prediction_gradients(np.array([[5.0, 1]]))[0]
    np.testing.assert_allclose(slopes, [[model.emulator.predict_gradient([5]).mean[0, 0], 0]], rtol=1e-4)
    model.set_data(np.vstack([model.X, [5, 1]]), np.vstack([model.Y, mean[0]]))
    assert model.predict(np.array([[5.0, 1]]))[1] < variance[0] / 5


def test_categories_keep_emukits_encoding():
    space = ParameterSpace([CategoricalParameter("kind", OneHotEncoding(list("abc"))), *LINE.parameters])
    X = np.hstack([np.eye(3)[np.arange(21) % 3], GRID])
    model = EmukitModel(X, X[:, :1] + GRID, space, model=QUICK)
    np.testing.assert_allclose(model.get_prediction_gradients(X[[10]])[0], [[0, 0, 0, 1]], atol=0.01)


def test_gradients_are_those_of_emukits_acquisitions():
    emulator = EmukitModel(LEVELLED, levelled(LEVELLED), LEVELS, model=QUICK).emulator
    view, x = TargetView(emulator.fit.outputs[0], 1, np.array([[0.2], [0.7]]), as_space(LINE)), np.array([[5], [6.2]])
    np.testing.assert_allclose(view.Y[:, 0], emulator.predict([2, 7]).mean)
    single = ExpectedImprovement(view)
    expected = approx_fprime(x[0], lambda point: single.evaluate(point[None]).item())
    np.testing.assert_allclose(single.evaluate_with_gradients(x[:1])[1][0], expected, rtol=1e-3)
    expected = approx_fprime(x[:, 0], lambda both: view.predict_covariance(both[:, None]).ravel(), 1e-6)
    np.testing.assert_allclose(view.get_joint_prediction_gradients(x)[1].reshape(4, 2), expected, rtol=1e-3, atol=1e-5)
    assert MultipointExpectedImprovement(view).has_gradients


@pytest.mark.parametrize(
    ("X", "space", "message"), [(LEVELLED, LINE, "levels="), (LEVELLED / 2, LEVELS, "row 0 has 0.5")]
)
def test_a_wrong_layout_is_refused(X, space, message):
    with pytest.raises(ValueError, match=message):
        EmukitModel(X, levelled(X), space)
