"""Each level is an average over the ways in which it might depend on the levels below, or on none.

A form's weight is its evidence, p(the level's runs | the runs below), with its hyperparameters integrated out. That is
the product of each run's probability when it is predicted from those before it, so it is earned out of sample. Each
form then brings draws of its hyperparameters, in proportion to its weight.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from mfbo import checks
from mfbo.gp.fitting import SEARCH_RUNS
from mfbo.gp.limits import check_dense
from mfbo.gp.posterior import Posterior
from mfbo.gp.scaling import Scaling
from mfbo.gp.training import Training
from mfbo.gp.wrapped import Extrapolating, Unwarped
from mfbo.models import routing
from mfbo.models.automatic.average import VERY_STRONG, ModelAverage, in_units
from mfbo.models.automatic.continuous import fit_continuous, restore_continuous
from mfbo.models.automatic.decades import Knees, spans_decades
from mfbo.models.automatic.notes import describe
from mfbo.models.automatic.sparse_levels import SparseChainPosterior, SparsePropagation, exact_runs, sparse_levels
from mfbo.models.base import Fit, ScalarModel, State
from mfbo.models.chain.forms import Form
from mfbo.models.chain.link import LevelRuns
from mfbo.models.sparse import SparseCoKriging
from mfbo.models.sparse.crowding import Crowding

#: A level below the target looks for parents among this many of the levels just under it.
NEAR = 3
#: With more outputs than this, a few probes try every form, and the rest only those that the probes found useful.
MANY_OUTPUTS = 12
PROBES = 4
#: For each level, the names of the forms worth trying; None for all.
Shortlists = Mapping[int, set[str]] | None


class Automatic(ScalarModel):
    """The default emulator: a Bayesian average of co-kriging, non-linear links and the target level alone.

    Above 3,000 runs, a cheap level that has over 1,000 of them may be a `SparseCoKriging` of its own.

    Parameters
    ----------
    draws
        About how many draws of the hyperparameters the target's posterior averages over. Predictions take time in
        proportion. With 1 it is the best model at its most probable hyperparameters.

    Examples
    --------
    >>> low, high = np.linspace(0, 1, 15), np.linspace(0, 1, 5)
    >>> data = mfbo.Data.from_arrays([low, high], [np.sin(9 * low), 2 * np.sin(9 * high) + high])
    >>> emulator = mfbo.fit(data, mfbo.models.Automatic(draws=6))
    >>> round(float(emulator.predict([0.6]).mean[0]), 1)
    -0.9
    """

    def __init__(self, draws: int = 24) -> None:
        self.draws = checks.whole("draws", draws)

    def settings(self) -> State:
        return {"draws": self.draws}

    @staticmethod
    def suits(training: Training) -> bool:
        """Whether it suits these many runs better than a sparse model does.

        With few at the target, only its average over links has intervals that hold; and only it keeps an output's sign.

        :meta private:
        """
        for output in map(training.output, range(training.y.shape[1])):
            summarised = sparse_levels(output)
            wanted = output.fidelities.target not in summarised or spans_decades(output)
            if not wanted or exact_runs(output, summarised) > routing.EXACT_RUNS:
                return False
        return True

    def fit(self, training: Training, rng: np.random.Generator, start: State | None = None) -> Fit:
        count = training.y.shape[1]
        if count <= MANY_OUTPUTS:
            return super().fit(training, rng, start)
        # The probes are spread out, and each of the rest follows its neighbour.
        probes = np.linspace(0, count - 1, PROBES).round().astype(int)
        order = np.append(probes, np.setdiff1d(np.arange(count), probes))
        fitted = [*Automatic(min(self.draws, 6)).fit_in_turn(training.columns(order), rng, None, PROBES)]
        return replace(
            Fit.of([fitted[position] for position in np.argsort(order)]), notes=self._notes(fitted, training)
        )

    def fit_in_turn(
        self, training: Training, rng: np.random.Generator, start: State | None, leading: int
    ) -> Iterator[Posterior]:
        """Each output's posterior. The `leading` ones try every form, and the rest those that they found useful.

        :meta private:
        """
        starts, state = (start or {}).get("outputs", []), None
        useful: dict[int, set[str]] = defaultdict(set)
        for j in range(training.y.shape[1]):
            # Neighbouring outputs are usually alike, so each starts from the one before, but not from its summaries.
            warm = starts[j] if j < len(starts) else None if j < leading else (state or {}) | {"sparse": ()}
            posterior = self._fit_scaled(training.output(j), rng, warm, None if j < leading else useful)
            state = posterior.state
            for level, links in enumerate(state.get("links", ()) if j < leading else ()):
                useful[level] |= {link["form"] for link in links}
            yield posterior

    def _notes(self, outputs: Sequence[Posterior], training: Training) -> tuple[str, ...]:
        return describe([output.state for output in outputs], training.fidelities)

    def fit_output(self, training: Training, rng: np.random.Generator, start: State | None) -> Posterior:
        return self._fit_scaled(training, rng, start, None)

    def _fit_scaled(
        self, training: Training, rng: np.random.Generator, start: State | None, shortlists: Shortlists
    ) -> Posterior:
        if not spans_decades(training):
            return Extrapolating(self._fit_levels(training, rng, start, shortlists), training)
        knees = self._likeliest_knees(training, rng)
        return _unwarped(training, knees, lambda runs: self._fit_levels(runs, rng, start, shortlists))

    def restore_output(self, training: Training, state: State) -> Posterior:
        if "knees" not in state:
            return Extrapolating(self._restore_levels(training, state), training)
        return _unwarped(training, Knees(state["knees"]), lambda runs: self._restore_levels(runs, state))

    def _likeliest_knees(self, training: Training, rng: np.random.Generator) -> Knees:
        """By the evidence of some of the runs, under a few of the forms."""
        some = Crowding(training).runs(SEARCH_RUNS // 2, rng)
        shortlists = {
            level: {f"quadratic matern52 {level - 1}", f"nonlinear rbf {level - 1}"}
            for level in range(training.fidelities.count)
        }

        def log_evidence(knees: Knees) -> float:
            runs, log_jacobian = knees.apply(some)
            record = Automatic(1)._fit_levels(runs, rng, None, shortlists).state["record"]
            return log_jacobian + sum(max(level.values(), default=0.0) for level in record)

        candidates = Knees.candidates(training)
        # A wrong logarithm magnifies errors at the peaks, so each rise of the knee must be well earned.
        return candidates[np.argmax([log_evidence(own) - VERY_STRONG * k for k, own in enumerate(candidates)])]

    def _fit_levels(
        self, training: Training, rng: np.random.Generator, start: State | None, shortlists: Shortlists
    ) -> Posterior:
        summarised = sparse_levels(training)
        check_dense(exact_runs(training, summarised), "Automatic")
        if training.fidelities.continuous:
            return fit_continuous(training, rng, start, self.draws)
        scaling, chain, warm = (
            Scaling.of(training).pooled(training),
            SparsePropagation(),
            dict((start or {}).get("sparse", ())),
        )
        evidence: list[dict[str, float]] = []
        for level in range(training.fidelities.count):
            runs, top = LevelRuns.of(training, scaling, level), level == training.fidelities.target
            if level in summarised:
                chain.sparse[level] = SparseCoKriging().summarise(runs.training, rng, warm.get(level))
                chain.levels.append([])
                evidence.append({})
                continue
            average = ModelAverage(chain, runs, rng, start, None if shortlists is None else shortlists[level])
            parents = [int(parent) for parent in np.unique(training.levels) if parent < level]
            average.explore(parents if top else parents[-NEAR:], scaling)
            chain.levels.append(average.members(self.draws if top else (self.draws + 1) // 2))
            evidence.append(average.evidence)
        return SparseChainPosterior(chain, scaling, evidence)

    def _restore_levels(self, training: Training, state: State) -> Posterior:
        sparse = dict(state.get("sparse", ()))
        check_dense(exact_runs(training, sparse), "Automatic")
        if training.fidelities.continuous:
            return restore_continuous(training, state)
        scaling, chain = Scaling.from_description(state["scaling"]), SparsePropagation()
        for level, own in sparse.items():
            chain.sparse[level] = SparseCoKriging().restore_summary(
                LevelRuns.of(training, scaling, level).training, own
            )
        return SparseChainPosterior.restored(
            chain, training, state, lambda a, name: in_units(Form.named(name), a, scaling)
        )


def _unwarped(training: Training, knees: Knees, model: Callable[[Training], Posterior]) -> Posterior:
    """The posterior that `model` gives on the scale of the `knees`, in the user's units."""
    runs, _ = knees.apply(training)
    return Unwarped(Extrapolating(model(runs), runs), knees.warps, training, {"knees": knees.values})
