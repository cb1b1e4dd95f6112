"""The optimisation tasks."""

from typing import Any

from mfbo import checks
from mfbo.formulas import ConstraintsLike, ObjectiveLike
from mfbo.space import Distribution, InputConstraintsLike, PointsLike
from mfbo.space.copula import CorrelationsLike
from mfbo.tasks.optimize.baseline import described
from mfbo.tasks.optimize.composite import FormulaOptimizer
from mfbo.tasks.optimize.goal import Goal
from mfbo.tasks.optimize.planner import Optimizer
from mfbo.tasks.robust import Requirements, Risk, RobustOptimizer
from mfbo.tasks.study import Study


class Minimize:
    """The task of `minimize`, for a `Loop`: find the lowest value of the target level.

    Parameters
    ----------
    objective
        An output's name, when the simulator returns a dict, or a formula of the outputs and the named inputs: text
        such as `"drag / lift"`, a function of a dict of them, or a `Misfit`. `{"drag": "min", "lift": "max"}` asks for
        the Pareto front of two or three.
    constraints
        Limits `(low, high)` on outputs or formulas at the target level, with None for an open end, such as
        `{"lift - 9.81 * mass": (0, None)}`.
    input_constraints
        SciPy's constraint objects, or functions of x that return True where it is allowed. No run violates them.
    tolerance
        Stop early once the expected improvement is below this, in the objective's units (or in hypervolume).
    quantile
        Where some inputs are distributions, optimise this quantile of the objective over them, and not its mean.
    chance
        Where some inputs are distributions, the probability with which each constraint must hold, such as 0.999.
    correlations
        Rank correlations between distributions, such as `{("load", "span"): 0.6}`.
    x0
        The design in use today, or a list of them. Each is run first, at the target, so the answer is never worse.

    Examples
    --------
    >>> task = mfbo.tasks.Minimize("drag", constraints={"lift": (0.4, None)})
    >>> loop = mfbo.Loop(task, {"angle": (0, 8)}, {"coarse": 1, "fine": 10}, budget=100, seed=0)
    >>> request = loop.ask()
    >>> angle = request.x["angle"]
    >>> loop.tell(request, {"lift": 0.1 * angle, "drag": 0.01 * angle**2})
    >>> len(loop.result().history)
    1
    """

    #: :meta private:
    sense = "min"

    def __init__(
        self,
        objective: ObjectiveLike = None,
        constraints: ConstraintsLike = None,
        input_constraints: InputConstraintsLike = None,
        tolerance: float | None = None,
        quantile: float | None = None,
        chance: float | None = None,
        correlations: CorrelationsLike = None,
        *,
        x0: PointsLike | None = None,
    ) -> None:
        #: :meta private:
        self.goal = Goal.of(objective, constraints, self.sense, x0)
        self.input_constraints = input_constraints
        self.tolerance = None if tolerance is None else checks.positive("tolerance", tolerance)
        #: :meta private:
        self.risk = Risk.of(quantile, chance, correlations)
        if chance is not None and not self.goal.limits:
            raise ValueError("chance is the probability with which constraints must hold, and there are none.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(repr(name) for name in self.goal.objectives if name is not None)})"

    def describe(self) -> dict[str, Any]:
        """As `Task.describe`.

        :meta private:
        """
        x0 = {} if self.goal.x0 is None else {"x0": described(self.goal.x0)}
        return {"task": "optimize", **self.goal.describe(), **self.risk.describe(), **x0}

    def planner(self, study: Study) -> Optimizer | RobustOptimizer:
        """As `Task.planner`.

        :meta private:
        """
        if any(isinstance(variable, Distribution) for variable in study.space.variables):
            if self.goal.x0 is not None:
                raise ValueError("x0= cannot be combined with uncertain inputs. Leave it out.")
            requirements = Requirements(self.goal.objectives, self.goal.limits, self.risk)
            return RobustOptimizer(study, requirements, self.input_constraints, self.tolerance)
        for name in self.risk.describe():
            raise ValueError(f"{name}= needs an uncertain input: a distribution such as stats.norm(10, 1).")
        plain = not self.goal.has_formulas and {*self.goal.objectives, *self.goal.limits}.isdisjoint(study.space.names)
        return (Optimizer if plain else FormulaOptimizer)(study, self.goal, self.input_constraints, self.tolerance)


class Maximize(Minimize):
    """The task of `maximize`, for a `Loop`: find the highest value of the target level.

    Parameters
    ----------
    objective
        An output's name, when the simulator returns a dict, or a formula of the outputs and the named inputs: text
        such as `"drag / lift"`, a function of a dict of them, or a `Misfit`. `{"drag": "min", "lift": "max"}` asks for
        the Pareto front of two or three.
    constraints
        Limits `(low, high)` on outputs or formulas at the target level, with None for an open end, such as
        `{"lift - 9.81 * mass": (0, None)}`.
    input_constraints
        SciPy's constraint objects, or functions of x that return True where it is allowed. No run violates them.
    tolerance
        Stop early once the expected improvement is below this, in the objective's units (or in hypervolume).
    quantile
        Where some inputs are distributions, optimise this quantile of the objective over them, and not its mean.
    chance
        Where some inputs are distributions, the probability with which each constraint must hold, such as 0.999.
    correlations
        Rank correlations between distributions, such as `{("load", "span"): 0.6}`.
    x0
        The design in use today, or a list of them. Each is run first, at the target, so the answer is never worse.

    Examples
    --------
    >>> task = mfbo.tasks.Maximize("lift", constraints={"drag": (None, 0.2)})
    >>> loop = mfbo.Loop(task, {"angle": (0, 8)}, {"coarse": 1, "fine": 10}, budget=100, seed=0)
    >>> request = loop.ask()
    >>> angle = request.x["angle"]
    >>> loop.tell(request, {"lift": 0.1 * angle, "drag": 0.01 * angle**2})
    >>> len(loop.result().history)
    1
    """

    sense = "max"
