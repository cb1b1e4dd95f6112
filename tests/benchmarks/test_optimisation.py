"""The benchmark's meter, score and SciPy peers. Only the bracket's test needs a solver, and it skips without."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks import optimisation
from benchmarks.optimisation.contestants import CONTESTANTS
from benchmarks.optimisation.problem import Problem, cube
from benchmarks.optimisation.problems import SETS
from benchmarks.optimisation.quality import Reference
from benchmarks.optimisation.records import Record, play, read_records
from benchmarks.optimisation.references import read_references, search
from benchmarks.optimisation.table import format_table, score_problem
from benchmarks.optimisation.trial import Finished, Trial

FOLDER = Path(optimisation.__file__).parent
SCIPY_PEERS = [(name, start) for name in ("scipy_recipe", "cobyqa_top_only") for start in CONTESTANTS[name].starts]


def bowl(x, level):
    """The cheap level's minimum is a little to one side."""
    return np.sum((x - [0.2, 0.7, 0.9] - 0.04 * (1 - level)) ** 2)


BOWL = Problem("bowl", bowl, cube(3), [0.01, 1], budget=30, targets=(0.1, 0.001))
UNIT = Reference(best=0.0, typical=1.0)


def record(contestant, advised, start="one", seed=0, problem="bowl", error=None):
    return Record(contestant, problem, start, seed, advised, advised, 7.0, [0, 7], 0.0, error, {})


@pytest.mark.parametrize(("name", "start"), SCIPY_PEERS)
def test_a_scipy_peer_solves_a_bowl(name, start):
    result = play(CONTESTANTS[name], BOWL, UNIT, start, seed=0)
    assert result.error is None
    assert result.verified[-1] == result.spent == pytest.approx(np.dot(result.runs, BOWL.costs))
    assert (result.runs[0] > 0) == (name == "scipy_recipe")


@pytest.mark.parametrize("start", CONTESTANTS["scipy_recipe"].starts)
def test_the_recipe_needs_one_target_run_if_the_cheap_level_is_exact(start):
    exact = replace(BOWL, function=lambda x, level: bowl(x, 1))
    assert play(CONTESTANTS["scipy_recipe"], exact, UNIT, start, seed=1).runs[1] == 1


@pytest.mark.parametrize(("name", "start"), SCIPY_PEERS)
def test_a_scipy_peer_spends_its_budget_and_never_pays_twice(name, start):
    runs = []
    logged = replace(BOWL, function=lambda x, level: runs.append((*x, level)) or bowl(x, level), costs=[0.1, 1])
    result = play(CONTESTANTS[name], logged, Reference(best=-1.0, typical=0.0), start, seed=0)
    assert BOWL.budget - 1 < result.spent <= BOWL.budget
    assert len(set(runs)) == len(runs)


def test_a_best_guess_counts_from_when_it_stays_good_and_pays_for_one_run():
    trial = Trial(Problem("dip", lambda x, level: abs(x[0] - 0.5), cube(1), [0.25, 1], budget=1), UNIT, seed=0)
    for guess in (0.5, 0.9, 0.55, 0.5):
        trial.evaluate([guess], 0)
        trial.recommend([guess])
    assert (trial.advised_cost(0.1), trial.advised_cost(0.01), trial.verified_cost(0.1)) == (1.75, 2.0, np.inf)
    with pytest.raises(Finished):
        trial.evaluate([0.5], 0)


def test_a_miss_costs_two_budgets_and_a_peer_has_its_better_start():
    records = [record("mfbo", [15, None]), record("peer", [2, 8]), record("peer", [1, 25], start="other")]
    assert score_problem(records, BOWL, "advised") == pytest.approx({"mfbo": 30, "peer": 4})


def test_only_a_peer_is_forgiven_a_crash():
    records = [record(name, [None, None], error="crash") for name in ("mfbo", "peer")]
    assert score_problem(records, BOWL, "advised") == pytest.approx({"mfbo": 60, "peer": 8})


def test_the_table_gives_ratios_over_the_problems_that_both_played():
    costs = {"bowl": {"mfbo": 2, "a": 4, "b": 8}, "other": {"mfbo": 8, "a": 4}}
    records = [record(name, [cost], problem=problem) for problem, row in costs.items() for name, cost in row.items()]
    lines = format_table(records, [BOWL, replace(BOWL, name="other")], "advised").splitlines()
    assert [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:5]] == [
        ["bowl", "2.0", "4.0 (0.50)", "8.0 (0.25)", "4.0 (0.50)"],
        ["other", "8.0", "4.0 (2.00)", "", "4.0 (2.00)"],
        ["geometric mean", "4.0", "4.0 (1.00)", "8.0 (0.25)", "4.0 (1.00)"],
    ]


def test_brute_force_finds_a_minimum_on_a_kink_and_a_bound():
    valley = Problem("valley", lambda x, level: abs(x[0] - 0.5) + x[1] / 2, cube(2), [1], budget=1, samples=512)
    reference = search(valley)
    assert reference.best == pytest.approx(0, abs=1e-4)
    assert reference.typical == pytest.approx(0.5, abs=0.02)


def test_every_problem_has_a_reference_and_five_seeds_of_each_scipy_peer():
    names = [problem.name for problems in SETS.values() for problem in problems]
    assert sorted(names) == sorted(read_references(FOLDER / "references.json"))
    recorded = {record.key for record in read_records(FOLDER / "peers.jsonl") if not record.error}
    assert recorded >= {(peer, name, start, seed) for peer, start in SCIPY_PEERS for name in names for seed in range(5)}


def test_the_bracket_still_matches_its_reference():
    pytest.importorskip("skfem")
    bracket, reference = SETS["real"][0], read_references(FOLDER / "references.json")["bracket"]
    centre_and_optimum = np.array([[0.5] * 5, [0.5812, 0.4703, 0.4348, 0.3433, 0.0]])
    regrets = [reference.regret(bracket.simulate(point, bracket.top).item()) for point in centre_and_optimum]
    assert regrets == pytest.approx([0.135, 0], abs=0.002)
