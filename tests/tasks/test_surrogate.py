from dataclasses import replace

import numpy as np
import pytest

import mfbo
from mfbo.acquisition.lookahead import look_ahead
from mfbo.space.region import Region
from mfbo.tasks.result import Result
from mfbo.tasks.start import every_level, opening
from mfbo.tasks.surrogate import Surrogate


class Quick(Surrogate):
    usual_model = mfbo.models.CoKriging()


class LeastCertain:
    """A whole task: run where most of the target's variance is removed per cost."""

    def describe(self):
        return {"task": "least certain"}

    def planner(self, study):
        return self

    def needs(self, names):
        return names

    def result(self, study):
        return Result(study)

    def propose(self, study):
        surrogate = Quick(study, Region(study.space))

        def gain(features, levels):
            looks = look_ahead(surrogate.posteriors[0], features, levels, surrogate.target)
            return np.column_stack([2 * np.log(look.std) + look.log_share for look in looks])

        return opening(surrogate, every_level(surrogate)) or surrogate.best_run(gain, surrogate.levels)


def wave(x, setting):
    return np.nan if x[0] > 0.8 else np.sin(6 * x[0]) + (1 - setting) * x[0]


@pytest.fixture(scope="module", params=[[0, 1], mfbo.Real(0, 1)], ids=["levels", "range"])
def study(request):
    simulator = mfbo.Simulator(wave, fidelities=request.param, costs=lambda setting: 16**setting)
    return mfbo.Loop(LeastCertain(), [(0, 1)], simulator, budget=100, seed=0).run().study


def test_a_task_is_an_acquisition_and_a_result(study):
    surrogate, grid = Quick(study, Region(study.space)), np.linspace(0.05, 0.7, 20)[:, None]
    assert 99 <= study.spent <= 100 and set(surrogate.runs.levels) <= set(study.fidelities.ladder)
    assert surrogate.fit.outputs[0].mean(grid, 1) == pytest.approx(np.sin(6 * grid[:, 0]), abs=0.1)
    assert np.exp(surrogate.failures.log_success(np.array([[0.3], [0.95]]), 1)) == pytest.approx([1, 0], abs=0.2)


def test_the_same_runs_are_not_fitted_twice(study, monkeypatch):
    first = Quick(study, Region(study.space))
    second = Quick(replace(study, memory=first.remember()), first.region)
    monkeypatch.setattr(mfbo.models.CoKriging, "fit", None)
    assert second.fit.outputs[0].mean(first.training.x, 1) == pytest.approx(
        first.fit.outputs[0].mean(first.training.x, 1)
    )


def test_a_warm_start_of_another_form_is_ignored(study):
    assert Quick(replace(study, memory={"fit": "old", "market": {}}), Region(study.space)).warm_start is None


def test_it_is_pickled_without_its_fits(study):
    surrogate = Quick(study, Region(study.space))
    assert len(surrogate.training) and "training" not in surrogate.__getstate__()


@pytest.mark.parametrize("variable", [mfbo.Real(1, 16), mfbo.Integer(1, 16), mfbo.Real(1, 16, log=True)])
def test_a_ladder_rises_evenly_in_log_cost(variable):
    fidelities = mfbo.Simulator(wave, fidelities=variable, costs=lambda cells: cells**2).fidelities
    assert [fidelities.cost(level) for level in fidelities.ladder] == pytest.approx([1, 4, 16, 64, 256], rel=1e-4)
