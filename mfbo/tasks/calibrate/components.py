"""Reduce many residuals to a few components: residuals = offset + basis c (after Higdon et al., 2008).

The principal components are those of the runs near the best fit, where accuracy counts. One more lies along what they
leave of the best fit's own residual, which makes the likelihood right to first order in everything left out.
"""

from dataclasses import dataclass

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.basis import Basis

#: What is left out may vary by this many standard deviations of the noise.
NEGLIGIBLE = 0.2


@dataclass(frozen=True, eq=False)
class Components:
    #: (m, k), with orthonormal columns once each row is divided by its `noise`.
    basis: Array
    offset: Array  # (m,)
    #: (m,): the typical standard deviation of the noise on each residual.
    noise: Array
    #: (m,): the variance of what is left out, near the best fit.
    remainder: Array
    #: The least that the last component can be, if it lies along the best fit's residual; otherwise zero.
    irreducible: float = 0.0

    @property
    def projection(self) -> Array:
        """(m, k): residuals to components."""
        return self.basis / self.noise[:, None] ** 2

    def bounded(self, means: Array, variances: Array) -> tuple[Array, Array]:
        """An emulator's (n, k) moments, held to what a simulator could do.

        The best fit's residual is mostly the measurements' own noise, which no input can explain. Far from its runs
        an emulator would claim to, and gain half a nat for each measurement.
        """
        if not self.irreducible:
            return means, variances
        last = np.maximum(means[:, -1], self.irreducible)
        most = (last / self.irreducible) ** 2 - 1
        return np.column_stack([means[:, :-1], last]), np.column_stack(
            [variances[:, :-1], np.minimum(variances[:, -1], most)]
        )


def reduce(residuals: Array, moves: Array, best: int, noise: Array, inputs: int) -> Components:
    """From the runs' `residuals` (n, m), and `moves`: the same, less those of each level's run nearest the `best`."""
    count = len(noise)
    if count <= inputs + 2:
        return Components(np.diag(noise), np.zeros(count), noise, np.zeros(count))
    moves, centre = moves / noise, residuals[best] / noise
    distances = np.linalg.norm(moves, axis=1)
    # Far runs count by their direction alone. The posterior itself spans a few standard deviations per input.
    shrunk = moves / np.hypot(1, distances / (3 * np.sqrt(inputs)))[:, None]
    basis = Basis.of(shrunk)
    leading = basis.leading(int(np.clip(basis.count_for(NEGLIGIBLE**2), 1, max(inputs + 4, 8))))
    basis, irreducible = leading.including(centre), 0.0
    kept = basis.directions.copy() if len(basis) else np.eye(1, count)
    if len(basis) > len(leading):
        kept[-1] *= np.sign(kept[-1] @ centre)
        # Noise alone leaves a residual as long as the root of its dimensions, give or take less than one.
        irreducible = max(min(kept[-1] @ centre, np.sqrt(count - len(leading))) - 1, 0.0)
    remainder = ((shrunk - shrunk @ kept.T @ kept) ** 2).mean(axis=0) * noise**2
    return Components(noise[:, None] * kept.T, noise * (centre - centre @ kept.T @ kept), noise, remainder, irreducible)
