"""The ways in which a level can depend on the means m(x) of its parents, as covariances on z = (x, m).

=========  ==========================================================
alone      delta(x)
warped     delta(x) after a `Warp`
similar    delta(x), which only has its parent's kernel
fixed      rho m + delta(x), with rho given
additive   m + delta(x), in the user's units
linear     rho' m + delta(x)
displaced  rho m(x + s + t (2 x - 1)) + delta(x)
varying    (rho + r' x) m + delta(x)
quadratic  (rho + r' x) m + (q + t' x) m² + delta(x)
nonlinear  rho m + g(x, m) + delta(x), with cov g = k(x, x') k(m, m')
=========  ==========================================================

"warped-displaced" is the same as "displaced" after a `Warp`. delta includes a polynomial trend. Coefficients are
Gaussian and integrated out, so each regression is one more term of the covariance.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mfbo.arrays import Array
from mfbo.gp.kernels import SHAPES, Latent, Nugget, OnColumns, Product, Regression, Stationary
from mfbo.gp.loadings import Scales
from mfbo.gp.priors import Prior
from mfbo.gp.scaling import Scaling
from mfbo.gp.training import Training
from mfbo.models.chain.displacement import Displacement, InputMap, Tangent, Undisplaced
from mfbo.models.chain.kernels import Ancestor, Held, Modulated, Reshaped, Terms
from mfbo.models.search.separable import Separable
from mfbo.space import Space

#: The degree of each kind's trend, where it is not 2. Plain and flexible kinds side by side beat a compromise.
DEGREES = {"additive": 0, "linear": 1, "displaced": 1, "warped-displaced": 1, "nonlinear": 0}
FLEXIBLE_RHO = {"varying": 0.5, "quadratic": 0.5, "nonlinear": 0.0, "displaced": 0.0, "warped-displaced": 0.0}
#: The name of a kernel that is mostly a gently curved plane: its lengthscales exceed the space.
GENTLE = "gentle"
#: The name of the `Ancestor`'s kernel.
INHERITED = "inherited"
#: What may be added to the kernel of delta, in the order of their parameters.
EXTRAS = BENT, RIDGE, SEPARABLE, NUGGET = "bent", "ridge", "separable", "nugget"
#: On the nugget's logit. As with noise, there is most likely none, but a few nats of evidence can say otherwise.
RARE_NUGGET = Prior.of(1, -18.0, 4.0, (-23.0, 2.0), freedom=1)


@dataclass(frozen=True)
class Form:
    kind: str
    parents: tuple[int, ...] = ()
    #: A kernel's name, or a latent function of the inputs.
    kernel: str | Latent = "rbf"
    #: Of the polynomial trend in the inputs. When none is given, the usual one for the kind.
    degree: int | None = None
    #: Between standardised levels: each parent's coefficient when it is fixed.
    rho: tuple[float, ...] | None = None
    extras: tuple[str, ...] = ()
    #: Where the parent is read, if not at the level's own inputs. It is no part of the name.
    mapping: InputMap = ()

    @property
    def name(self) -> str:
        kernel = self.kernel if isinstance(self.kernel, str) else "own"
        return " ".join([self.kind, "+".join([kernel, *self.extras]), *map(str, self.parents)])

    @property
    def shape(self) -> str:
        return self.kernel if self.kernel in SHAPES else "matern52" if self.kernel == GENTLE else "rbf"

    @property
    def warped(self) -> bool:
        return self.kind.startswith("warped")

    @property
    def straight(self) -> bool:
        """Whether its slope in the parents is the same everywhere."""
        return self.kind == "similar" or (self.kind in ("fixed", "additive", "linear") and self.kernel != INHERITED)

    @staticmethod
    def named(name: str) -> "Form":
        kind, kernels, *parents = name.split()
        kernel, *extras = kernels.split("+")
        return Form(kind, tuple(map(int, parents)), kernel, extras=tuple(extras))

    def with_rho(self, rho: float, level: int, scaling: Scaling) -> "Form":
        """With each parent's coefficient set to `rho`, in the user's units."""
        return replace(self, rho=tuple(rho * scaling.scales[parent] / scaling.scales[level] for parent in self.parents))

    def prior_rho(self, runs: int) -> Array:
        """Each parent's coefficient before any run. Flexible kinds presume less, once there are runs to go by."""
        total = FLEXIBLE_RHO.get(self.kind, 1.0) if runs > 3 else 1.0
        return np.array(self.rho or [total / len(self.parents) for _ in self.parents])

    def _stationary(self, space: Space, typical: float, ancestor: Ancestor | None) -> Stationary:
        latent = Stationary(self.shape, space.owners, space.spread * typical, 0.8 if ancestor else 1.3)
        # An input that matters little at one level seldom matters much at the next.
        relevance = 0.7 * (ancestor.log_lengthscales - ancestor.log_lengthscales.mean()) if ancestor else 0
        latent.prior = replace(
            latent.prior, centre=latent.prior.centre + relevance, freedom=np.full(len(latent.prior), 5.0)
        )
        return latent

    def _on_inputs(self, space: Space, typical: float, ancestor: Ancestor | None) -> Latent:
        latent = self._stationary(space, typical, ancestor) if isinstance(self.kernel, str) else self.kernel
        return OnColumns(latent, slice(len(space.owners)))

    def _discrepancy(self, space: Space, ancestor: Ancestor | None) -> Latent:
        typical, inputs = 0.4 if self.parents else 0.3, slice(len(space.owners))
        if ancestor and self.kernel == INHERITED:
            inherited = OnColumns(ancestor, inputs)
            return inherited if self.kind == "similar" else Modulated(inherited, inputs.stop)
        if not self.extras:
            return self._on_inputs(space, typical, ancestor)
        latent: Any = Reshaped(self._stationary(space, typical, ancestor), BENT in self.extras, RIDGE in self.extras)
        latent = Separable(latent) if SEPARABLE in self.extras else latent
        return OnColumns(Nugget(latent, RARE_NUGGET) if NUGGET in self.extras else latent, inputs)

    def covariance(self, training: Training, ancestor: Ancestor | None = None) -> Terms:
        """For the runs of one level. The discrepancy comes first."""
        space, runs, width = training.space, len(training), training.x.shape[1]
        degree = DEGREES.get(self.kind, 2) if self.degree is None else self.degree
        discrepancy, follows = self._discrepancy(space, ancestor), bool(self.parents) and self.kind != "similar"
        # Each term, with its typical size and the width of the prior on the log of that size.
        terms: dict[str, tuple[Latent, float, float]] = {
            "discrepancy": (discrepancy, 0.2, 2.0) if follows else (discrepancy, 1.0, 1.5)
        }
        if self.kind == "similar":
            # A few runs may be close by chance, so its size is held near the level's own.
            terms["discrepancy"] = discrepancy, 1.0, 0.5
        if self.kernel == GENTLE:
            # It varies by its size over its lengthscale, perhaps along just the inputs that the parent leaves out.
            terms["discrepancy"], degree = (self._on_inputs(space, 2.0, None), 1.0, 2.0), 0
        linear = Regression(width, inputs=True, parents=False)
        if degree:
            terms["trend"] = linear, (0.7 if degree == 1 else 1.5) if follows else 0.4, 1.2
        if degree == 2:
            terms["curvature"] = Product(linear, linear), 0.6, 1.2
        rho, varying = (Regression(width, inputs, parents=True) for inputs in (False, True))
        if self.parents and self.rho is None:
            terms["rho"] = rho, 0.7, 1.2
        if ancestor and self.kind.endswith("displaced"):
            tangent = Tangent(ancestor.mean, self.mapping, width)
            terms["rho"] = Undisplaced(tangent), 1.0, 0.7
            terms["shift"] = Displacement(tangent, slice(width), training.x), 0.25, 1.2
            terms["stretch"] = Displacement(tangent, slice(width, None), training.x), 0.05, 1.5
        if self.kind in ("varying", "quadratic"):
            terms["varying_rho"] = varying, 0.5, 1.0
        if self.kind == "quadratic":
            terms["square"], terms["varying_square"] = (Product(rho, rho), 0.2, 1.5), (Product(rho, varying), 0.1, 1.5)
        if self.kind == "nonlinear":
            on_parents = OnColumns(Stationary(self.shape, np.arange(len(self.parents)), 3.0), slice(width, None))
            terms["nonlinear"] = Product(self._on_inputs(space, 4.0, ancestor), on_parents), 2.0, 2.0
            terms["discrepancy"] = discrepancy, 0.03, 3.0
        if follows and runs < 5:
            # A scale and an offset explain any two runs, so the link is untested. Each further run halves the prior.
            terms["discrepancy"] = discrepancy, 2.0 ** min(2 - runs, 0), 2.0
        if self.kernel in (GENTLE, INHERITED):
            # These kernels presume much, and a few runs cannot show what they miss: a rough term stands for that.
            rough = Held(Stationary("matern52", space.owners, 0.3 * space.spread))
            terms["residual"] = OnColumns(rough, slice(width)), 0.1, 1.0
        latents, sizes, widths = zip(*terms.values(), strict=True)
        # A few runs cannot rule out a huge scale, and one draw of it would swamp every variance.
        bounds = -9.0, np.clip(runs - 1, 1, 7)
        return Terms(Scales([*terms], Prior.of(len(terms), np.log(sizes), widths, bounds, 4)), latents)
