"""In our loop, an emukit acquisition must give what it gives in emukit on the same posterior."""

import numpy as np
import pandas as pd
import pytest
from emukit.bayesian_optimization import acquisitions as optimising
from emukit.bayesian_optimization.acquisitions.entropy_search import MultiInformationSourceEntropySearch
from emukit.bayesian_optimization.acquisitions.expected_improvement import MeanPluginExpectedImprovement
from emukit.bayesian_optimization.acquisitions.log_acquisition import LogAcquisition
from emukit.core import (
    CategoricalParameter,
    ContinuousParameter,
    DiscreteParameter,
    InformationSourceParameter,
    OneHotEncoding,
    ParameterSpace,
)
from emukit.core.acquisition import Acquisition, IntegratedHyperParameterAcquisition
from emukit.core.acquisition.acquisition_per_cost import acquisition_per_expected_cost
from emukit.experimental_design.acquisitions import IntegratedVarianceReduction, ModelVariance
from emukit.quadrature.acquisitions import UncertaintySampling
from scipy import stats

import mfbo
from mfbo.acquisition import Outlook
from mfbo.acquisition.lookahead import look_ahead
from mfbo.acquisition.plugins import as_acquisition
from mfbo.acquisition.rebinding import bind
from mfbo.bridges.emukit import EmukitModel
from mfbo.models.emukit_layout import EmukitLayout
from mfbo.models.emukit_view import TargetView
from mfbo.space import as_space

LINE = ParameterSpace([ContinuousParameter("x", 100, 200)])
RUNS, GRID = np.array([[100.0], [125], [140], [180], [200]]), np.linspace(103, 197, 12)[:, None]


def fitted(function):
    return EmukitModel(RUNS, function(RUNS), LINE, model=mfbo.models.CoKriging(), noise=0.3)


@pytest.fixture(scope="module")
def models():
    """Of the objective, of something that the user's instance was made with, and of a constraint."""
    return fitted(lambda x: np.sin(x / 20)), fitted(lambda x: -x), fitted(lambda x: (x - 150) / 50)


def gains(acquisition, model):
    posterior, training = model.posterior, model.emulator.training
    gain = as_acquisition(acquisition).build(Outlook(posterior, training, 0, training.x, np.random.default_rng(0)))
    look = look_ahead(posterior, (GRID - 100) / 100, [0], 0)[0]
    return np.exp(gain(look) - look.log_share)


class Inside(Acquisition):
    has_gradients = False

    def __init__(self, model):
        self.model = model

    def evaluate(self, x):
        return 1.0 * (self.model.predict(x)[0] < 0) * (x > 110)


MAKERS = {
    "variance": lambda model, other: ModelVariance(model),
    "integrated variance": lambda model, other: IntegratedVarianceReduction(model, LINE, GRID[:4]),
    "plug-in improvement": lambda model, other: MeanPluginExpectedImprovement(model, jitter=0.1),
    "feasibility first": lambda model, other: optimising.ProbabilityOfFeasibility(other) * ModelVariance(model),
    "feasibility last": lambda model, other: ModelVariance(model) * optimising.ProbabilityOfFeasibility(other),
    "own term": lambda model, other: Inside(other) * (ModelVariance(model) + ModelVariance(model)),
    "per cost": lambda model, other: acquisition_per_expected_cost(ModelVariance(model), other),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_instances_and_functions_give_emukits_own_values(models, make):
    objective, stale, constraint = models
    expected = make(objective, constraint).evaluate(GRID).ravel()
    given = make(stale, constraint)
    before = given.evaluate(GRID)
    for form in (given, lambda model: make(model, constraint)):
        np.testing.assert_allclose(gains(form, objective), expected, rtol=1e-6, atol=1e-12)
    np.testing.assert_array_equal(given.evaluate(GRID), before)


def test_wrappers_give_what_they_wrap(models):
    objective, stale, _ = models
    integrated = object.__new__(IntegratedHyperParameterAcquisition)
    vars(integrated).update(model=stale, acquisition_generator=optimising.ExpectedImprovement)
    expected = gains(optimising.ExpectedImprovement, objective)
    logarithm = LogAcquisition(optimising.ExpectedImprovement(None))
    for wrapper in (integrated, logarithm, optimising.MultipointExpectedImprovement(stale)):
        np.testing.assert_allclose(gains(wrapper, objective), expected)


def test_a_class_is_given_the_space_and_no_global_random_state(models):
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    first, second = (gains(IntegratedVarianceReduction, models[0]) for _ in range(2))
    expected = IntegratedVarianceReduction(models[0], LINE, np.linspace(100, 200, 500)[:, None]).evaluate(GRID)
    np.testing.assert_allclose(first, expected.ravel(), rtol=0.3)
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


@pytest.mark.parametrize("sources", [False, True])
def test_entropy_search_proposes_its_points_from_the_loops_model(models, sources):
    objective, stale, _ = models
    space = ParameterSpace(LINE.parameters + [InformationSourceParameter(2)] * sources)
    kind = MultiInformationSourceEntropySearch if sources else optimising.EntropySearch
    view = TargetView(objective.posterior, 0, objective.emulator.training.x, as_space(space))
    bound = bind(kind(stale, space, num_representer_points=4, burn_in_steps=1), view, np.random.default_rng(0))
    expected = optimising.ExpectedImprovement(view).evaluate(view.X[1:2])
    assert np.exp(bound.proposal_function(RUNS[1])) == pytest.approx(expected[0])
    assert np.isfinite(bound.evaluate(view.X)).all()


def test_a_function_may_read_its_model_and_its_own_errors_are_shown(models):
    expected = IntegratedVarianceReduction(models[0], LINE, RUNS).evaluate(GRID).ravel()
    np.testing.assert_allclose(
        gains(lambda model: IntegratedVarianceReduction(model, LINE, model.X), models[0]), expected
    )
    with pytest.raises(AttributeError, match="'LookAhead' object has no attribute 'typo'"):
        gains(lambda look: look.typo, models[0])


def test_an_acquisition_for_quadrature_is_refused(models):
    with pytest.raises(TypeError, match="mfbo.integrate"):
        gains(UncertaintySampling(models[1]), models[0])


@pytest.mark.parametrize(
    "space",
    [
        {"a": mfbo.Real(1, 100, log=True), "b": mfbo.Integer(2, 9), "c": stats.norm(5, 2), "d": mfbo.Fixed(3)},
        {"a": mfbo.Categorical(["x"]), "b": mfbo.Categorical(["x", "y"]), "c": mfbo.Categorical(list("xyz"))},
        mfbo.Pool(pd.DataFrame({"a": [3.0, 5, 11], "b": [1, 1, 1]})),
        ParameterSpace([CategoricalParameter("a", OneHotEncoding(list("xyz"))), DiscreteParameter("b", [1, 4, 9])]),
        ParameterSpace([InformationSourceParameter(3), *LINE.parameters]),
    ],
)
def test_rows_are_in_the_users_units(space):
    ours = as_space(space)
    layout, values = EmukitLayout(ours), ours.sample(20, np.random.default_rng(0))
    rows = layout.rows(ours.features(values))
    np.testing.assert_allclose(layout.features(rows), ours.features(values), atol=1e-12)
    if isinstance(space, ParameterSpace):
        assert space.check_points_in_domain(rows).all()
    else:
        np.testing.assert_allclose(rows, values[:, : ours.dim])


def test_a_study_keeps_to_where_the_feasibility_term_allows():
    acquisition = ModelVariance(None) * optimising.ProbabilityOfFeasibility(fitted(lambda x: x - 150))
    options = {"budget": 9, "seed": 0, "acquisition": acquisition, "model": mfbo.models.CoKriging()}
    history = mfbo.emulate(lambda x: np.sin(x[0] / 8), LINE, **options).history
    searched = history.query("run_origin == 'search'")["x"]
    assert len(searched) >= 3 and searched.max() < 155
