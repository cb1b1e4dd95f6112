"""An objective that is clipped at its worst."""

import numpy as np
import pytest
from scipy import stats

import mfbo
from mfbo.space.region import Region
from mfbo.tasks.optimize.restarts import Restart
from mfbo.tasks.optimize.surrogate import OptimizationSurrogate

SQUARE = [(0, 1)] * 2
LOW = stats.qmc.Sobol(2, seed=0).random(32)
BARREN = np.array([[0.9, 0.1], [0.8, 0.9]])


def output(x):
    return np.where(x[..., 0] < 0.6, 2 - (x[..., 0] - 0.5) ** 2 - (x[..., 1] - 0.3) ** 2, 0.0)


def surrogate_of(high, function=output, **options):
    data, task = mfbo.Data.from_arrays([LOW, high], [function(LOW), function(high)]), mfbo.tasks.Maximize()
    study = mfbo.Loop(task, SQUARE, [0.1, 1], budget=10, data=data, seed=0, **options).study
    return OptimizationSurrogate(study, task.goal, Region(study.space))


def test_the_model_fits_the_valley_alone_and_the_plateau_is_shunned():
    surrogate = surrogate_of(np.vstack([BARREN, [0.2, 0.2]]))
    assert surrogate.modelled_runs.ok.tolist() == (surrogate.runs.values[:, 0] < 0.6).tolist()
    assert surrogate.recommendations[0] == pytest.approx([0.5, 0.3], abs=0.02)
    assert (np.exp(surrogate.failures.log_success(np.array([[0.85, 0.5], [0.3, 0.5]]), 1)) > 0.5).tolist() == [0, 1]


def test_a_target_that_has_only_met_the_plateau_still_gives_an_answer_and_its_insights():
    high = np.column_stack([np.linspace(0.65, 0.95, 8), LOW[:8, 1]])
    data = mfbo.Data.from_arrays([LOW, high], [output(LOW), output(high)])
    loop = mfbo.Loop(mfbo.tasks.Maximize(), SQUARE, [0.1, 1], budget=10, data=data, seed=0)
    result = loop.result()
    assert result.fun == 0 and result.more_budget_pays and "fun" in str(result)
    assert loop.ask().x[0] < 0.65


@pytest.mark.parametrize(
    "options",
    [
        {"function": lambda x: np.round(4 * x[..., 0])},
        {"function": lambda x: -output(x)},
        {"noise": 0.1},
        {"model": mfbo.models.CoKriging()},
        {"acquisition": "entropy"},
    ],
    ids=["a count", "ties at the best", "noise", "own model", "own acquisition"],
)
def test_other_ties_are_modelled_as_they_are(options):
    assert surrogate_of(np.vstack([BARREN, [0.2, 0.2]]), **options).modelled_runs.ok.all()


def test_runs_on_the_plateau_are_still_results():
    simulator = mfbo.Simulator([output, lambda x: 1.1 * output(x)], costs=[0.05, 1])
    best = mfbo.maximize(simulator, SQUARE, x0=BARREN[0], budget=8, seed=0)
    assert best.fun == pytest.approx(2.2, abs=0.01) and best.history["run_status"].eq("ok").all()
    assert best.baseline == 0 and best.cheap_levels_paid is not False


def test_a_restart_may_go_where_only_the_cheap_level_is_clipped():
    surrogate = surrogate_of(LOW[LOW[:, 0] < 0.5][:3])
    barren, restart = np.array([[0.85, 0.5]]), Restart(surrogate, surrogate.posteriors[0]).costs
    assert surrogate.cost_model.log_success(barren, 1) < -1
    assert restart.log_success(barren, 1) == 0 and restart.log_success(barren, 0) < -1
