"""Find the posterior by tempering on the cheapest level that agrees with the target.

At every stage a few particles are also run at the target. They refit the cheap level's error model, so that its bias
cannot lead the particles astray or drop a mode. If it still disagrees, the next level takes over; so it does
wherever a cheap run fails or has zero density.
"""

import numpy as np

from mfbo.arrays import Array
from mfbo.samplers.correction import Correction
from mfbo.samplers.hierarchy import Asking, Hierarchy, Particles
from mfbo.samplers.mixture import accepts, forgetting, spread_out, tuned
from mfbo.samplers.modes import count_modes
from mfbo.samplers.tempering import (
    MOST_STAGES,
    effective_size,
    guide,
    log_ratio,
    most_moves,
    next_power,
    normalised,
    resampled,
)

#: A warm-up takes about this many runs per particle.
RUNS_PER_PARTICLE = 20
#: A level is left when its weights and the target's overlap by less than this, after so many sets of probes.
AGREEMENT, ATTEMPTS = 0.8, 3
MOST_EARLIER = 64
OVERDRAFT = 6


def fewest_particles(dim: int) -> int:
    return 24 + 8 * dim


def least_cost(dim: int, cheapest: float, target: float) -> float:
    """About what the smallest warm-up costs."""
    return RUNS_PER_PARTICLE * (fewest_particles(dim) + 20) * cheapest + 80 * target


class WarmUp:
    """It aims to spend `allowance`, and gives up at `OVERDRAFT` times that. So many `modes` are known already."""

    def __init__(self, hierarchy: Hierarchy, allowance: float, rng: np.random.Generator, modes: int = 1) -> None:
        self.hierarchy, self.allowance, self.rng = hierarchy, allowance, rng
        self.level, self.step, self.power = 0, 1.0, 0.0
        self.corrections = [Correction()] * len(hierarchy.guesses)
        self.particles = hierarchy.points(np.empty((0, hierarchy.dim)))
        #: Points that were run at the target too, oldest first.
        self.probes = self.particles
        self._cost_each, self.modes = hierarchy.costs[0], modes
        self._spent_before = hierarchy.spent.sum()

    @property
    def _spent(self) -> float:
        return self.hierarchy.spent.sum() - self._spent_before

    def _count(self) -> int:
        """How many particles the rest of the allowance can carry. A small swarm loses modes, so it may overdraw."""
        spent, fewest = self._spent, fewest_particles(self.hierarchy.dim)
        each = 0.7 * RUNS_PER_PARTICLE * self._cost_each
        overdrawn = np.clip(1.5 * (OVERDRAFT * self.allowance - spent) / each, fewest, fewest + 60)
        count = np.clip((self.allowance - spent) / each, overdrawn, 200 + 2 * fewest)
        # Each mode needs particles enough to show its shape, and to survive resampling.
        return int(max(count, min(self.modes * fewest / 1.5, (OVERDRAFT * self.allowance - spent) / each * 3)))

    def _evaluate(self, points: Particles) -> Asking[Array]:
        """The log likelihood by the working level, or else by the first above it that gives one."""
        hierarchy, values = self.hierarchy, np.full(len(points), -np.inf)
        for level in range(self.level, hierarchy.target + 1):
            if (lacking := np.isneginf(values)).any():
                yield from hierarchy.run(points, level, lacking)
                values[lacking] = hierarchy.values(points[lacking], level, self.corrections[level])
        return values

    def _draw(self, z: Array) -> Asking[tuple[Particles, Array]]:
        points, before = self.hierarchy.points(z), self.hierarchy.spent.sum()
        values = yield from self._evaluate(points)
        self._cost_each = max((self.hierarchy.spent.sum() - before) / len(z), 1e-300)
        return points, values

    def _from_prior(self) -> Asking[None]:
        """Particles of positive density, drawn a few at a time, since any of them may cost a run at the target."""
        while len(self.particles) < self._count():
            points, values = yield from self._draw(self.rng.standard_normal((32, self.hierarchy.dim)))
            self.particles = Particles.join([self.particles, points[np.isfinite(values)]])
            if len(self.particles) > self.hierarchy.dim + 2 and self._spent > 2 * self.allowance:
                return

    def _agrees(self, held: Array) -> Asking[bool]:
        """Refit the error model on particles that are run at the target, more of them while it disagrees."""
        hierarchy, particles = self.hierarchy, self.particles
        # A point that came twice would predict itself.
        earlier = self.probes[~np.isin(self.probes.z[:, 0], particles.z[:, 0])][-MOST_EARLIER:]
        size = int(np.clip(self.allowance / hierarchy.costs[-1] / 20, 10, 32))
        order = spread_out(particles.z[:, : hierarchy.inputs], ATTEMPTS * size, self.rng)
        yield from hierarchy.run(earlier, self.level)
        for attempt in range(1, ATTEMPTS + 1):
            rows = order[: attempt * size]
            for level in (self.level, hierarchy.target):
                yield from hierarchy.run(particles, level, np.isin(np.arange(len(particles)), rows))
            self.probes = Particles.join([earlier, particles[rows]])
            self.corrections[self.level], cheap = hierarchy.correct(self.probes, self.level, len(rows))
            exact = hierarchy.values(particles[rows], hierarchy.target)
            if (finite := np.isfinite(exact)).any():
                power = next_power(exact[finite], self.power * exact[finite], self.power)
                cheap = np.where(np.isfinite(cheap), cheap, exact)
                believed, true = (normalised(power * values - held[rows]) for values in (cheap, exact))
                # One probe may be all that stands for a mode.
                slighted = (true > 0.3 / len(rows)) & (believed < true / 4)
                if np.minimum(believed, true).sum() > AGREEMENT and not slighted.any():
                    return True
        return False

    def run(self) -> Asking[None]:
        hierarchy = self.hierarchy
        yield from self._from_prior()
        held = np.zeros(len(self.particles))
        for _ in range(MOST_STAGES):
            while self.level < hierarchy.target and not (yield from self._agrees(held)):
                self.level += 1
                self._cost_each = hierarchy.costs[self.level]
                rows = self.rng.permutation(len(self.particles))[: self._count()]
                self.particles, held = self.particles[rows], held[rows]
            values = yield from self._evaluate(self.particles)
            if not (alive := np.isfinite(values)).any():
                # The target has ruled out all that the cheap levels favoured.
                self.level, self.power, self.particles = hierarchy.target, 0.0, self.particles[alive]
                yield from self._from_prior()
                held = np.zeros(len(self.particles))
                continue
            self.particles, values, held = self.particles[alive], values[alive], held[alive]
            finishing = self.power == 1
            # A new error model or level may suit the particles better at a lower power.
            if effective_size(self.power * values - held) < len(held) / 4:
                powers = self.power * 0.5 ** np.arange(12)
                self.power, finishing = max(powers, key=lambda power: effective_size(power * values - held)), False
            else:
                self.power = next_power(values, held, self.power)
            held = yield from self._renew(values, normalised(self.power * values - held))
            # A cheap level takes one more stage, with its error model fitted to the posterior itself.
            if (
                finishing
                or (self.power == 1 and self.level == hierarchy.target)
                or self._spent > OVERDRAFT * self.allowance
            ):
                return

    def _renew(self, values: Array, weights: Array) -> Asking[Array]:
        """Resample the particles and move them. Returns their log likelihood times the power."""
        self.modes = max(count_modes(self.particles.z), self.modes)
        mixture, rows = guide(self.particles.z, weights, self.rng), resampled(weights, self._count(), self.rng)
        self.particles, values, forgotten = self.particles[rows], values[rows], 0.0
        power = max(self.power, 1e-300)
        for _ in range(most_moves(self.hierarchy.dim)):
            proposed, there = yield from self._draw(mixture.move(self.particles.z, self.step, self.rng))
            here = power * values + log_ratio(mixture, self.particles.z)
            taken = accepts(power * there + log_ratio(mixture, proposed.z), here, self.rng)
            self.particles, values = self.particles.replaced(taken, proposed), np.where(taken, there, values)
            forgotten += taken.mean() * forgetting(self.step)
            self.step = tuned(self.step, taken.mean())
            if forgotten > 0.6:
                break
        return self.power * values
