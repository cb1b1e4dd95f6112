"""A transmission grating for a pulse compressor, by grcwa's coupled-wave analysis with few or many Fourier orders."""

import numpy as np

from benchmarks.optimisation.problem import Problem, refined

PERIOD, CENTRE_WAVELENGTH = 0.8, 1.03
SILICA, TANTALA = 1.45**2, 2.05**2
CELLS = 256


def _ridge(fill: float, permittivity: float) -> np.ndarray:
    """One period, with the cells at the ridge's walls partly filled so that the result is smooth in `fill`."""
    distance = np.abs(np.arange(CELLS) + 0.5 - CELLS / 2)
    return 1 + (permittivity - 1) * np.clip(fill * CELLS / 2 - distance + 0.5, 0, 1)


def lost_light(x: np.ndarray, orders: int) -> float:
    """Per cent of unpolarised light that misses the first order, at Littrow's angle.

    `x` is the ridge's share of the period, then the micrometres of its silica cap, tantala core and silica foot.
    """
    import grcwa

    fill, *depths = x
    # So short a second period leaves only the orders of the first.
    lattice = [PERIOD, 0], [0, PERIOD / 1000]
    littrow = np.arcsin(CENTRE_WAVELENGTH / (2 * PERIOD))
    solver = grcwa.obj(orders + 1, *lattice, 1 / CENTRE_WAVELENGTH, littrow, 0.0, verbose=0)
    solver.Add_LayerUniform(1.0, 1.0)
    for depth in depths:
        solver.Add_LayerGrid(depth, CELLS, 1)
    solver.Add_LayerUniform(1.0, SILICA)
    solver.Init_Setup()
    solver.GridLayer_geteps(np.concatenate([_ridge(fill, material) for material in (SILICA, TANTALA, SILICA)]))
    # The two polarisations do not mix, so one wave at 45 degrees gives their mean.
    solver.MakeExcitationPlanewave(0.5**0.5, 0, 0.5**0.5, 0, order=0)
    _, transmitted = solver.RT_Solve(normalize=1, byorder=1)
    return 100 * (1 - transmitted[solver.G[:, 0] == -1].sum())


BOUNDS = [(0.3, 0.7), (0.0, 0.5), (0.3, 1.2), (0.0, 0.5)]
PROBLEM = Problem("grating", refined(lost_light, 5, 25), BOUNDS, [0.001, 1], 25, samples=2**10)
