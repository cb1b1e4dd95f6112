import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mfbo


@pytest.fixture(scope="module")
def emulator():
    """Of a + 2 b, and 1 more for the kind "q"."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(-4, 4, (40, 2)), columns=["a", "b"]).assign(kind=["p", "q"] * 20)
    frame["y"] = frame.a + 2 * frame.b + (frame.kind == "q")
    return mfbo.fit(mfbo.Data.from_frame(frame, ["a", "b", "kind"], "y"), model=mfbo.models.CoKriging(), seed=0)


NORMAL = {"a": stats.norm(), "b": stats.norm(), "kind": "q"}


def test_statistics_under_other_distributions_match_their_closed_forms(emulator):
    found, law = mfbo.propagate(emulator, NORMAL), stats.norm(1, np.sqrt(5))
    pairs = [(found.mean(), 1), (found.variance(), 5), (found.quantile(0.95), law.ppf(0.95))]
    for statistic, truth in [*pairs, (found.exceedance(law.isf(1e-3)), 1e-3)]:
        low, high = statistic.interval(0.999)
        assert low <= truth <= high < 2 * truth and statistic.value == pytest.approx(truth, rel=0.15)
    assert found.sobol_indices()["total"].tolist() == pytest.approx([0.2, 0.8, 0], abs=0.03)


def test_a_tail_beyond_the_runs_points_to_reliability(emulator):
    found = mfbo.propagate(emulator, NORMAL)
    assert "mfbo.reliability" in str(far := found.exceedance(15)) and far.interval()[1] > 0.02
    assert "mfbo.reliability" not in str(found.exceedance(3))


def test_correlations_widen_the_variance_and_rule_out_sobol_indices(emulator):
    found = mfbo.propagate(emulator, NORMAL, correlations={("a", "b"): 0.5})
    assert found.variance().value == pytest.approx(5 + 8 * np.sin(np.pi / 12), rel=0.03)
    with pytest.raises(ValueError, match="independent inputs"):
        found.sobol_indices()


@pytest.mark.parametrize(("inputs", "message"), [({"c": 1}, "'c'"), ([stats.norm()], "an entry for each")])
def test_inputs_that_do_not_match_are_refused(emulator, inputs, message):
    with pytest.raises(ValueError, match=message):
        mfbo.propagate(emulator, inputs)
