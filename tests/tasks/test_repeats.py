from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import mfbo
from mfbo.records import RunTable
from mfbo.space import as_space
from mfbo.space.region import Region
from mfbo.tasks.repeats import already_run, shows_noise, twin


def told(space, x, y):
    data = mfbo.Data.from_arrays([np.array(x, dtype=float)], [np.array(y, dtype=float)])
    study = mfbo.Loop(mfbo.tasks.Emulate(), space, costs=[1], budget=10, data=data).result().study
    return study, RunTable.of(study.everything, ("y",), study.space)


@pytest.mark.parametrize(
    ("variable", "run", "neighbour"),
    [
        (mfbo.Integer(0, 10**7), 1234567, 1234568),
        (mfbo.Integer(0, 10**15), 5, 6),
        (mfbo.Real(0, 1e9), 12.5, 12.51),
        (mfbo.Real(1e-9, 1e9, log=True), 2.0, 2.000001),
    ],
)
def test_neighbours_in_a_wide_range_are_different_points(variable, run, neighbour):
    study, runs = told([variable], [[run]], [1])
    rounded = study.space.from_unit(study.space.to_unit(runs.values))
    assert already_run(study, runs, np.vstack([rounded, [neighbour]]), 0).tolist() == [True, False]


def test_close_runs_either_side_of_a_jump_are_not_noise():
    assert shows_noise(*told([(0, 1)], [[0.1], [0.5 - 2e-8], [0.5 + 2e-8]], [0, 0, 1]), 0) is None


@pytest.mark.parametrize(("again", "noisy"), [(1.0, False), (1.1, True)])
@pytest.mark.parametrize("real", [mfbo.Real(0, 1), mfbo.Real(0.01, 1, log=True), stats.norm()])
def test_a_repeat_or_a_twin_tells_whether_there_is_noise(real, again, noisy):
    space, point = [real, mfbo.Integer(0, 9)], np.array([0.3, 4])
    moved = twin(Region(as_space(space)), point)
    assert moved[0] != point[0] and moved[1] == point[1]
    for second in (point, moved):
        study, runs = told(space, [[0.9, 1], point, second], [0, 1, again])
        assert shows_noise(replace(study, given=()), runs, 0) is noisy


def test_a_row_pasted_twice_does_not_show_that_there_is_no_noise():
    assert shows_noise(*told([(0, 1)], [[0.1], [0.5], [0.5]], [0, 1, 1]), 0) is None


def test_a_run_outside_the_space_is_no_twin_of_one_on_its_edge():
    assert shows_noise(*told([(0, 1)], [[-0.5], [0], [0.5]], [-0.5, 0, 0.5]), 0) is None


def test_a_slope_between_the_targets_only_two_runs_is_not_noise():
    space = as_space([(0, 1)])
    low, high = np.linspace(0, 1, 5), np.array([0.3, twin(Region(space), np.array([0.3]))[0]])
    data = mfbo.Data.from_arrays([low, high], [low, high])
    study = mfbo.Loop(mfbo.tasks.Emulate(), space, costs=[1, 2], budget=10, data=data).result().study
    assert not shows_noise(study, RunTable.of(study.everything, ("y",), study.space), 1)
