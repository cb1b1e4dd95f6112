"""Sample a free likelihood with emcee, from particles that have already found its modes."""

from typing import Any

import numpy as np

from mfbo.arrays import Array
from mfbo.samplers.mixture import GaussianMixture, best_mixture, log_prior
from mfbo.samplers.tempering import LogLikelihood

WALKERS = 32
PILOT = 30
#: Walkers stop once each has moved this often on average, or after `MOST_STEPS`.
MOVES = 110
MOST_STEPS = 1500


def sample_ensemble(log_likelihood: LogLikelihood, particles: Array, rng: np.random.Generator) -> Array:
    """(walkers, draws, dim), after a pilot run that is dropped."""
    walkers = max(WALKERS, 2 * particles.shape[1] + 2)
    start = particles[rng.integers(len(particles), size=walkers)]
    pilot = _run(log_likelihood, start, best_mixture(particles, rng), PILOT, rng)
    mixture = best_mixture(np.vstack([particles, *pilot[:, PILOT // 3 :]]), rng)
    moving = (np.diff(pilot[..., 0]) != 0).mean()
    # Walkers that seldom move also move less far.
    steps = int(min(MOVES * 0.7 / max(moving, 0.01) ** 2, MOST_STEPS))
    return _run(log_likelihood, pilot[:, -1], mixture, steps, rng)[:, :: steps // 400 + 1]


def _run(
    log_likelihood: LogLikelihood, start: Array, mixture: GaussianMixture, steps: int, rng: np.random.Generator
) -> Array:
    import emcee

    mixture = mixture.defended()

    def along_mixture(step: float) -> Any:
        def propose(z: Array, _: Any) -> tuple[Array, Array]:
            proposed = mixture.move(z, step, rng)
            return proposed, mixture.log_density(z) - mixture.log_density(proposed)

        return emcee.moves.MHMove(propose)

    # With a backend that has a random state, emcee does not look at NumPy's global one.
    backend = emcee.backends.Backend()
    backend.reset(*start.shape)
    backend.random_state = np.random.RandomState(rng.integers(2**32)).get_state()
    sampler = emcee.EnsembleSampler(
        *start.shape,
        lambda z: log_prior(z) + log_likelihood(z),
        moves=[(along_mixture(1.0), 0.8), (along_mixture(0.5), 0.12), (emcee.moves.DEMove(), 0.08)],
        vectorize=True,
        backend=backend,
    )
    sampler.run_mcmc(start, steps, skip_initial_state_check=True)
    return sampler.get_chain().transpose(1, 0, 2)
