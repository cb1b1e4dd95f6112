from unittest import mock

import numpy as np
import pytest
from scipy.spatial.distance import pdist

import mfbo
from mfbo.models.search import SearchModel
from mfbo.tasks.optimize import rounds
from mfbo.tasks.optimize.planner import Optimizer
from mfbo.tasks.optimize.rounds import PenalisedGains
from mfbo.tasks.optimize.step import Choice

CUBE, COSTS = [(0, 1)] * 3, {"coarse": 0.001, "fine": 1.0}


def ripples(x, fidelity="coarse"):
    return np.sin(9 * np.asarray(x)).sum(axis=-1) + (fidelity == "coarse") * 0.1 * np.asarray(x)[..., 0]


def given(cheap=100):
    x = np.random.default_rng(0).random((cheap, 3))
    return mfbo.Data.from_arrays([x, x[:4]], [ripples(x), ripples(x[:4], "fine")], levels=list(COSTS))


def new_loop(**options):
    return mfbo.Loop(mfbo.tasks.Minimize(), CUBE, COSTS, **{"budget": 12, "seed": 0, "data": given()} | options)


def step(loop, **keywords):
    request = loop.ask(**keywords)
    loop.tell(request, ripples(request.x, request.fidelity))
    return request


def in_a_round(**options):
    """A loop that has made the first run of a round of at least three."""
    loop = new_loop(**options)
    for _ in range(30):
        if step(loop).id == loop.study.memory.get("first") and len(loop.study.memory["queue"]) >= 3:
            return loop
    raise AssertionError("There was no round.")


def test_the_penalty_is_the_share_of_variance_that_conditioning_leaves():
    posterior = mfbo.fit(given(20), mfbo.models.CoKriging()).fit.outputs[0]
    x, scores = np.random.default_rng(1).random((12, 3)), np.arange(12.0)
    batch = PenalisedGains([posterior], x, 0, scores)
    batch.take(3)
    batch.take(7)
    left = posterior.condition(x[[3, 7]], np.zeros(2)).moments(x, 0)[1] / posterior.moments(x, 0)[1]
    assert np.exp(batch.log_gains() - scores) == pytest.approx(left, abs=1e-4)


def test_a_round_is_of_distinct_points_and_a_store_resumes_within_it(tmp_path):
    with in_a_round(store=tmp_path / "study.db") as loop:
        queue = np.array([run[0] for run in loop.study.memory["queue"]])
    assert pdist(queue).min() > 1e-4
    with new_loop(store=tmp_path / "study.db") as loop, mock.patch.object(rounds, "_round", side_effect=AssertionError):
        assert np.array_equal([step(loop).x for _ in queue[1:]], queue[1:])


def test_a_failure_ends_a_round():
    loop = in_a_round()
    memory = loop.study.memory
    loop.tell(loop.ask(), failure="diverged")
    assert loop.study.memory is memory
    loop.ask()
    assert loop.study.memory is not memory


def test_a_round_leaves_the_last_run_to_the_target(tmp_path):
    with in_a_round(store=tmp_path / "study.db") as loop:
        made, spent = len(loop.requests), loop.study.spent
    for limit in ({"max_runs": made + 1}, {"budget": spent + 1}):
        (tmp_path / "copy.db").write_bytes((tmp_path / "study.db").read_bytes())
        with new_loop(store=tmp_path / "copy.db", **limit) as loop:
            assert loop.ask().fidelity == "fine"


def test_many_pending_runs_share_searches_at_the_target():
    loop = mfbo.Loop(mfbo.tasks.Minimize(), CUBE, [1], budget=1000, seed=0)
    for _ in range(35):
        step(loop)
    with mock.patch.object(rounds, "_round", wraps=rounds._round) as searches:
        x = [loop.ask().x for _ in range(48)]
    assert searches.call_count <= 24
    assert len(np.unique(x, axis=0)) == 48


@pytest.mark.parametrize(
    ("change", "refits"),
    [("a cheap run", 0), ("many cheap runs", 1), ("an outlier", 1), ("a target run", 1), ("an amendment", 1)],
)
def test_hyperparameters_are_kept_only_while_the_runs_are_much_the_same(change, refits):
    loop = new_loop()
    first = loop.add([0.3] * 3, "coarse", 0.0)
    loop.tell(loop.ask(fidelity="coarse"), 100.0 if change == "an outlier" else 0.0)
    for x in np.random.default_rng(1).random((12 * (change == "many cheap runs"), 3)):
        loop.add(x, "coarse", ripples(x))
    if change == "a target run":
        loop.add([0.5] * 3, "fine", ripples([0.5] * 3, "fine"))
    if change == "an amendment":
        loop.amend(first, 0.5)
    with mock.patch.object(SearchModel, "fit", autospec=True, side_effect=SearchModel.fit) as fit:
        loop.ask(fidelity="coarse")
    assert fit.call_count == refits


def test_many_workers_keep_a_few_runs_pending_at_the_target():
    loop = mfbo.Loop(mfbo.tasks.Minimize(), CUBE, {"coarse": 0.1, "fine": 1}, budget=500, seed=0, data=given())
    for _ in range(2):
        step(loop, fidelity="fine")
    assert [loop.ask(can_wait=True).fidelity for _ in range(60)].count("fine") == 3


@pytest.mark.parametrize(
    ("target_runs", "options", "waits"),
    [(2, {}, True), (15, {}, False), (15, {"constraints": {"y": (None, 9)}}, True)],
    ids=["much to learn", "nothing to learn", "a limit"],
)
def test_the_last_run_waits_only_for_answers_that_may_change_it(target_runs, options, waits):
    x = np.linspace(0, 1, target_runs)
    data = mfbo.Data.from_arrays([x], [(x - 0.4) ** 2])
    loop = mfbo.Loop(mfbo.tasks.Minimize(**options), [(0, 1)], [1], budget=2, seed=0, data=data, noise=False)
    assert loop.ask(can_wait=True)
    assert (loop.ask(can_wait=True) is None) == waits


def test_what_the_last_run_at_the_target_cannot_use_goes_on_cheap_runs():
    simulator = mfbo.Simulator(ripples, fidelities=list(COSTS), costs=[1, 20])

    # The search is made to prefer the target, by less than the margin.
    def choose(self, surrogate, levels):
        values = surrogate.region.sample(1, surrogate.study.rng("any", surrogate.study.next_id))[0]
        return Choice(values, levels[-1], worth=levels[-1], origin="search")

    with mock.patch.object(Optimizer, "_choose", choose):
        result = mfbo.minimize(simulator, CUBE, budget=55, seed=0, data=given())
    assert result.history.query("run_origin != 'data'")["run_cost"].tolist() == [20] + [1] * 15 + [20]
