"""Recursive co-kriging: f_a(x) = rho_a(x) F_(a-1)(x) + h(x)' beta_a + delta_a(x), where F_(a-1) is the posterior of
the level below.

Le Gratiet and Garnier (2014), "Recursive co-kriging model for design of computer experiments with multiple levels of
fidelity". The coefficients of rho and of the trend are integrated out. Designs need not be nested: what the level below
leaves unknown at this level's runs is correlated noise on them.
"""

from typing import Any

from mfbo import checks
from mfbo.fidelities import Fidelities
from mfbo.gp.kernels import Latent
from mfbo.gp.scaling import Scaling
from mfbo.models.chain.forms import Form
from mfbo.models.chain.model import ChainModel

DEGREES = ("constant", "linear")


class RecursiveCoKriging(ChainModel):
    """Co-kriging fitted one level at a time, with a scale factor that may vary with the inputs.

    Unordered sources are each fitted alone, and the target is regressed on them all.

    Parameters
    ----------
    kernels, restarts
        As for `CoKriging`.
    rho
        "linear" in the inputs, "constant", or a known number.
    trend
        Each level's own regression on the inputs: "linear" or "constant".
    """

    def __init__(
        self, kernels: Any = "matern52", rho: str | float = "linear", trend: str = "linear", restarts: int = 3
    ) -> None:
        super().__init__(kernels, restarts)
        self.rho = checks.one_of("rho", rho, DEGREES) if isinstance(rho, str) else checks.finite("rho", rho)
        self.trend = checks.one_of("trend", trend, DEGREES)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"rho": self.rho, "trend": self.trend}

    def parents(self, level: int, fidelities: Fidelities) -> tuple[int, ...]:
        if fidelities.ordered:
            return super().parents(level, fidelities)
        return tuple(range(level)) if level == fidelities.target else ()

    def form(self, level: int, parents: tuple[int, ...], kernel: str | Latent, scaling: Scaling) -> Form:
        trend = DEGREES.index(self.trend)
        if not parents:
            return Form("alone", (), kernel, trend)
        if isinstance(self.rho, str):
            return Form("varying" if self.rho == "linear" else "linear", parents, kernel, trend)
        return Form("fixed", parents, kernel, trend).with_rho(self.rho, level, scaling)
