"""A space split into the inputs that are chosen and those that are uncertain."""

from typing import Any

import numpy as np
from scipy.stats import qmc

from mfbo.arrays import Array
from mfbo.space import Distribution, Fixed, Space
from mfbo.space.copula import Copula, Correlations
from mfbo.space.region import Region
from mfbo.tasks.uncertain import past_the_tails


class SplitRegion(Region):
    """A design is a row of values with each uncertain input at its median. `designs` holds those that are allowed.

    Its own points spread the uncertain inputs evenly, out to about `reach` standard deviations.
    """

    def __init__(self, space: Space, constraints: Any, correlations: Correlations, reach: float) -> None:
        super().__init__(space, constraints)
        variables = dict(zip(space.names, space.variables, strict=True))
        medians = {
            name: Fixed(float(v.frozen.median())) for name, v in variables.items() if isinstance(v, Distribution)
        }
        chosen = {name: variable for name, variable in variables.items() if name not in medians}
        if not any(variable.size > 1 for variable in chosen.values()):
            raise ValueError(
                "Every input is a distribution or fixed, so there is nothing to choose. Give some input bounds, or "
                "use mfbo.integrate for a mean and mfbo.reliability for a probability."
            )
        for name in chosen.keys() & {name for row in correlations.rows for name in row[:2]}:
            raise ValueError(f"correlations names {name!r}, which is chosen. Only distributions can be correlated.")
        self.uncertain = np.array([name in medians for name in space.names])
        self.chosen = Space(chosen, space.named)
        self.designs = Region(Space(variables | medians, space.named), constraints)
        self.copula = Copula(Space(variables | dict.fromkeys(chosen, Fixed(0.0)), space.named), correlations)
        self._medians = self.copula.values(np.zeros((1, self.copula.dim)))
        self._half_width, self._farthest = np.sqrt(3 + reach**2 / self.copula.dim), max(reach + 1, 3.0)
        if not self.constraints.allow(self.sample(256, np.random.default_rng(0))).all():
            raise ValueError(
                "input_constraints depend on an uncertain input, which nobody can hold to them. "
                "Write that limit in constraints, with chance=."
            )

    def joined(self, designs: Array, scenarios: Array) -> Array:
        """Values with the chosen inputs of `designs` and the uncertain ones of `scenarios`, which broadcast."""
        return np.where(self.uncertain, scenarios, designs).reshape(-1, self.space.dim)

    def designs_of(self, values: Array) -> Array:
        return self.joined(values, self._medians)

    def allows(self, values: Array) -> Array:
        return self.space.contains(values) & self.designs.allows(self.designs_of(values))

    def moved(self, designs: Array, steps: Array) -> Array:
        """Allowed designs about `steps` away in the unit cube. One that cannot move stays."""
        unit = self.designs.space.to_unit(designs)
        if len(found := self.designs.admit(unit + steps, unit)) == len(designs):
            return found
        each = (self.designs.admit((own + step)[None], own[None]) for own, step in zip(unit, steps, strict=True))
        return np.array([own[0] if len(own) else design for own, design in zip(each, designs, strict=True)])

    def _spread(self, designs: Array, points: Array) -> Array:
        return self.joined(np.resize(designs, (len(points), self.space.dim)), self.copula.values(points))

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        points = self._half_width * rng.uniform(-1, 1, (count, self.copula.dim))
        return self._spread(self.designs.sample(count, rng), points)

    def design(self, count: int, rng: np.random.Generator) -> Array:
        dim = self.copula.dim
        points = self._half_width * (2 * qmc.LatinHypercube(dim, seed=rng).random(count) - 1)
        return self._spread(self.designs.design(count, rng), past_the_tails(points, self._farthest))
