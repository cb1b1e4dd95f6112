import numpy as np
import pytest

from mfbo.gp.fitting import most_probable
from mfbo.gp.priors import Prior


@pytest.mark.parametrize("steepness", [10.0, 1e4, 1e7])
def test_a_steep_likelihood_does_not_throw_the_first_step_to_the_bounds(steepness):
    peak, tried = np.array([0.7, -1.2, 2.0]), []

    def log_likelihood(parameters):
        tried.append(parameters.copy())
        return -steepness * ((parameters - peak) ** 2).sum(), -2 * steepness * (parameters - peak)

    found, _ = most_probable(log_likelihood, Prior.of(3, 0.0, 1e3, (-1e4, 1e4)), [np.zeros(3)])
    assert found == pytest.approx(peak, abs=0.02)
    assert np.linalg.norm(tried[1]) < max(1.001, steepness / 1e4)
