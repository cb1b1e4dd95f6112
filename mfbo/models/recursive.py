"""Recursive co-kriging: f_a(x) = rho_a(x) F_(a-1)(x) + h(x)' beta_a + delta_a(x), where F_(a-1) is the posterior of
the level below.

Le Gratiet and Garnier (2014), "Recursive co-kriging model for design of computer experiments with multiple levels of
fidelity". The coefficients of rho and of the trend are integrated out. Designs need not be nested: what the level below
leaves unknown at this level's runs is correlated noise on them.
"""

from collections.abc import Sequence

from mfbo import checks
from mfbo.fidelities import Fidelities
from mfbo.gp.kernels import Latent
from mfbo.gp.scaling import Scaling
from mfbo.gp.user_kernels import KernelLike
from mfbo.models.base import State
from mfbo.models.chain.forms import Form
from mfbo.models.chain.model import ChainModel

DEGREES = ("constant", "linear")


class RecursiveCoKriging(ChainModel):
    """Co-kriging fitted one level at a time, with a scale factor that may vary with the inputs.

    Unordered sources are each fitted alone, and the target is regressed on them all.

    Parameters
    ----------
    kernels
        "matern52", "matern32", "rbf" or a GPy kernel; or a list with one for each level. GPy kernels see the inputs
        scaled to about [0, 1].
    rho
        The factor on the level below: "linear" in the inputs, "constant", or a known number.
    trend
        Each level's own regression on the inputs: "linear" or "constant".
    restarts
        How many places the search for each level's hyperparameters starts from.

    Examples
    --------
    >>> low, high = np.linspace(0, 1, 15), np.linspace(0, 1, 6)
    >>> data = mfbo.Data.from_arrays([low, high], [np.sin(9 * low), (1 + high) * np.sin(9 * high)])
    >>> emulator = mfbo.fit(data, mfbo.models.RecursiveCoKriging(rho="linear"))
    >>> round(float(emulator.predict([0.6]).mean[0]), 1)
    -1.2
    """

    def __init__(
        self,
        kernels: KernelLike | Sequence[KernelLike] = "matern52",
        rho: str | float = "linear",
        trend: str = "linear",
        restarts: int = 3,
    ) -> None:
        super().__init__(kernels, restarts)
        self.rho = checks.one_of("rho", rho, DEGREES) if isinstance(rho, str) else checks.finite("rho", rho)
        self.trend = checks.one_of("trend", trend, DEGREES)

    def settings(self) -> State:
        return super().settings() | {"rho": self.rho, "trend": self.trend}

    def _parents(self, level: int, fidelities: Fidelities) -> tuple[int, ...]:
        if fidelities.ordered:
            return super()._parents(level, fidelities)
        return tuple(range(level)) if level == fidelities.target else ()

    def _form(self, level: int, parents: tuple[int, ...], kernel: str | Latent, scaling: Scaling) -> Form:
        trend = DEGREES.index(self.trend)
        if not parents:
            return Form("alone", (), kernel, trend)
        if isinstance(self.rho, str):
            return Form("varying" if self.rho == "linear" else "linear", parents, kernel, trend)
        return Form("fixed", parents, kernel, trend).with_rho(self.rho, level, scaling)
