import numpy as np
import pytest
from scipy import stats

import mfbo
from mfbo.tasks import convergence
from mfbo.tasks.convergence import CONVERGED, is_endless

ENDLESS = {"budget": 1e9, "seed": 0}
LINE = [(0, 1)]


@pytest.fixture(autouse=True)
def _soon_over(monkeypatch):
    """A rule that fails to stop a study then fails its test in seconds."""
    monkeypatch.setattr(convergence, "MODEL_RUNS", 150)


def two_levels(function):
    return mfbo.Simulator([lambda x: function(x) + 0.1, function], [0.2, 1])


def bowl(x):
    return (x[0] - 0.3) ** 2


def test_a_search_stops_at_its_optimum_and_a_resumed_one_stays_there(tmp_path):
    first, again = (mfbo.minimize(bowl, LINE, store=tmp_path / "study.db", **ENDLESS) for _ in range(2))
    assert first.stop_reason == again.stop_reason == CONVERGED.reason
    assert first.x == pytest.approx(0.3, abs=1e-3)
    assert again.history.equals(first.history)


def test_a_noisy_search_stops_and_confirms_its_answer():
    rng = np.random.default_rng(0)
    result = mfbo.minimize(lambda x: bowl(x) + 0.01 * rng.standard_normal(), LINE, **ENDLESS)
    assert result.stop_reason == CONVERGED.reason
    assert result.x == pytest.approx(0.3, abs=0.1)
    assert (result.history["run_origin"] == "confirm").sum() >= 3


def test_an_ordinary_budget_is_spent_even_after_the_search_has_converged():
    converged = mfbo.minimize(lambda x: 1.0, LINE, **ENDLESS)
    assert converged.stop_reason == CONVERGED.reason
    assert mfbo.minimize(lambda x: 1.0, LINE, budget=converged.spent + 5, seed=0).spent == converged.spent + 5


def test_an_emulation_stops_once_it_is_accurate():
    result, x = mfbo.emulate(two_levels(lambda x: np.sin(4 * x[0])), LINE, **ENDLESS), np.linspace(0, 1, 50)
    assert result.stop_reason == CONVERGED.reason
    assert result.emulator.predict(x[:, None]).mean == pytest.approx(np.sin(4 * x), abs=0.01)


def test_an_integration_stops_once_its_error_is_small():
    result = mfbo.integrate(two_levels(lambda x: np.exp(x[0])), LINE, **ENDLESS)
    assert result.stop_reason == CONVERGED.reason
    assert result.mean == pytest.approx(np.e - 1, abs=2e-3)


def test_chains_stop_once_they_have_enough_samples():
    result = mfbo.calibrate(lambda x: x[0], [stats.norm()], observed=1.0, noise_std=1.0, **ENDLESS)
    assert result.stop_reason == CONVERGED.reason
    assert np.mean(np.asarray(result.samples)) == pytest.approx(0.5, abs=0.06)


def test_a_reliability_study_stops_once_its_interval_is_narrow():
    result = mfbo.reliability(lambda x: x[0], [stats.norm()], constraints={"y": (None, 2.5)}, **ENDLESS)
    assert result.stop_reason == CONVERGED.reason
    assert result.probability == pytest.approx(stats.norm.sf(2.5), rel=0.1)


def test_a_robust_design_stops_once_its_estimate_is_steady():
    space = {"design": (0, 1), "load": stats.norm(0.3, 0.1)}
    result = mfbo.minimize(lambda x: (x["design"] - x["load"]) ** 2, space, **ENDLESS)
    assert result.stop_reason == CONVERGED.reason
    assert result.fun == pytest.approx(0.01, abs=0.003)


@pytest.mark.parametrize("task", [mfbo.emulate, mfbo.minimize])
def test_a_study_that_does_not_converge_still_ends(task, monkeypatch):
    monkeypatch.setattr(convergence, "MODEL_RUNS", 6)
    result = task(lambda x: np.sin(1e4 * x[0]), LINE, **ENDLESS)
    assert "has not converged" in result.stop_reason
    assert len(result.history) == 6


@pytest.mark.parametrize(
    ("limits", "endless"),
    [
        ({"budget": 1e9}, True),
        ({"budget": 1e300}, True),
        ({"budget": 1e6}, False),
        ({"budget": 1e9, "max_runs": 500}, False),
        ({"budget": 1e9, "max_seconds": 1e6}, False),
    ],
)
def test_a_budget_is_judged_in_target_runs_and_any_other_limit_is_an_end(limits, endless):
    assert is_endless(mfbo.Loop(mfbo.tasks.Minimize(), LINE, [1, 1000], **limits).study) == endless
