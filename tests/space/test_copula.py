import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mfbo
from mfbo.space import as_space
from mfbo.space.copula import Copula, Correlations

INPUTS = {
    "load": stats.gumbel_r(10, 2),
    "held": 3.0,
    "span": (1, 2),
    "wear": stats.lognorm(0.5),
    "bolts": stats.poisson(4),
    "steel": mfbo.Categorical(["mild", "hard"]),
}
RANKS = {("span", "load"): 0.6, ("load", "wear"): -0.4}


@pytest.fixture
def copula():
    return Copula(as_space(INPUTS), Correlations.of(RANKS))


def test_samples_have_the_rank_correlations_and_keep_their_marginals(copula):
    rng = np.random.default_rng(0)
    for values in copula.joint.sample(40_000, rng), copula.values(rng.standard_normal((40_000, copula.dim))):
        ranks = stats.spearmanr(values[:, [0, 2, 3, 4]]).statistic
        np.testing.assert_allclose(ranks[np.triu_indices(4, 1)], [0.6, -0.4, 0, 0, 0, 0], atol=0.015)
        assert stats.kstest(values[:, 3], INPUTS["wear"].cdf).statistic < 0.012 and (values[:, 1] == 3).all()


def test_the_maps_undo_each_other_and_models_see_the_plain_features(copula):
    values = copula.joint.sample(50, np.random.default_rng(0))
    np.testing.assert_allclose(copula.joint.from_unit(copula.joint.to_unit(values)), values)
    np.testing.assert_allclose(copula.values(copula.coordinates(values)), values)
    np.testing.assert_array_equal(copula.joint.features(values), copula.space.features(values))


def test_every_way_of_writing_them_is_described_alike():
    rows = [["wear", "load", -0.4], ["load", "span", 0.6], ["span", "load", 0.6], ["span", "wear", 0]]
    assert Correlations.of(rows).describe() == Correlations.of(RANKS).describe()
    assert Correlations.of(None).describe() == Correlations.of({}).describe() == {}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.eye(2), "pair inputs by name"),
        ({"load": 0.5}, "pair inputs by name"),
        ({(0, 1): 0.5}, '"x0", "x1"'),
        ({("load", "load"): 0.5}, "with itself"),
        ({("load", "span"): 60}, "between -1 and 1"),
        ({("load", "span"): np.nan}, "finite"),
        ({("load", "span"): 0.5, ("span", "load"): 0.4}, "twice"),
        ({("load", "spam"): 0.5}, "Did you mean 'span'"),
        ({("load", "held"): 0.5}, "not continuous"),
        ({("load", "bolts"): 0.5}, "not continuous"),
        ({("load", "steel"): 0.5}, "not continuous"),
        ({("load", "span"): 0.9, ("load", "wear"): 0.9}, "cannot all hold"),
    ],
)
def test_bad_correlations_are_refused(given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Copula(as_space(INPUTS), Correlations.of(given))


def test_a_pool_takes_none():
    with pytest.raises(ValueError, match="Pool takes no correlations"):
        Copula(mfbo.Pool(pd.DataFrame({"a": [1.0, 2.0], "b": [2.0, 1.0]})), Correlations.of({("a", "b"): 0.5}))
