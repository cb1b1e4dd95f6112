"""What the optimiser knows when its goal is made of formulas.

To the rest of the optimiser each formula is an output, with a value at each run. Only its posterior is not fitted to
those values, but follows from a model of the outputs that it reads.
"""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from mfbo.arrays import Array
from mfbo.emulator import Emulator
from mfbo.formulas import BoundFormula, MissingOutput
from mfbo.formulas.base import Names, columns_of, positions_of
from mfbo.gp.training import usable_rows
from mfbo.models import Fit, Model, Training
from mfbo.models.base import State
from mfbo.models.routing import default_model
from mfbo.records import Evaluation, output_names
from mfbo.space.region import Region
from mfbo.tasks.optimize.composite.polish import polished
from mfbo.tasks.optimize.composite.posterior import FormulaDraws, FormulaPosterior, Term, floors_of, normal_draws
from mfbo.tasks.optimize.composite.terms import GoalFormulas
from mfbo.tasks.optimize.surrogate import OptimizationSurrogate
from mfbo.tasks.penalties import without_penalties
from mfbo.tasks.repeats import shows_noise
from mfbo.tasks.study import Study
from mfbo.tasks.surrogate import Surrogate

if TYPE_CHECKING:
    from mfbo.models.composite import Channels, OutputsPosterior

#: With more runs than this, the library's models for large data take over.
MOST_RUNS = 1000


def returned_names(study: Study) -> Names:
    """The outputs of the highest level that has been run, by the simulator if it has been."""
    usable = [evaluation for evaluation in study.everything if evaluation.ok.any()]
    ranks = [(evaluation.request.level, evaluation.request.id >= 0) for evaluation in usable]
    highest = max(ranks, default=None)
    return output_names([evaluation for evaluation, rank in zip(usable, ranks, strict=True) if rank == highest])


def with_runs(study: Study, everything: Sequence[Evaluation]) -> Study:
    return replace(study, given=everything[: len(study.given)], evaluations=everything[len(study.given) :])


def _failed_as(runs: Sequence[Evaluation], screened: Sequence[Evaluation]) -> list[Evaluation]:
    pairs = zip(runs, screened, strict=True)
    return [own if own.ok is other.ok else replace(own, ok=other.ok, failure=other.failure) for own, other in pairs]


class OutputsSurrogate(Surrogate):
    """Of the outputs that the formulas read."""

    needs_target = False

    def __init__(self, study: Study, region: Region, reads: Names) -> None:
        super().__init__(without_penalties(study, reads), region)
        self.reads = reads

    @cached_property
    def names(self) -> Names:
        return self.reads


class ValuesSurrogate(OptimizationSurrogate):
    """It models the formulas' values, as if the simulator had returned them."""

    def __init__(self, study: Study, terms: GoalFormulas, region: Region) -> None:
        self.terms, self.region, self.original, target = terms, region, study, study.fidelities.target
        valued = [terms.valued(own, own.request.level == target) for own in study.everything]
        # A failure code may show in an output, and a penalty in a formula. Either fails the run for both.
        valued = _failed_as(valued, self.outputs.study.everything)
        super().__init__(replace(with_runs(study, valued), noise={}), terms.goal, region)
        if any(own is not screened for own, screened in zip(valued, self.study.everything, strict=True)):
            failed = with_runs(study, _failed_as(study.everything, self.study.everything))
            self.outputs = OutputsSurrogate(failed, region, self.outputs.names)

    @cached_property
    def bound(self) -> list[BoundFormula]:
        """The formulas; none while an output that they need has not been seen."""
        names = returned_names(self.original)
        seen = [own for own in self.original.everything if own.names == names]
        runs = [run for own in seen for run in zip(own.outputs[own.ok], own.request.values[own.ok], strict=True)]
        try:
            return [formula.bind(names, self.region.space, runs[-200:]) for formula in self.terms.formulas.values()]
        except MissingOutput:
            return []

    @cached_property
    def outputs(self) -> OutputsSurrogate:
        reads = {name for formula in self.bound for name in formula.reads}
        names = returned_names(self.original)
        return OutputsSurrogate(self.original, self.region, tuple(n for n in names if n in reads) or names[:1])

    @cached_property
    def noisy(self) -> bool | None:
        return self.outputs.noisy

    @cached_property
    def training(self) -> Training:
        """With noise a formula is of the outputs' means, which the mean of its values misses if it curves.

        So the repeats at each point give way to the jackknife's pseudo-values.
        """
        training = super().training
        if not self.noisy or not self.bound:
            return training
        rows, raw, y = usable_rows(self.runs, training.stochastic), self.outputs.runs, training.y.copy()
        complete = np.flatnonzero((training.levels == self.target) & np.isfinite(y).all(axis=1))
        points = np.unique(raw.values[rows[complete]], axis=0, return_inverse=True)[1].ravel()
        for point in np.flatnonzero(np.bincount(points) > 1):
            repeats = complete[points == point]
            outputs, count = raw.outputs[rows[repeats]], len(repeats)
            means = np.vstack([outputs.mean(axis=0), (outputs.sum(axis=0) - outputs) / (count - 1)])
            values = raw.values[rows[repeats[[0] * len(means)]]]
            for j, term in enumerate(self._terms):
                whole, *without = term(means, values)
                pseudo = count * whole - (count - 1) * np.array(without)
                y[repeats, j] = pseudo if np.isfinite(pseudo).all() and np.ptp(y[repeats, j]) else y[repeats, j]
        return replace(training, y=y)

    @cached_property
    def _terms(self) -> list[Term]:
        at = positions_of(self.outputs.names)
        return [Term(own, columns_of(own.reads, at), sign) for own, sign in zip(self.bound, self.signs, strict=True)]

    @cached_property
    def emulator(self) -> Emulator:
        return self.outputs.emulator


class FormulaSurrogate(ValuesSurrogate):
    """It models the outputs."""

    # Outputs are smoother than a score, so fewer runs show their shape.
    start_share = 0.45
    # In rounds, fits to measurements cost 7% more.
    cheap_rounds = False
    plain = False

    @property
    def modelled(self) -> bool:
        if not self.bound or not self.outputs.modelled:
            return False
        # A score needs runs that have the whole of its vector.
        return not np.isnan(self.outputs.training.y).any() or np.isfinite(self._channels.training.y).sum(0).min() >= 2

    @cached_property
    def _channels(self) -> "Channels":
        from mfbo.models.composite import Channels  # It loads GPy.

        return Channels.of(self.outputs.training, bool(self.noisy))

    def gives(self, output: int, level: float) -> bool:
        """The model knows how much of a formula a level reveals."""
        return self.modelled or super().gives(output, level)

    @cached_property
    def model(self) -> Model:
        from mfbo.models.search import SearchModel  # It loads GPy.

        usual = SearchModel(noisy=bool(self.noisy), nugget=self.region.members is not None)
        return self.study.model or default_model(self.outputs.training, usual)

    @cached_property
    def _identity(self) -> State:
        training = self.outputs.training
        about = zlib.crc32(" ".join(self.outputs.names).encode())
        runs = zlib.crc32(training.x.tobytes() + training.y.tobytes())
        return {"model": f"channels of {about} {self.model!r} {self._linked}", "runs": runs}

    @property
    def _linked(self) -> bool:
        """Whether the quick model of all the channels serves, in place of `model` for each."""
        training, fidelities = self.outputs.training, self.study.fidelities
        plain = self.study.model is None and training.gradient is None and len(training) <= MOST_RUNS
        return plain and fidelities.ordered and not fidelities.continuous

    @cached_property
    def _fitted(self) -> tuple["OutputsPosterior", State]:
        from mfbo.models.composite import LinkedLevels, OutputsPosterior, SeparateModels

        outputs, start, channels = self.outputs, self.warm_start, self._channels
        rng = self.study.rng("fit", len(outputs.training))
        if self._linked:
            noisy = [bool(shows_noise(outputs.study, outputs.runs, level)) for level in self.study.fidelities.levels]
            separate = self.region.members is not None and not any(noisy)
            linked = LinkedLevels.fit(channels, noisy, separate, start or {}, rng)
            return OutputsPosterior(outputs.training, channels, linked, not self.noisy), linked.state
        if start is not None and self.memory["runs"] == self._identity["runs"]:
            fit = self.model.restore(channels.training, start)
        else:
            fit = self.model.fit(channels.training, rng, start)
        apart = SeparateModels(fit.outputs, self.target)
        return OutputsPosterior(outputs.training, channels, apart, not self.noisy), fit.state

    @cached_property
    def draws(self) -> FormulaDraws:
        outputs, terms, study = self._fitted[0], self._terms, self.study
        normals = normal_draws(len(outputs.channels.vectors), len(self.outputs.names), study.rng("draws"))
        cheap, runs = [level for level in self.levels if level < self.target], self.outputs.runs
        draws = FormulaDraws(outputs, terms, normals, cheap, floors_of(terms, runs.outputs, runs.values))
        x = study.space.features(self.region.sample(32, study.rng("spread")))
        typical = draws.of_channels(outputs.model.moments(x, []).centre, outputs.remainder(x), x)
        return replace(draws, terms=[self._ranged(j, term, typical[j, 0]) for j, term in enumerate(terms)])

    def _ranged(self, position: int, term: Term, typical: Array) -> Term:
        """With a range that spans its `typical` values, its limits and its best run, and as much again each way."""
        limits, typical = np.array(self.limits.get(position, (-np.inf, np.inf))), typical[np.isfinite(typical)]
        best = np.nanmin(self.runs.outputs[self.runs.levels == self.target, position] * term.sign, initial=np.inf)
        marks = np.array([*(np.quantile(typical, [0.1, 0.9]) if len(typical) else []), *limits, best])
        marks = marks[np.isfinite(marks)] if np.isfinite(marks).any() else np.zeros(1)
        reach = np.ptp(marks) or np.abs(marks).max() or 1.0
        low, high = marks.min() - reach, marks.max() + reach
        unwanted = low if limits[1] == np.inf > -limits[0] else high
        # A run just past a limit is worthless, so the model's last digits are not relied on there.
        resolution = 1e-5 if position in self.limits and term.formula.reads else 1e-9
        return replace(term, low=low, high=high, unwanted=unwanted, least_std=resolution * reach)

    @cached_property
    def fit(self) -> Fit:
        return Fit(self.draws.posteriors, self._fitted[1])

    @cached_property
    def posteriors(self) -> Sequence[FormulaPosterior]:
        """With nothing left to learn from pending runs, nor where a level has failed to give what it usually does."""
        runs, pending = self.outputs.runs, self.study.pending
        known, lost = np.isfinite(runs.outputs), ~self.runs.ok
        for level in np.unique(runs.levels):
            rows = runs.levels == level
            lost[rows] |= (known[rows] < known[rows].any(axis=0)).any(axis=1)
        values = np.vstack([*(request.values for request in pending), runs.values[lost]])
        levels = np.concatenate([*(np.full(len(request), request.level) for request in pending), runs.levels[lost]])
        return (
            self.draws.condition(self.study.space.features(values), levels) if len(values) else self.draws
        ).posteriors

    @cached_property
    def recommendations(self) -> Array:
        found = super().recommendations
        if self.objective_count > 1:
            return found
        both = np.vstack([found, polished(self.draws, self.region, found[0], self.limits, self.spreads[0])])
        # The polished point gives up a little to keep inside the limits.
        allowance = 0.05 * bool(self.limits) * np.arange(len(both))
        return both[[(self.merits(both)[:, 0] + allowance).argmax()]]
