"""A cheap level that omits a way to fail, and so holds in only part of the space."""

import numpy as np
import pytest
from scipy import stats

import mfbo
from mfbo.models.search import breakdown
from mfbo.space.region import Region
from mfbo.tasks.optimize.breakdown import pair, probe
from mfbo.tasks.optimize.step import Choice, Step
from mfbo.tasks.optimize.surrogate import OptimizationSurrogate

SQUARE = [(0, 1)] * 2
LOW = stats.qmc.Sobol(2, seed=0).random(32)
#: Three runs beyond the cliff, and four short of it.
HIGH = np.array([[0.9, 0.5], [0.8, 0.3], [0.75, 0.7], [0.1, 0.2], [0.2, 0.9], [0.4, 0.5], [0.45, 0.1]])


def hopeful(x):
    return (x[..., 0] - 0.9) ** 2 + (x[..., 1] - 0.5) ** 2


def stalling(x):
    return np.where(x[..., 0] > 0.6, 1 + 0.1 * x[..., 1], hopeful(x))


def surrogate_of(target, low=LOW, high=HIGH, **options):
    data, task = mfbo.Data.from_arrays([low, high], [hopeful(low), target(high)]), mfbo.tasks.Minimize()
    study = mfbo.Loop(task, SQUARE, [0.05, 1], budget=10, data=data, seed=0, **options).study
    return OptimizationSurrogate(study, task.goal, Region(study.space))


def test_the_evidence_is_that_of_a_mixture_of_normals():
    rng = np.random.default_rng(0)
    gaps, errors = rng.normal(1, 1, 5), rng.random(5)
    densities = [stats.multivariate_normal.pdf(gaps, None, 4 + np.diag(own**2 + errors**2)) for own in (0.1, 1)]
    found = breakdown._log_evidence(gaps, errors, np.array([0.1, 1]), 2.0)
    assert found == pytest.approx(np.log(np.mean(densities)) + 5 * np.log(2 * np.pi) / 2)


def test_the_search_follows_the_cheap_level_where_it_holds_and_shuns_the_rest():
    surrogate = surrogate_of(stalling)
    assert surrogate.narrowed and surrogate.breakdown.parted.tolist() == [True] * 3 + [False] * 4
    held = np.array([[0.5, 0.5], [0.3, 0.7], [0.0, 0.0]])
    assert surrogate.means(held)[:, 0] - hopeful(held) == pytest.approx(0, abs=0.1)
    at_target, cheap = (np.exp(surrogate.failures.log_success(HIGH[[0, 3]], level)) for level in (1, 0))
    assert at_target[0] < 0.1 < 0.9 < at_target[1] and (cheap == 1).all()
    assert surrogate.recommendations[0] == pytest.approx([0.6, 0.5], abs=0.15)


@pytest.mark.parametrize(
    "target",
    [
        lambda x: hopeful(x) + 0.3,
        lambda x: 3 * hopeful(x) - 0.5,
        lambda x: 0.3 * hopeful(x) + 0.5,
        lambda x: hopeful(x) + (x[:, 0] > 0.6) * np.where(x[:, 1] > 0.6, -0.3, 1),
    ],
    ids=["offset", "steeper", "flatter", "parting both ways"],
)
def test_other_gaps_are_left_to_the_link(target):
    assert not surrogate_of(target).narrowed


def test_a_users_acquisition_is_never_narrowed():
    assert surrogate_of(stalling, acquisition="entropy").breakdown is None


def test_a_run_that_may_agree_is_paired_once():
    low, high = LOW[LOW[:, 0] > 0.5][:8], HIGH[[0, 1, 5]]
    paired = pair(Step(surrogate_of(stalling, low, high), [0, 1]))
    assert paired.level == 0 and paired.values.tolist() == high[2].tolist()
    settled = surrogate_of(stalling, np.vstack([low, high[2]]), high)
    assert settled.narrowed and pair(Step(settled, [0, 1])) is None


def test_the_rest_is_probed_once_nothing_is_left_to_gain_where_the_link_holds():
    step, choice = Step(surrogate_of(stalling), [0, 1]), Choice(np.array([0.5, 0.5]), 1, 0.0, "search")
    assert probe(step, choice) is None
    assert probe(step, choice._replace(worth=-30.0)).values[0] > 0.6


def test_a_search_ends_at_the_cliffs_edge_and_resumes_as_it_would_have_gone_on(tmp_path):
    simulator = mfbo.Simulator([hopeful, stalling], costs=[0.05, 1])
    whole = mfbo.minimize(simulator, SQUARE, budget=14, seed=0)
    assert whole.fun < 0.13 and whole.history["run_status"].eq("ok").all()
    options = {"budget": 14, "seed": 0, "store": tmp_path / "study.db"}
    mfbo.minimize(simulator, SQUARE, callback=lambda result: result.spent > 8, **options)
    np.testing.assert_allclose(mfbo.minimize(simulator, SQUARE, **options).x, whole.x)
