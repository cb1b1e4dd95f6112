"""Every pair of features, on one family of problems whose answers are known by brute force."""

from concurrent.futures import Executor, Future
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import mfbo
from mfbo.space import as_space

FEATURES = [
    "output constraints", "input constraints", "fixed inputs", "noise", "unknown costs", "continuous fidelity",
    "unordered sources", "two objectives", "twenty inputs", "mixed inputs", "pool", "failures", "workers", "resuming",
]  # fmt: skip
NOISE = 0.01


class Late(Future):
    """A run that ends when the next one starts, or when it is waited for."""

    def __init__(self, work):
        super().__init__()
        self.work, self.polls = work, 0

    def finish(self):
        if not super().done():
            self.set_result(self.work())

    def done(self):
        self.polls += 1
        if self.polls > 2:
            self.finish()
        return super().done()


class Lagging(Executor):
    """Each run is chosen while another is pending, in an order that no thread's timing can change."""

    latest = None

    def submit(self, function, *arguments):
        if self.latest:
            self.latest.finish()
        self.latest = Late(lambda: function(*arguments))
        return self.latest


class Problem:
    def __init__(self, features):
        self.has = set(features).__contains__
        self.rng = np.random.default_rng(0)
        self.calls = []
        self.space = {"a": (0, 1), "b": (0, 1)}
        if self.has("fixed inputs"):
            self.space["gravity"] = 9.81
        if self.has("twenty inputs"):
            self.space |= {f"minor{j}": (0, 1) for j in range(18)}
        if self.has("mixed inputs"):
            self.space |= {"blades": mfbo.Integer(1, 4), "metal": mfbo.Categorical(["tin", "zinc", "lead"])}
        space = as_space(self.space)
        self.table = pd.DataFrame(space.points(space.sample(300 if self.has("pool") else 20_000, self.rng)))

    def outputs(self, x, error=0.0):
        extra = (
            0.1 * (x.get("metal", "zinc") != "zinc") + 0.02 * abs(x.get("blades", 2) - 2) + 0.01 * x.get("minor0", 0)
        )
        extra += x.get("gravity", 9.81) - 9.81
        return {
            "f": (x["a"] - 0.3) ** 2 + (x["b"] - 0.6) ** 2 + extra + error * (0.2 + 0.1 * x["a"]),
            "other": (x["a"] - 0.8) ** 2 + (x["b"] - 0.6) ** 2 + extra + error * 0.1 * x["b"],
            "g": x["a"] + 0.2 * x["b"] - 0.05 * error,
        }

    def simulate(self, x, fidelity):
        self.calls.append(x)
        if self.has("failures") and x["b"] > 0.8:
            raise ArithmeticError("diverged")
        outputs = self.outputs(
            x, {"low": 1, "other": -0.7, "high": 0}.get(fidelity) if isinstance(fidelity, str) else 1 - fidelity
        )
        outputs["f"] += NOISE * self.rng.normal() * self.has("noise")
        return mfbo.Outcome(
            outputs, cost=self.cost(fidelity) * (0.8 + 0.4 * x["a"]) if self.has("unknown costs") else None
        )

    def cost(self, fidelity):
        return {"low": 0.15, "other": 0.15, "high": 1}.get(fidelity) or 0.15 + 0.85 * fidelity**2

    def solve(self, budget, **options):
        levels = ["low", "other", "high"] if self.has("unordered sources") else ["low", "high"]
        continuous = self.has("continuous fidelity")
        simulator = mfbo.Simulator(
            self.simulate,
            "returned" if self.has("unknown costs") else self.cost,
            fidelities=mfbo.Real(0, 1) if continuous else levels,
            target=1 if continuous else None,
            ordered=not self.has("unordered sources"),
        )
        return mfbo.minimize(
            simulator,
            mfbo.Pool(self.table) if self.has("pool") else self.space,
            objective={"f": "min", "other": "min"} if self.has("two objectives") else "f",
            constraints={"g": (0.55, None)} if self.has("output constraints") else None,
            input_constraints=self.allowed if self.has("input constraints") else None,
            budget=budget,
            seed=0,
            **options,
        )

    def allowed(self, x):
        return x["b"] <= 0.5 + 0.1 * x["a"]

    def best_possible(self, weight):
        """The least of weight * f + (1 - weight) * other."""
        outputs = self.outputs(self.table)
        usable = (self.allowed(self.table) | (not self.has("input constraints"))) & (
            (outputs["g"] >= 0.55) | (not self.has("output constraints"))
        )
        return (weight * outputs["f"] + (1 - weight) * outputs["other"])[usable].min()


@pytest.mark.parametrize("pair", list(combinations(FEATURES, 2)), ids=" + ".join)
def test_a_pair_of_features(pair, tmp_path):
    problem = Problem(pair)
    budget = 6 + 3 * sum(map(problem.has, ["two objectives", "twenty inputs", "mixed inputs", "workers", "noise"]))
    # Undeclared noise is looked for only in a study worth ten target runs.
    budget = max(budget, 11 * problem.has("noise"))
    if set(pair) == {"continuous fidelity", "unordered sources"}:
        with pytest.raises(ValueError, match="continuous fidelity cannot be combined with unordered sources"):
            problem.solve(budget)
        assert not problem.calls
        return
    with Lagging() as executor:
        options = {"executor": executor, "workers": 2} if problem.has("workers") else {}
        if problem.has("resuming"):
            options["store"] = tmp_path / "study.db"
            problem.solve(budget / 2, **options)
        result = problem.solve(budget, **options)

    assert len(problem.calls) == len(result.history)
    assert result.spent <= budget + (0.4 if problem.has("unknown costs") else 1e-9)
    assert all(map(problem.allowed, problem.calls)) or not problem.has("input constraints")
    points = result.x if problem.has("two objectives") else [result.x]
    found = pd.DataFrame([problem.outputs(x) for x in points])
    assert (found.g >= 0.55).all() or not problem.has("output constraints")
    claimed = np.atleast_2d(result.fun)[:, 0]
    np.testing.assert_allclose(claimed, found.f, atol=3 * NOISE * problem.has("noise"))
    for weight in (0.2, 0.5, 0.8) if problem.has("two objectives") else (1,):
        assert (weight * found.f + (1 - weight) * found.other).min() < problem.best_possible(weight) + 0.03
