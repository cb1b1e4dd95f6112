import numpy as np
import pytest
from sklearn.decomposition import PCA

from mfbo.gp.basis import Basis


def deviations(runs, entries):
    rng = np.random.default_rng(0)
    y = rng.standard_normal((runs, 6)) * 0.5 ** np.arange(6) @ rng.standard_normal((6, entries))
    return y - y.mean(axis=0)


@pytest.mark.parametrize("shape", [(12, 40), (40, 12)])
def test_it_equals_scikit_learns_components(shape):
    y = deviations(*shape)
    ours, theirs = Basis.of(y), PCA(6).fit(y)
    assert len(ours) == 6
    np.testing.assert_allclose(np.abs(ours.directions @ theirs.components_.T), np.eye(6), atol=1e-7)
    np.testing.assert_allclose(ours.variances * len(y) / (len(y) - 1), theirs.explained_variance_)
    left_out = (ours.leading(3).remainder(y) ** 2).sum(axis=1).mean()
    assert ours.count_for(1.001 * left_out) == 3


def test_units_weigh_the_entries_and_cancel():
    y, units = deviations(12, 20), 10.0 ** np.arange(-10, 10)
    plain, scaled = Basis.of(y, most=3), Basis.of(y * units, units, 3)
    np.testing.assert_allclose(scaled.scores(y * units), plain.scores(y), atol=1e-9)
    extra = np.arange(20.0) * units
    np.testing.assert_allclose(scaled.including(extra).remainder(extra) / units, 0, atol=1e-9)


def test_the_held_out_remainder_is_that_of_a_basis_without_the_run():
    y = deviations(7, 30)
    expected = [Basis.of(np.delete(y, run, axis=0), most=3).remainder(y[run]) for run in range(7)]
    np.testing.assert_allclose(Basis.of(y, most=3).held_out_remainder(y), expected, atol=1e-9)
