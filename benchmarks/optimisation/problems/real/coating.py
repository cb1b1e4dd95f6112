"""Refining a textbook anti-reflection coating with tmm's transfer matrices. The ranges are centred on that design."""

import numpy as np

from benchmarks.optimisation.problem import Problem, refined

#: Magnesium fluoride and titania in turn, from the air inwards, on crown glass.
INDICES = [1.0, 1.38, 2.3, 1.38, 2.3, 1.38, 2.3, 1.52]
BASELINE_NANOMETRES = np.array([100, 35, 20, 65, 35, 15])
#: Each is (polarisation, degrees of incidence).
NORMAL, CONE = [("s", 0)], [("s", 0), ("s", 35), ("p", 35)]


def reflectance(nanometres: np.ndarray, sampling: tuple[int, list[tuple[str, int]]]) -> float:
    """Mean per cent reflected from 420 to 700 nm. The cheap level takes a few colours, at normal incidence alone."""
    import tmm

    colours, rays = sampling
    wavelengths = 420 + 280 * (np.arange(colours) + 0.5) / colours
    stack = [np.inf, *nanometres, np.inf]
    shares = [
        tmm.coh_tmm(polarisation, INDICES, stack, np.radians(degrees), wavelength)["R"]
        for polarisation, degrees in rays
        for wavelength in wavelengths
    ]
    return 100 * np.mean(shares)


BOUNDS = [(thickness - 12, thickness + 12) for thickness in BASELINE_NANOMETRES]
PROBLEM = Problem("coating", refined(reflectance, (5, NORMAL), (14, CONE)), BOUNDS, [0.02, 1], 35, samples=2**10)
