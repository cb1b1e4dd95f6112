import numpy as np
import pytest
from scipy.optimize import LinearConstraint

import mfbo
from mfbo.space import as_space
from mfbo.space.described import variable_from_description
from mfbo.space.region import Region


@pytest.mark.parametrize(
    ("variable", "values"),
    [
        (mfbo.Real(0.1, 0.7, step=0.1), [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7]),
        (mfbo.Real(-0.3, 0.4, step=0.3), [-0.3, 0.0, 0.3]),
        (mfbo.Real(0.01, 10, log=True, step=3), [0.01, 3.01, 6.01, 9.01]),
        (mfbo.Integer(1, 40, log=True), list(range(1, 41))),
    ],
)
def test_a_grid_has_just_the_values_that_one_would_write(variable, values):
    assert np.unique(variable.from_unit(np.linspace(0, 1, 5000))).tolist() == values
    assert Region(as_space([variable])).members[:, 0].tolist() == values
    grid = np.array(values, float)
    assert variable.from_unit(variable.to_unit(grid)).tolist() == values
    assert variable.from_features(variable.features(grid)).tolist() == values
    assert variable.contains(grid).all() and not variable.contains(grid + 0.01).any()
    assert variable_from_description(variable.describe()) == variable


def test_a_log_integer_is_drawn_evenly_by_decade():
    drawn = mfbo.Integer(10, 9999, log=True).from_unit(np.linspace(0, 1, 3000))
    assert np.bincount(np.log10(drawn).astype(int))[1:] == pytest.approx([1000] * 3, rel=0.03)


def test_steps_meet_a_linear_equality():
    space = as_space([mfbo.Real(0, 1, step=0.05)] * 5)
    values = Region(space, LinearConstraint(np.ones(5), 1, 1)).sample(50, np.random.default_rng(0))
    assert space.contains(values).all() and np.allclose(values.sum(axis=1), 1) and len(np.unique(values, axis=0)) > 40


@pytest.mark.parametrize("step", [0, -1, 2, 1e-15, np.nan])
def test_a_step_must_fit_its_range(step):
    with pytest.raises(ValueError, match="step"):
        mfbo.Real(0, 1, step=step)
