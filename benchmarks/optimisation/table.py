"""Scoring records and laying them out as a Markdown table."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import geometric_mean

from benchmarks.markdown import markdown_table
from benchmarks.optimisation.contestants import PRODUCT
from benchmarks.optimisation.problem import Problem
from benchmarks.optimisation.records import Record

#: What a target that was never reached costs, in budgets.
MISS = 2.0
BEST_PEER = "best peer"


def target_costs(record: Record, problem: Problem, measure: str) -> list[float]:
    costs = getattr(record, measure)
    confirmed = record.spent + problem.cost(problem.top)
    # A trial that ended on a settled best guess was one run from verifying it. A peer that crashed gets the benefit
    # of the doubt: its next run would have met every target.
    settled = record.advised[-1] is not None and confirmed <= problem.budget
    if settled or (record.error and record.contestant != PRODUCT):
        return [confirmed if cost is None else cost for cost in costs]
    return [MISS * problem.budget if cost is None else cost for cost in costs]


def score_problem(records: Sequence[Record], problem: Problem, measure: str) -> dict[str, float]:
    """Each contestant's geometric-mean cost over seeds and targets, from its better start."""
    groups = defaultdict(list)
    for record in records:
        if record.problem == problem.name:
            groups[record.contestant, record.start].append(geometric_mean(target_costs(record, problem, measure)))
    scores = defaultdict(list)
    for (contestant, _), costs in groups.items():
        scores[contestant].append(geometric_mean(costs))
    return {contestant: min(by_start) for contestant, by_start in scores.items()}


def format_table(records: Sequence[Record], problems: Sequence[Problem], measure: str) -> str:
    """Each contestant's cost on each problem. Beside a peer's is mfbo's ratio to it, if mfbo has played."""
    costs = {problem.name: score_problem(records, problem, measure) for problem in problems}
    names = sorted({name for row in costs.values() for name in row}, key=lambda name: (name != PRODUCT, name))
    for row in costs.values():
        if peers := [cost for name, cost in row.items() if name != PRODUCT]:
            row[BEST_PEER] = min(peers)
    columns = [*names, BEST_PEER]
    rows = [[problem, *(_cell(name, [row]) for name in columns)] for problem, row in costs.items()]
    rows.append(["geometric mean", *(_cell(name, list(costs.values())) for name in columns)])
    table = markdown_table([f"{measure} cost (mfbo's ratio)", *columns], rows)
    shown = [record for record in records if record.problem in costs]
    return "\n".join([table, "", *(_summary(name, shown) for name in names)])


def _cell(name: str, rows: Sequence[dict[str, float]]) -> str:
    """Means over the problems that `name` has played; the ratio is over those that mfbo has played too."""
    played = [row for row in rows if name in row]
    if not played:
        return ""
    ratios = [row[PRODUCT] / row[name] for row in played if PRODUCT in row and name != PRODUCT]
    return f"{geometric_mean(row[name] for row in played):.1f}" + (f" ({geometric_mean(ratios):.2f})" if ratios else "")


def _summary(name: str, records: Sequence[Record]) -> str:
    own = [record for record in records if record.contestant == name]
    seconds = sum(record.cpu_seconds for record in own) / max(1, sum(sum(record.runs) for record in own))
    problems, seeds = {record.problem for record in own}, {record.seed for record in own}
    crashed = sum(bool(record.error) for record in own)
    return (
        f"- {name}: {len(own)} trials on {len(problems)} problems with {len(seeds)} seeds, {crashed} crashed; "
        f"{seconds:.3f} CPU s per simulator run"
    )
