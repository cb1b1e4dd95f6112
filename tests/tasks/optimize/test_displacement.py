"""A cheap level that is the target, misplaced."""

import numpy as np
import pytest

import mfbo
from mfbo.space.region import Region
from mfbo.tasks.optimize.step import Step
from mfbo.tasks.optimize.surrogate import OptimizationSurrogate

SPACE = {"a": mfbo.Real(0, 10), "b": mfbo.Real(0, 10), "n": mfbo.Integer(0, 3)}


def well(a, b, n):
    return 0.05 * n - np.exp(-((a - 5) ** 2 + (b - 5) ** 2) / 6)


def surrogate_of(input_constraints=None, **options):
    rng = np.random.default_rng(0)
    low = np.column_stack([10 * rng.random((90, 2)), rng.integers(4, size=90)])
    high = np.column_stack([2 + 5 * rng.random((10, 2)), rng.integers(4, size=10)])
    data = mfbo.Data.from_arrays([low, high], [well(*low.T), well(*(high + [1, 0, 0]).T)])
    task = mfbo.tasks.Minimize()
    study = mfbo.Loop(task, SPACE, [0.1, 1], budget=10, data=data, seed=0, **options).study
    return OptimizationSurrogate(study, task.goal, Region(study.space, input_constraints))


def test_a_cheap_run_is_made_at_the_counterpart_of_the_point_that_it_is_for():
    step, wanted = Step(surrogate_of(), [0]), np.array([0.4, 0.5])

    def gain(features, levels):
        return -100 * ((features[:, :2] - wanted) ** 2).sum(axis=1, keepdims=True)

    assert step.search(gain, "search").values[:2] == pytest.approx([5, 5], abs=0.3)
    assert step.search(gain, "search", [1]).values[:2] == pytest.approx([4, 5], abs=0.01)


def test_counterparts_stay_in_the_space_and_keep_their_whole_numbers():
    surrogate = surrogate_of()
    values = np.vstack([surrogate.region.sample(50, np.random.default_rng(1)), [[10, 10, 3], [0, 0, 0]]])
    moved = surrogate.counterparts(values)
    assert surrogate.region.allows(moved).all() and (moved[:, 2] == values[:, 2]).all()


@pytest.mark.parametrize("options", [{"input_constraints": lambda x: x["a"] < 9}, {"acquisition": "entropy"}])
def test_nothing_is_moved_under_input_constraints_or_for_another_acquisition(options):
    values = np.array([[4.0, 5.0, 1.0]])
    np.testing.assert_array_equal(surrogate_of(**options).counterparts(values), values)
