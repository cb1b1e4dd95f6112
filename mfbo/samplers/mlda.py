"""Multilevel delayed acceptance: Lykkegaard, Dodwell, Fox, Mingas and Scheichl (2023).

A subchain at one level proposes its end z' to the level above, which accepts it with probability

    min(1, p_above(z') p_below(z) / (p_above(z) p_below(z'))).

So the top chain samples the target's posterior whatever the cheap densities are, provided that they are positive
wherever it is. Each is made so by a floor, and some steps skip the cheap levels altogether. The mixture, the error
models and the route are fixed for epochs that grow geometrically, so adaptation dies away.
"""

from dataclasses import dataclass

import numpy as np

from mfbo.arrays import Array
from mfbo.samplers.correction import MOST_RUNS, Correction
from mfbo.samplers.hierarchy import Asking, Hierarchy, Particles
from mfbo.samplers.mixture import GaussianMixture, accepts, best_mixture, distinct, fit_mixture, tuned
from mfbo.samplers.modes import count_modes, unseen_modes
from mfbo.samplers.routes import Route, acceptance, best_route
from mfbo.samplers.tempering import log_ratio, normalised
from mfbo.samplers.warmup import WarmUp

#: The least that a cheap level's weight can be, as a share of its typical weight.
FLOOR = 0.01
#: The share of steps that skip the cheap levels; and, where moves must be short, of those that try a jump.
DIRECT, JUMPS = 0.04, 0.05
#: The share of proposals that follow the start's modes, if it found several.
RECALLED = 0.15
#: Warm-ups are repeated while more modes than the first may be unseen, within the second times the allowance.
MOST_UNSEEN, MOST_WARM_UP = 0.03, 7.5
FIRST_EPOCH = 8
GROWTH = 1.7


@dataclass(frozen=True, eq=False)
class CheapDensity:
    """q * (w / typical w + floor)^trust, where w = prior * corrected likelihood / q. A failed run counts as typical."""

    correction: Correction
    typical: float
    trust: float

    def log_weight(self, raw: Array, worked: Array) -> Array:
        return self.trust * np.where(worked, np.logaddexp(raw - self.typical, np.log(FLOOR)), 0.0)


@dataclass(frozen=True, eq=False)
class Walkers:
    """Points, with the log of density / q at each level where they have been weighed."""

    points: Particles
    log_ratio: Array  # (n,)
    weights: Array  # (n, levels)

    def replaced(self, taken: Array, other: "Walkers") -> "Walkers":
        return Walkers(
            self.points.replaced(taken, other.points),
            np.where(taken, other.log_ratio, self.log_ratio),
            np.where(taken[:, None], other.weights, self.weights),
        )

    def __getitem__(self, rows: slice) -> "Walkers":
        return Walkers(self.points[rows], self.log_ratio[rows], self.weights[rows])


class MLDA:
    """`chains` chains that advance in step. `run` never ends; `states` holds the top chains so far."""

    def __init__(self, hierarchy: Hierarchy, chains: int, rng: np.random.Generator) -> None:
        self.hierarchy, self.chains, self.rng = hierarchy, chains, rng
        self.states: list[Particles] = []
        #: The best picture of the posterior until there are states.
        self.particles = np.empty((0, hierarchy.dim))
        self.mixture, self.step = GaussianMixture.standard(hierarchy.dim), 1.0
        self.route = Route((hierarchy.target,), ())
        self.densities: list[CheapDensity] = []
        #: Runs at the target whose outputs had zero density.
        self.impossible = 0
        #: How many separate modes the warm-up met, and whether it had to end while others might be unseen.
        self.modes, self.may_lack_modes = 1, False
        levels = hierarchy.target + 1
        self._paired = hierarchy.points(self.particles)
        # By (level below, level above), with the mixture as the last row.
        self._tried, self._taken = np.zeros((2, levels + 1, levels))
        self._expected, self._discounts = np.ones((2, levels + 1, levels))

    def run(self, allowance: float, particles: Array | None = None) -> Asking[None]:
        """Start from `particles`, or else from a warm-up that aims to spend `allowance`."""
        hierarchy = self.hierarchy
        while True:
            if particles is None:
                start = yield from self._warm_up(allowance)
            else:
                start = hierarchy.points(particles)
            self.particles = start.z
            survey = start[self.rng.permutation(np.unique(start.z[:, 0], return_index=True)[1])[: 2 * self.chains]]
            yield from hierarchy.run(survey, hierarchy.target)
            survey = survey[np.isfinite(hierarchy.values(survey, hierarchy.target))]
            if len(survey):
                break
            particles = None
        yield from self._adapt(survey, self.particles)
        # Weights are softened: the start need only avoid what the target rules out, and should keep every mode.
        weights = hierarchy.values(survey, hierarchy.target) + log_ratio(self.mixture, survey.z)
        order = np.argsort(-np.log(normalised(weights / 2) + 1e-300) - self.rng.gumbel(size=len(survey)))
        current, length = survey[np.resize(order, self.chains)], float(FIRST_EPOCH)
        hierarchy.purpose = "chain"
        while True:
            walkers = self._walkers(current)
            for _ in range(int(length)):
                walkers = yield from self._advance(walkers)
                self.states.append(walkers.points)
            yield from self._adapt(*self._experience(int(length)))
            current, length = walkers.points, length * GROWTH

    def _warm_up(self, allowance: float) -> Asking[Particles]:
        """Particles from the posterior.

        Where there are several modes, tempering loses one now and then by chance. So it is repeated until a mode is
        unlikely to have been lost every time, for as long as another can be afforded.
        """
        hierarchy, found = self.hierarchy, list[Particles]()
        while True:
            warm_up = WarmUp(hierarchy, allowance, self.rng, self.modes)
            yield from warm_up.run()
            if found and warm_up.power < 1:
                return Particles.join(found)
            found.append(warm_up.particles)
            kept = count_modes(Particles.join(found).z)
            self._paired, self.modes = warm_up.probes, max(kept, warm_up.modes)
            # Among more than two modes, two searches too often lose the same one.
            self.may_lack_modes = len(found) < 3 <= kept or unseen_modes([own.z for own in found]) > MOST_UNSEEN
            if not self.may_lack_modes or hierarchy.spent.sum() * (1 + 1.5 / len(found)) > MOST_WARM_UP * allowance:
                return Particles.join(found)

    def _experience(self, epoch: int) -> tuple[Particles, Array]:
        """Some distinct states of the last epoch, and the points that the next mixture should describe."""
        latest = Particles.join(self.states[-epoch :: epoch // 64 + 1])
        rows = self.rng.permutation(np.unique(latest.z[:, 0], return_index=True)[1])
        z = np.concatenate([state.z for state in self.states[len(self.states) // 5 :]])
        if len(np.unique(z[:, 0])) < 2 * len(self.particles):
            z = np.vstack([z, self.particles])
        return latest[rows[: int(np.clip(epoch * self.chains / 8, 16, 128))]], z

    def _adapt(self, survey: Particles, z: Array) -> Asking[None]:
        """Fit the mixture to `z`, and the cheap densities and the route to a `survey` of the target's states."""
        hierarchy, target = self.hierarchy, self.hierarchy.target
        self.mixture = self._with_every_mode(best_mixture(z, self.rng)).defended()
        for level in range(target):
            yield from hierarchy.run(survey, level)
        self._paired = Particles.join([self._paired[-MOST_RUNS:], survey])
        ratio = log_ratio(self.mixture, survey.z)
        exact, weights, self.densities = ratio + hierarchy.values(survey, target), [], []
        for level in range(target):
            correction, held_out = hierarchy.correct(self._paired, level, len(survey))
            raw, worked = ratio + held_out, survey.worked(level)
            typical = float(np.median(raw[np.isfinite(raw)])) if np.isfinite(raw).any() else 0.0
            choices = [CheapDensity(correction, typical, trust) for trust in (1.0, 0.7, 0.4)]
            self.densities.append(max(choices, key=lambda density: acceptance(density.log_weight(raw, worked) - exact)))
            weights.append(self.densities[-1].log_weight(raw, worked))
        weights += [exact, np.zeros(len(survey))]
        # The survey cannot see mass that a cheap level has elsewhere; the last epoch's rejections can.
        seen = np.minimum((self._taken + 5) / (self._expected * self._tried + 5), 1.0)
        self._discounts = np.where(self._tried > 0, seen, np.sqrt(self._discounts))
        self._expected = np.array([[acceptance(below - above) for above in weights[:-1]] for below in weights])
        self._tried[:], self._taken[:] = 0, 0
        costs = np.where([survey.worked(level).any() for level in range(target + 1)], hierarchy.costs, np.inf)
        self.route = best_route(self._expected * self._discounts, costs, self.step)

    def _with_every_mode(self, fitted: GaussianMixture) -> GaussianMixture:
        """A mode that the start found stays on offer, even if no chain has been there lately."""
        if count_modes(self.particles) < 2:
            return fitted
        each = fit_mixture(*distinct(self.particles), self.rng, components=1).levelled()
        return GaussianMixture.join((1 - RECALLED, fitted), (RECALLED, each))

    def _walkers(self, points: Particles) -> Walkers:
        return Walkers(points, log_ratio(self.mixture, points.z), np.full(points.known.shape, np.nan))

    def _weigh(self, walkers: Walkers, level: int) -> Asking[None]:
        rows = np.isnan(walkers.weights[:, level])
        if not rows.any():
            return
        yield from self.hierarchy.run(walkers.points, level, rows)
        points, ratio = walkers.points[rows], walkers.log_ratio[rows]
        if level == self.hierarchy.target:
            values = self.hierarchy.values(points, level)
            self.impossible += int((np.isneginf(values) & points.worked(level)).sum())
            walkers.weights[rows, level] = ratio + values
        else:
            density = self.densities[level]
            raw = ratio + self.hierarchy.values(points, level, density.correction)
            walkers.weights[rows, level] = density.log_weight(raw, points.worked(level))

    def _advance(self, walkers: Walkers) -> Asking[Walkers]:
        """One step of every top chain. Its kind is drawn without regard to the states, which keeps it reversible."""
        route, step, draw = self.route, self.step, self.rng.random()
        if draw < DIRECT:
            route, step = Route((self.hierarchy.target,), ()), 1.0 if draw < DIRECT / 2 else min(step, 0.5)
        elif draw < DIRECT + JUMPS:
            step = 1.0
        for level in route.levels:
            yield from self._weigh(walkers, level)
        usual = draw >= DIRECT + JUMPS
        return (yield from self._subchain(walkers, Route(route.levels, (*route.lengths, 1)), step, usual))

    def _subchain(self, current: Walkers, route: Route, step: float, usual: bool) -> Asking[Walkers]:
        """`route.lengths[-1]` steps at the last of `route.levels`."""
        level, length = route.levels[-1], route.lengths[-1]
        if len(route.levels) == 1:
            return (yield from self._coarsest(current, level, length, step, usual))
        lower = Route(route.levels[:-1], route.lengths[:-1])
        below = lower.levels[-1]
        for _ in range(length):
            proposed = yield from self._subchain(current, lower, step, usual)
            yield from self._weigh(proposed, level)
            gains = (walkers.weights[:, level] - walkers.weights[:, below] for walkers in (proposed, current))
            taken, moved = (
                accepts(next(gains), next(gains), self.rng),
                proposed.points.z[:, 0] != current.points.z[:, 0],
            )
            self._tried[below, level] += moved.sum()
            self._taken[below, level] += (taken & moved).sum()
            current = current.replaced(taken, proposed)
        return current

    def _coarsest(self, current: Walkers, level: int, length: int, step: float, usual: bool) -> Asking[Walkers]:
        # Independent draws do not depend on the state, so a whole subchain's can be run at once.
        together, count, accepted = length if step >= 1 else 1, self.chains, 0
        for _ in range(length // together):
            z = self.mixture.move(np.tile(current.points.z, (together, 1)), step, self.rng)
            drawn = self._walkers(self.hierarchy.points(z))
            yield from self._weigh(drawn, level)
            for start in range(0, len(z), count):
                proposed = drawn[start : start + count]
                taken = accepts(proposed.weights[:, level], current.weights[:, level], self.rng)
                current, accepted = current.replaced(taken, proposed), accepted + int(taken.sum())
        if step >= 1:
            self._tried[-1, level] += length * count
            self._taken[-1, level] += accepted
        if usual:
            self.step = tuned(self.step, accepted / (length * count), 1 / np.sqrt(len(self.states) + 4))
        return current
