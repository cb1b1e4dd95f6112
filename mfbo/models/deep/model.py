"""Deep Gaussian processes, f_l(x) = g_l(x, f_(l-1)(x)), with all layers trained together on a variational bound.

Across levels it is the model of Cutajar, Pullin, Damianou, Lawrence and González (2019), "Deep Gaussian processes for
multi-fidelity modeling". On one level it is a composite g(h(x)), after Damianou and Lawrence (2013), "Deep Gaussian
processes".
"""

from dataclasses import replace

import numpy as np

from mfbo import checks
from mfbo.arrays import Array
from mfbo.fidelities import Fidelities
from mfbo.gp.fitting import find_modes
from mfbo.gp.kernels import SHAPES
from mfbo.gp.scaling import UNSCALED, Scaling
from mfbo.gp.training import Training, thinned
from mfbo.models.autoregressive import CoKriging
from mfbo.models.base import ScalarModel, State
from mfbo.models.deep.network import LayerParameters, objective, standard_draws
from mfbo.models.deep.optimisation import maximise_bound
from mfbo.models.deep.posterior import DeepPosterior
from mfbo.models.deep.problem import FEW_RUNS, DeepProblem, cheapest_level
from mfbo.models.sparse import SparseCoKriging
from mfbo.space import Space

#: The most runs that may pass through a layer: all those above the cheapest level, or all those of a composite.
MOST_UPPER_RUNS = 2000
MOST_HIDDEN_LAYERS = 8
#: With more runs than this, the cheapest level is fitted by itself, and is sparse if need be.
SETTLED_RUNS = 300
#: Restarts use at most this many upper runs.
RESTART_RUNS = 100
#: A warm start is trusted until the upper runs have grown by this factor, and by two.
GROWTH = 1.5


class DeepGP(ScalarModel):
    """A layer per level, each a non-linear function of the inputs and of the level below; or hidden layers under one.

    Parameters
    ----------
    hidden_layers
        How many unobserved layers lie under the only level. By default one, and none when there are several levels.
    kernel
        The first layer's: "matern52", "matern32", "rbf", or "auto" for the more probable of "matern52" and "rbf".
    steps
        About how often the evidence lower bound is evaluated after the best start is found. A warm start takes a
        tenth as many.

    References
    ----------
    Cutajar, Pullin, Damianou, Lawrence and González (2019), "Deep Gaussian processes for multi-fidelity modeling".

    Examples
    --------
    >>> cheap, target = np.linspace(0, 1, 12), np.linspace(0.05, 0.95, 6)
    >>> data = mfbo.Data.from_arrays([cheap, target], [np.sin(5 * cheap), np.sin(5 * target) ** 2])
    >>> emulator = mfbo.fit(data, mfbo.models.DeepGP(steps=5))
    >>> emulator.predict([0.3, 0.7]).mean.shape
    (2,)
    """

    def __init__(self, hidden_layers: int | None = None, kernel: str = "auto", steps: int = 200) -> None:
        self.hidden_layers = None if hidden_layers is None else checks.whole("hidden_layers", hidden_layers, least=0)
        if (self.hidden_layers or 0) > MOST_HIDDEN_LAYERS:
            raise ValueError(
                f"hidden_layers={hidden_layers} is past the limit of {MOST_HIDDEN_LAYERS}: one or two serve."
            )
        self.kernel, self.steps = checks.one_of("kernel", kernel, ("auto", *SHAPES)), checks.whole("steps", steps)

    def settings(self) -> State:
        return {"hidden_layers": self.hidden_layers, "kernel": self.kernel, "steps": self.steps}

    def check(self, space: Space, fidelities: Fidelities) -> None:
        if fidelities.continuous or not fidelities.ordered:
            given = "a continuous fidelity" if fidelities.continuous else "unordered sources (ordered=False)"
            raise ValueError(
                f"DeepGP stacks a layer per level, so it cannot model {given}. "
                "List the levels in order, or use mfbo.models.CoKriging()."
            )
        if self.hidden_layers and fidelities.count > 1:
            raise ValueError(
                f"hidden_layers={self.hidden_layers} is for one level, but there are {fidelities.count}, "
                "which are the layers already. Leave hidden_layers out."
            )

    def _hidden(self, training: Training) -> int:
        """How many hidden layers these runs get, if they can be modelled at all."""
        self.check(training.space, training.fidelities)
        hidden = int(training.fidelities.count == 1) if self.hidden_layers is None else self.hidden_layers
        if (upper := len(training) if hidden else int((training.levels > 0).sum())) > MOST_UPPER_RUNS:
            where = "under hidden layers" if hidden else "above the cheapest level"
            raise ValueError(
                f"DeepGP's limit is {MOST_UPPER_RUNS:,} runs {where}, but there are {upper:,}. "
                "Use fewer, or mfbo.models.SparseCoKriging()."
            )
        return hidden

    def fit_output(self, training: Training, rng: np.random.Generator, start: State | None) -> DeepPosterior:
        hidden, scaling = self._hidden(training), Scaling.of(training)
        cheapest, settled = cheapest_level(training, scaling), None
        if len(cheapest) > SETTLED_RUNS and not hidden:
            settled = SparseCoKriging(self.kernel).fit_output(cheapest, rng, start and start.get("settled"))
        problem = DeepProblem(training, scaling, hidden, start.get("shape", "rbf") if start else "rbf", settled)
        if start is not None and _still_serves(start, problem):
            parameters, origin = _optimised(problem, problem.carried(start), self.steps // 10 + 1, rng), start["origin"]
            return DeepPosterior(problem, parameters, origin)
        shape, alone = self._alone(cheapest if settled is None else cheapest.rows([]), rng)
        problem = replace(problem, shape=shape)
        alone = alone[-1:] if settled is not None else alone
        kept = np.ones(len(training), bool)
        kept[np.delete(problem.upper, thinned(training.levels[problem.upper], RESTART_RUNS, rng))] = False
        smaller = problem if kept.all() else replace(problem, training=training.rows(kept))
        parameters = _optimised(smaller, self._best_start(smaller, alone, rng), self.steps, rng)
        if not kept.all():
            steps = self.steps * RESTART_RUNS // (2 * len(problem.upper)) + 10
            parameters = _optimised(problem, problem.carried(smaller.describe(parameters)), steps, rng)
        return DeepPosterior(problem, parameters, {"seed": int(rng.integers(2**32)), "runs": len(problem.upper)})

    def _alone(self, cheapest: Training, rng: np.random.Generator) -> tuple[str, Array]:
        """The kernel and parameters of a plain Gaussian process of the cheapest level."""
        # Few runs cannot show a function to be smooth enough for the squared exponential.
        model = CoKriging("matern52" if self.kernel == "auto" and len(cheapest) < FEW_RUNS else self.kernel, restarts=2)
        problems = model.problems(cheapest, replace(UNSCALED, varies=np.array([len(np.unique(cheapest.y)) > 1])))
        if len(cheapest) < 3:
            return model.kernels, problems[model.kernels].prior.centre
        best = find_modes(problems, rng, model.restarts)[0]
        return best.kernel, best.parameters

    def _best_start(self, problem: DeepProblem, alone: Array, rng: np.random.Generator) -> list[LayerParameters]:
        steps, found = self.steps // 5 + 1, problem.starts(alone)
        if problem.hidden and not problem.layers[-1].inferred.all():
            # Runs without noise pin the hidden values so tightly that no search could curve the layers.
            found[1:] = [_optimised(replace(problem, lenient=True), start, 3 * steps, rng) for start in found[1:]]
        found = [_optimised(problem, start, steps, rng) for start in found]
        # Judged on fresh draws, since a search can flatter its own.
        draws = standard_draws(problem.layers, 32, rng)
        return max(found, key=lambda parameters: objective(problem.layers, parameters, draws))

    def restore_output(self, training: Training, state: State) -> DeepPosterior:
        hidden, scaling, settled = self._hidden(training), Scaling.from_description(state["scaling"]), None
        if state["settled"] is not None:
            settled = SparseCoKriging(self.kernel).restore_output(cheapest_level(training, scaling), state["settled"])
        problem = DeepProblem(training, scaling, hidden, state["shape"], settled)
        return DeepPosterior(problem, problem.carried(state), state["origin"])


def _optimised(
    problem: DeepProblem, parameters: list[LayerParameters], evaluations: int, rng: np.random.Generator
) -> list[LayerParameters]:
    # Many runs average over one another's random numbers, so they need fewer.
    draws = standard_draws(problem.layers, int(np.clip(600 // max(len(problem.upper), 1), 2, 12)), rng)
    # The parameters' units are set anew at each leg, as the pseudo-observations sharpen.
    for leg in np.array_split(np.arange(evaluations), -(-evaluations // 70)):
        parameters = maximise_bound(problem.layers, parameters, draws, len(leg))
    return parameters


def _still_serves(start: State, problem: DeepProblem) -> bool:
    sizes = [len(layer.kernel.prior) for layer in problem.layers] if "layers" in start else None
    return (
        [len(layer.get("hyperparameters", ())) for layer in start.get("layers", ())] == sizes
        and len(problem.upper) <= max(GROWTH * start["origin"]["runs"], start["origin"]["runs"] + 2)
        and all(len(run) == problem.training.x.shape[1] + 2 for run in start["runs"][:1])
    )
