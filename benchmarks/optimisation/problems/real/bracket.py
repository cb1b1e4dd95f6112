"""The lightest outline for a steel bracket, by scikit-fem's plane stress on three meshes.

The stress limit is a penalty, so the optimum lies on a kink. Coarse meshes are too stiff and miss the peak stress.
"""

import numpy as np
from scipy.interpolate import PchipInterpolator

from benchmarks.optimisation.problem import Problem, refined

LENGTH, THICKNESS = 200.0, 8.0  # mm
LOAD, ALLOWED_STRESS = 6000.0, 200.0  # N, MPa


def penalised_mass(depths: np.ndarray, cells: tuple[int, int]) -> float:
    """Kilograms, plus a charge on excess stress. The top edge is straight; `depths` run from wall to tip."""
    import skfem
    from skfem.helpers import sym_grad
    from skfem.models.elasticity import linear_elasticity, linear_stress

    shear, poisson = 81e3, 0.3
    lame = 2 * shear * poisson / (1 - poisson), shear
    outline = PchipInterpolator(np.linspace(0, LENGTH, len(depths)), depths)
    grid = skfem.MeshQuad.init_tensor(np.linspace(0, LENGTH, cells[0] + 1), np.linspace(-1, 0, cells[1] + 1))
    along, down = grid.p
    mesh = skfem.MeshQuad(np.array([along, down * outline(along)]), grid.t)
    basis = skfem.Basis(mesh, skfem.ElementVector(skfem.ElementQuad1()), intorder=2)

    forces, tip = basis.zeros(), basis.nodal_dofs[1, along == LENGTH]
    forces[tip] = -LOAD / THICKNESS / len(tip)
    stiffness, wall = linear_elasticity(*lame).assemble(basis), basis.nodal_dofs[:, along == 0].ravel()
    displacement = skfem.solve(*skfem.condense(stiffness, forces, D=wall))

    (xx, xy), (_, yy) = linear_stress(*lame)(sym_grad(basis.interpolate(displacement)))
    von_mises = np.sqrt(xx**2 - xx * yy + yy**2 + 3 * xy**2).max()
    kilograms = 7.85e-6 * THICKNESS * outline.integrate(0, LENGTH)
    return kilograms + 0.6 * max(0.0, von_mises / ALLOWED_STRESS - 1)


BOUNDS = [(50, 90), (40, 80), (30, 70), (20, 60), (15, 45)]
PROBLEM = Problem(
    "bracket", refined(penalised_mass, (8, 2), (16, 5), (40, 12)), BOUNDS, [0.005, 0.07, 1], 30, samples=2**10
)
