import numpy as np
import pytest

import mfbo


@pytest.fixture
def slopes():
    """Central differences of a function of (n, d) points: (n, d, ...)."""

    def differences(function, x, step=1e-5):
        steps = np.broadcast_to(step, x.shape[1:])
        shifts = np.diag(steps)
        # One call, so that a joint sample is the same function on both sides.
        ahead, behind = np.split(function(np.vstack([x + shift for shift in (*shifts, *-shifts)])), 2)
        changes = (ahead - behind).reshape(len(steps), len(x), *ahead.shape[1:])
        return np.stack([change / (2 * size) for change, size in zip(changes, steps, strict=True)], axis=1)

    return differences


@pytest.fixture
def flow():
    """A divergence-free field on the unit square: the rotated gradient of sin(3x) sin(4y) + y."""
    return lambda x: np.column_stack(
        [4 * np.sin(3 * x[:, 0]) * np.cos(4 * x[:, 1]) + 1, -3 * np.cos(3 * x[:, 0]) * np.sin(4 * x[:, 1])]
    )


@pytest.fixture
def error():
    """An emulator's root mean square error, as a share of the truth's spread."""
    return lambda emulator, x, truth: np.sqrt(np.mean((emulator.predict(x).mean - truth) ** 2)) / truth.std()


@pytest.fixture
def check_likelihood_gradient():
    def check(emulator):
        problem = emulator.fit.outputs[0].whole.problem
        parameters = problem.prior.draw(np.random.default_rng(0))
        parameters[len(problem.covariance.prior) :] = -2.0
        expected = [
            (problem.log_likelihood(parameters + step)[0] - problem.log_likelihood(parameters - step)[0]) / 2e-5
            for step in 1e-5 * np.eye(len(parameters))
        ]
        np.testing.assert_allclose(problem.log_likelihood(parameters)[1], expected, rtol=1e-4, atol=1e-5)

    return check


@pytest.fixture
def check_saving(tmp_path):
    def check(emulator, x):
        emulator.save(tmp_path / "saved.npz")
        loaded = mfbo.load(tmp_path / "saved.npz")
        assert repr(loaded) == repr(emulator)
        np.testing.assert_allclose(loaded.predict(x).mean, emulator.predict(x).mean, rtol=1e-9)
        np.testing.assert_allclose(loaded.sample(x, 2, seed=0), emulator.sample(x, 2, seed=0), rtol=1e-9)

    return check
