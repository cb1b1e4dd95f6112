"""Each heuristic on a state that calls for it, and a user's acquisition free of them all."""

import numpy as np
import pytest

import mfbo
from mfbo.space.region import Region
from mfbo.tasks.optimize import heuristics
from mfbo.tasks.optimize.refinement import taylor
from mfbo.tasks.optimize.step import Choice, Step
from mfbo.tasks.optimize.surrogate import OptimizationSurrogate

GRID = np.linspace(0.02, 0.98, 13)


def surrogate_of(x, y, space=(0, 1)):
    task, data = mfbo.tasks.Minimize(), mfbo.Data.from_arrays([x], [y])
    study = mfbo.Loop(task, [space], [1], budget=10, data=data, seed=0).study
    return OptimizationSurrogate(study, task.goal, Region(study.space))


@pytest.mark.parametrize(("centre", "discounted"), [(0.5, [True, False, True]), (1.2, [True, False, False])])
def test_only_bounds_away_from_the_recommendation_are_discounted(centre, discounted):
    weights = heuristics.discount_bounds(surrogate_of(GRID, (GRID - centre) ** 2), np.array([[0], [0.5], [1]]), [0])
    assert (weights[:, 0] < -0.01).tolist() == discounted and weights.max() == 0


@pytest.mark.parametrize(("inputs", "related", "discounted"), [(4, True, True), (4, False, False), (1, True, False)])
def test_distance_is_discounted_only_with_several_inputs_and_a_cheap_level_that_guides(inputs, related, discounted):
    x, task = np.random.default_rng(0).random((30, inputs)), mfbo.tasks.Minimize()
    y = ((x - 0.4) ** 2).sum(axis=1)
    data = mfbo.Data.from_arrays([x, x[:6]], [y, y[:6] if related else np.ones(6)])
    study = mfbo.Loop(task, [(0, 1)] * inputs, [0.1, 1], budget=10, data=data, seed=0).study
    surrogate = OptimizationSurrogate(study, task.goal, Region(study.space))
    values = np.vstack([surrogate.recommendations, np.ones(inputs)])
    home, far = np.broadcast_to(heuristics.discount_distance(surrogate, values, [0, 1]), (2, 1))[:, 0]
    assert home == 0 and (far < -1) == discounted


def test_a_stalled_search_restarts_in_the_other_basin_until_that_has_had_its_share():
    x = np.append(np.linspace(0.1, 0.4, 9), [0.0, 0.55, 0.7, 1.0])
    step = Step(surrogate_of(x, np.minimum(9 * (x - 0.25) ** 2, 9 * (x - 0.85) ** 2 - 0.1)), [0])
    stalled = Choice(np.array([0.25]), 0, -30.0, "search")
    assert heuristics.restart(step, stalled._replace(worth=0.0)) is None
    assert 0.6 < heuristics.restart(step, stalled).values[0] < 1
    step.surrogate.notes["restarts"] = 0.9
    assert heuristics.restart(step, stalled) is None


def test_a_stalled_search_is_refined_beyond_the_models_resolution():
    x = np.append(GRID, 0.4 + 1e-6 * np.array([-3, 2, 5, -6]))
    step, far = Step(surrogate_of(x, (x - 0.4) ** 2), [0]), Choice(np.array([0.7]), 0, 0.0, "search")
    assert heuristics.refine(step, far) is None
    assert heuristics.refine(step, far._replace(worth=-30.0)).values[0] == pytest.approx(0.4, abs=1e-8)


@pytest.mark.parametrize(("constraints", "levels"), [({"y": (None, 3)}, [0, 1]), (None, [1, 1])])
def test_under_constraints_a_point_is_screened_unless_a_cheap_run_is_nearby(constraints, levels):
    low, high = GRID[:8], GRID[:8:2]
    task = mfbo.tasks.Minimize("y", constraints=constraints)
    data = mfbo.Data.from_arrays([low, high], [np.sin(9 * low), 2 * np.sin(9 * high)])
    study = mfbo.Loop(task, [(0, 1)], [0.1, 1], budget=10, data=data, seed=0).study
    step = Step(OptimizationSurrogate(study, task.goal, Region(study.space)), [0, 1])
    assert [heuristics.screen(step, Choice(np.array([x]), 1, 0.0, "search")).level for x in (0.95, low[3])] == levels


def test_the_local_model_recovers_a_quadratic():
    def change(offsets):
        return 1e-5 * offsets @ [1, -2] + (offsets @ [[2, 1], [1, 3]] * offsets).sum(axis=1)

    seen, new = 1e-5 * np.random.default_rng(0).normal(size=(2, 7, 2))
    np.testing.assert_allclose(taylor(seen, change(seen), 2e-5)(new)[0], change(new), rtol=1e-4)


def test_a_users_acquisition_chooses_every_run_but_the_start_and_the_last(bowl):
    # It wants what every heuristic would overrule: gains that are nothing, on a bound far from the optimum.
    def corner(look):
        return -50 - 1e3 * (1 - look.x[:, 0]) - 20 * (look.level < look.target)

    history = mfbo.minimize(bowl, [(0, 1)] * 2, budget=7, seed=0, acquisition=corner).history
    *chosen, last = history.query("run_origin != 'start'").itertuples()
    assert len(chosen) >= 4 and all(run.x0 > 0.999 and run.run_origin == "search" for run in chosen)
    assert (last.run_origin, last.run_fidelity) == ("confirm", "fine") and last.x0 < 0.9


def test_among_candidates_a_cheap_run_competes_with_the_fourth_best():
    x = np.arange(0.0, 20, 2)
    assert heuristics.shortlist(surrogate_of(x, 3 * x, space=mfbo.Integer(0, 20))) == pytest.approx(18, rel=0.05)
    assert heuristics.shortlist(surrogate_of(x, 3 * x, space=(0, 20))) is None
