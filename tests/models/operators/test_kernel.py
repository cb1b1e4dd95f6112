import GPy
import numpy as np
import pytest
import sympy
from scipy import special

from mfbo.gp.kernels import Stationary
from mfbo.models.operators import kernel
from mfbo.models.operators.kernel import IDENTITY, Differentiated, profiles

MIXED = [
    [IDENTITY, ()],
    [(((0,), 1.0), ((), 0.5)), (((1,), -2.0),)],
    [(((0, 0), 1.0), ((0, 1), 0.3)), (((1, 1), 1.0),)],
]


def latent(operators, smoothness, owners=(0, 1)):
    return Differentiated(operators, smoothness, Stationary("rbf", np.array(owners), 0.3))


def ragged_rows(rng, width=2):
    """Points with every kind, some kinds or only the first, and one point twice."""
    x = rng.random((6, width))
    x[5] = x[4]
    kinds = [(0, 1, 2), (0,), (1, 2), (0,), (0, 2), (0, 2)]
    return np.array([[*point, kind] for point, own in zip(x, kinds, strict=True) for kind in own])


@pytest.mark.parametrize("smoothness", [2.5, 4.5, 9.5])
def test_profiles_are_bessel_functions(smoothness):
    squared = np.array([1e-3, 0.3, 7.0])
    radius, orders = np.sqrt(2 * smoothness * squared), smoothness - np.arange(8)[:, None]
    expected = radius**orders * special.kv(orders, radius) * (2 * smoothness) ** np.arange(8)[:, None]
    expected /= 2 ** (smoothness - 1) * special.gamma(smoothness)
    np.testing.assert_allclose(profiles(smoothness, squared, 8), expected, rtol=1e-11)


@pytest.mark.parametrize("smoothness", [3.5, np.inf])
def test_covariances_match_symbolic_derivatives(smoothness):
    left, right = sympy.symbols("a:2"), sympy.symbols("b:2")
    squared = ((left[0] - right[0]) / 0.5) ** 2 + ((left[1] - right[1]) / 0.8) ** 2
    r = sympy.sqrt(7 * squared)
    base = sympy.exp(-squared / 2) if np.isinf(smoothness) else (1 + r + 2 * r**2 / 5 + r**3 / 15) * sympy.exp(-r)
    operators = [[(((), 0.5), ((1,), 1.0))], [(((0, 1), 2.0),)]]

    def applied(operator, function, variables):
        for_axes = lambda axes: function.diff(*[variables[j] for j in axes]) if axes else function  # noqa: E731
        return sum(coefficient * for_axes(axes) for axes, coefficient in operator)

    at = dict(zip(left + right, [0.1, 0.7, 0.4, 0.2], strict=True))
    expected = [[applied(a, applied(b, base, right), left).xreplace(at) for (b,) in operators] for (a,) in operators]
    rows = [np.array([[*point, kind] for kind in (0, 1)]) for point in ([0.1, 0.7], [0.4, 0.2])]
    found = latent(operators, smoothness).matrix(np.log([0.5, 0.8]), *rows)
    np.testing.assert_allclose(found, np.array(expected, float), rtol=1e-10)


def test_slopes_match_gpys_derivative_kernel():
    rng = np.random.default_rng(0)
    x, other_x, peer = rng.random((4, 2)), rng.random((3, 2)), GPy.kern.RBF(2, lengthscale=[0.5, 0.8], ARD=True)
    own = latent([[(((0,), 1.0),)], [(((1,), 1.0),)]], np.inf)
    found = own.matrix(np.log([0.5, 0.8]), np.insert(x, 2, 0, axis=1), np.insert(other_x, 2, 1, axis=1))
    np.testing.assert_allclose(found, peer.dK2_dXdX2(x, other_x, 0, 1))


@pytest.mark.parametrize("smoothness", [3.5, np.inf])
def test_ragged_rows_agree_with_single_pairs(smoothness, monkeypatch):
    rng = np.random.default_rng(1)
    own, rows = latent(MIXED, smoothness), ragged_rows(rng)
    parameters = own.prior.draw(rng)
    expected = np.array([[own.matrix(parameters, a[None], b[None] + 1e-9).item() for b in rows] for a in rows])
    tolerance = 1e-6 * np.abs(expected).max()
    np.testing.assert_allclose(own.differentiable(parameters, rows)[0], expected, atol=tolerance)
    np.testing.assert_allclose(own.diagonal(parameters, rows), expected.diagonal(), atol=tolerance)
    monkeypatch.setattr(kernel, "BLOCK", 4 * len(rows))
    np.testing.assert_allclose(own.matrix(parameters, rows, rows), expected, atol=tolerance)
    assert np.linalg.eigvalsh(expected).min() > -tolerance


@pytest.mark.parametrize("smoothness", [3.5, 5.5, np.inf])
def test_pullback_matches_finite_differences(smoothness):
    rng = np.random.default_rng(2)
    own, rows = latent(MIXED, smoothness, owners=(0, 1, 2, 2)), ragged_rows(rng, 4)
    parameters, weights = own.prior.draw(rng), rng.standard_normal((len(rows), len(rows)))
    weights = weights + weights.T
    expected = [
        (weights * (own.matrix(parameters + step, rows, rows) - own.matrix(parameters - step, rows, rows))).sum() / 2e-6
        for step in 1e-6 * np.eye(len(parameters))
    ]
    np.testing.assert_allclose(own.differentiable(parameters, rows)[1](weights), expected, rtol=1e-5, atol=1e-5)
