"""What the tasks with uncertain inputs share: outputs that formulas read, the model, and a simulator's own scatter."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, Protocol, TypeVar

import numpy as np

from mfbo.arrays import Array
from mfbo.formulas import BoundFormula, Formula, MissingOutput, TextFormula, is_expression
from mfbo.gp.training import Training
from mfbo.models import Fit, Model
from mfbo.records import SINGLE_OUTPUT, output_names
from mfbo.space import Space
from mfbo.space.region import Region
from mfbo.tasks.penalties import without_penalties
from mfbo.tasks.study import Study
from mfbo.tasks.surrogate import Surrogate

Term = TypeVar("Term")


def bound(key: str | Formula, names: tuple[str, ...], space: Space, alone: bool = True) -> BoundFormula:
    """An output's name or a formula, on the outputs `names`. If it is `alone`, any name means a bare number."""
    if isinstance(key, Formula):
        return key.bind(names, space)
    bare = alone and names == (SINGLE_OUTPUT,) and not is_expression(key) and key not in space.names
    return TextFormula(SINGLE_OUTPUT if bare else key).bind(names, space)


def served(keys: Iterable[str | Formula], names: tuple[str, ...], space: Space, alone: bool = True) -> tuple[str, ...]:
    """The outputs that are read by those of `keys` for which `names` are enough."""
    reads: list[str] = []
    for key in keys:
        with suppress(MissingOutput):
            reads += bound(key, names, space, alone).reads
    return tuple(dict.fromkeys(reads))


def past_the_tails(points: Array, farthest: float) -> Array:
    """A design in normal coordinates, with each input's extremes moved out to `farthest`, if it has runs to spare.

    A model vouches for nothing beyond the range of its runs.
    """
    points, columns = points.copy(), range(points.shape[1])
    if len(points) > 2 * len(columns) + 2:
        points[points.argmin(axis=0), columns], points[points.argmax(axis=0), columns] = -farthest, farthest
    return points


class Wanted(Protocol[Term]):
    def bind(self, names: tuple[str, ...], space: Space) -> tuple[tuple[str, ...], list[Term]]:
        """The outputs to model, of a simulator that has returned `names`, and the limits or criteria on them."""

    def cheap_needs(self, names: tuple[str, ...], space: Space) -> tuple[str, ...]:
        """What a cheap level must give: the outputs of each formula that it can serve, and there must be one."""


class UncertainSurrogate(Surrogate, Generic[Term]):
    """It models the outputs that what is `wanted` reads."""

    cheap_runs = 300

    def __init__(self, study: Study, region: Region, wanted: Wanted[Term]) -> None:
        super().__init__(study, region)
        self.wanted = wanted
        self.study = without_penalties(study, self.names)

    @cached_property
    def _bound(self) -> tuple[tuple[str, ...], list[Term]]:
        """There are no terms until every output that they use has been seen, as a cheap level may lack some."""
        seen, space = Surrogate(self.study, self.region).names, self.study.space
        everything = output_names([e for e in self.study.everything if e.ok.any()])
        at_target = any(e.request.level == self.target and e.ok.any() for e in self.study.evaluations)
        for names in filter(None, [seen, everything] if at_target else [everything, seen]):
            with suppress(ValueError):
                return self.wanted.bind(names, space)
        return self.wanted.cheap_needs(seen, space) if seen else (), []

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self._bound[0]

    @property
    def terms(self) -> list[Term]:
        return self._bound[1]

    @property
    def modelled(self) -> bool:
        return bool(self.terms) and super().modelled

    @property
    def usual_model(self) -> Model:
        from mfbo.models.trend import TrendCoKriging  # It loads GPy.

        return TrendCoKriging()


@dataclass(frozen=True, eq=False)
class Scatter:
    """A stochastic simulator's runs about their mean, as s (u + g (u² - 1) / 6) for a standard normal u per output.

    That is Cornish and Fisher's expansion for the standard deviation s and the skewness g. Each u is one more
    coordinate, after the inputs', so rare events are found and sampled in the same way.
    """

    #: (outputs,) each, or empty for a simulator that is not stochastic.
    deviations: Array
    skews: Array
    #: The degrees of freedom that they were estimated with.
    freedom: Array

    @staticmethod
    def of(fit: Fit, training: Training) -> "Scatter":
        if not training.stochastic:
            return NO_SCATTER
        target = training.fidelities.target
        runs, deviations = training.rows(training.levels == target), np.sqrt(fit.noise_variances(target)) + 1e-100
        means, variances = fit.moments(runs.x, target)
        # A run's leverage is the share of its own scatter that the fit has taken up.
        left = np.where(np.isnan(runs.y), 0, np.clip(1 - variances / deviations**2, 0, 1))
        freedom = np.maximum(left.sum(axis=0), 1)
        # The skewness has a standard normal prior, which is worth six runs.
        return Scatter(deviations, np.nansum(((runs.y - means) / deviations) ** 3, axis=0) / (freedom + 6), freedom)

    def __len__(self) -> int:
        return len(self.freedom)

    def at(self, points: Array, outputs: int) -> Array:
        """(..., n, outputs), at (n, dim) coordinates."""
        if not len(self):
            return np.zeros((len(points), outputs))
        u = points[:, -outputs:]
        return self.deviations * (u + self.skews * (u**2 - 1) / 6)

    def variances(self, points: Array, outputs: int) -> Array:
        """(n, outputs): about what the errors of s and g leave in `at`."""
        if not len(self):
            return np.zeros((len(points), outputs))
        u = points[:, -outputs:]
        return self.deviations**2 * (u**2 / (2 * self.freedom) + (u**2 - 1) ** 2 / (6 * self.freedom + 36))

    def drawn(self, count: int, rng: np.random.Generator) -> "Scatter":
        """With a first axis of draws from the posterior of s and g."""
        shape = count, 1, len(self)
        deviations = self.deviations * np.sqrt(self.freedom / rng.chisquare(self.freedom, shape))
        return Scatter(deviations, rng.normal(self.skews, np.sqrt(6 / (self.freedom + 6)), shape), self.freedom)


NO_SCATTER = Scatter(*np.empty((3, 0)))
