"""The ways in which a level can depend on the means m(x) of its parents, as covariances on z = (x, m).

=========  ==========================================================
alone      delta(x)
warped     delta(x) after a `Warp`
fixed      rho m + delta(x), with rho given
additive   m + delta(x), in the user's units
linear     rho' m + delta(x)
varying    (rho + r' x) m + delta(x)
nonlinear  rho m + g(x, m) + delta(x), with cov g = k(x, x') k(m, m')
=========  ==========================================================

delta includes a polynomial trend. Coefficients are Gaussian and integrated out, so each regression is one more term of
the covariance.
"""

from dataclasses import dataclass, replace

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.covariance import LinearCovariance
from mfbo.gp.kernels import SHAPES, Latent, Nugget, OnColumns, Product, Regression, Stationary
from mfbo.gp.loadings import Scales
from mfbo.gp.priors import Prior
from mfbo.gp.scaling import Scaling
from mfbo.space import Space

#: The usual degree of each kind's trend. Plain and flexible kinds side by side do better than a compromise.
DEGREES = {"alone": 2, "warped": 2, "additive": 2, "linear": 1, "varying": 2, "nonlinear": 0}
FLEXIBLE_RHO = {"varying": 0.5, "nonlinear": 0.0}
#: The name of a smooth kernel with a nugget, for a level whose declared noise leaves no room for roughness.
NUGGET = "nugget"
#: The name of a kernel that is mostly a gently curved plane: its lengthscales exceed the space.
GENTLE = "gentle"
#: On the nugget's logit. As with noise, there is most likely none, but a few nats of evidence can say otherwise.
RARE_NUGGET = Prior.of(1, -18.0, 4.0, (-23.0, 2.0), freedom=1)


@dataclass(frozen=True)
class Form:
    kind: str
    parents: tuple[int, ...] = ()
    #: A kernel's name, or a latent function of the inputs.
    kernel: str | Latent = "matern52"
    #: Of the polynomial trend in the inputs. When none is given, the usual one for the kind.
    degree: int | None = None
    #: Between standardised levels: each parent's coefficient when it is fixed.
    rho: tuple[float, ...] | None = None

    @property
    def name(self) -> str:
        kernel = self.kernel if isinstance(self.kernel, str) else "own"
        return " ".join([self.kind, kernel, *map(str, self.parents)])

    @property
    def shape(self) -> str:
        return self.kernel if self.kernel in SHAPES else "matern52" if self.kernel == GENTLE else "rbf"

    @staticmethod
    def named(name: str) -> "Form":
        kind, kernel, *parents = name.split()
        return Form(kind, tuple(map(int, parents)), kernel)

    def with_rho(self, rho: float, level: int, scaling: Scaling) -> "Form":
        """With each parent's coefficient set to `rho`, in the user's units."""
        return replace(self, rho=tuple(rho * scaling.scales[parent] / scaling.scales[level] for parent in self.parents))

    def prior_rho(self, runs: int) -> Array:
        """Each parent's coefficient before any run. Flexible kinds presume less, once there are runs to go by."""
        total = FLEXIBLE_RHO.get(self.kind, 1.0) if runs > 3 else 1.0
        return np.array(self.rho or [total / len(self.parents) for _ in self.parents])

    def _on_inputs(self, space: Space, typical: float, inherited: Array | None, nugget: bool = False) -> Latent:
        if not isinstance(self.kernel, str):
            return OnColumns(self.kernel, slice(len(space.owners)))
        latent = Stationary(
            self.shape, space.owners, space.spread * typical, 0.8 if self.parents and inherited is not None else 1.3
        )
        # An input that matters little at one level seldom matters much at the next.
        centre = latent.prior.centre + (0 if inherited is None else 0.7 * (inherited - inherited.mean()))
        latent.prior = replace(latent.prior, centre=centre, freedom=np.full(len(centre), 5.0))
        return OnColumns(Nugget(latent, RARE_NUGGET) if nugget else latent, slice(len(space.owners)))

    def covariance(self, space: Space, runs: int, inherited: Array | None = None) -> LinearCovariance:
        """The discrepancy comes first. `inherited` are log lengthscales of a parent, which shift their priors."""
        width, degree = len(space.owners), DEGREES[self.kind] if self.degree is None else self.degree
        discrepancy = self._on_inputs(space, 0.4 if self.parents else 0.3, inherited, self.kernel == NUGGET)
        # Each term, with its typical size and the width of the prior on the log of that size.
        terms: dict[str, tuple[Latent, float, float]] = {
            "discrepancy": (discrepancy, 0.2, 2.0) if self.parents else (discrepancy, 1.0, 1.5)
        }
        if self.kernel == GENTLE:
            # It varies by its size over its lengthscale, perhaps along just the inputs that the parent leaves out.
            terms["plane"], degree = (self._on_inputs(space, 2.0, None), 1.0, 2.0), 0
            terms["discrepancy"] = discrepancy, 0.03, 2.0
        linear = Regression(width, inputs=True, parents=False)
        if degree:
            terms["trend"] = linear, (0.7 if degree == 1 else 1.5) if self.parents else 0.4, 1.2
        if degree == 2:
            terms["curvature"] = Product(linear, linear), 0.6, 1.2
        if self.parents and self.rho is None:
            terms["rho"] = Regression(width, inputs=False, parents=True), 0.7, 1.2
        if self.kind == "varying":
            terms["varying_rho"] = Regression(width, inputs=True, parents=True), 0.5, 1.0
        if self.kind == "nonlinear":
            on_parents = OnColumns(Stationary(self.shape, np.arange(len(self.parents)), 3.0), slice(width, None))
            terms["nonlinear"] = Product(self._on_inputs(space, 4.0, inherited), on_parents), 2.0, 2.0
            terms["discrepancy"] = discrepancy, 0.03, 3.0
        if self.parents and runs < 5:
            # A scale and an offset explain any two runs, so the link is untested. Each further run halves the prior.
            terms["discrepancy"] = discrepancy, 2.0 ** min(2 - runs, 0), 2.0
        latents, sizes, widths = zip(*terms.values(), strict=True)
        # A few runs cannot rule out a huge scale, and one draw of it would swamp every variance.
        bounds = -9.0, min(0.6 * runs + 0.8, 7.0)
        return LinearCovariance(Scales([*terms], Prior.of(len(terms), np.log(sizes), widths, bounds, 4)), latents)
