"""SciPy's two kinds of distribution: the frozen ones that we use, and the newer random variables."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


class FrozenDistribution(Protocol):
    """A `scipy.stats` distribution with its parameters, such as `stats.norm(10, 1)`."""

    def ppf(self, q: ArrayLike, /) -> ArrayLike: ...


class RandomVariable(Protocol):
    """SciPy's newer `stats.Normal(mu=10, sigma=1)` or `stats.Uniform(a=0, b=1)`."""

    def icdf(self, p: ArrayLike, /) -> ArrayLike: ...


def as_frozen(variable: Any) -> Any:
    """Only those with a frozen twin: a store can rebuild that, and in SciPy 1.17 pickling changes the others."""
    if np.ndim(variable.median()):
        raise ValueError(f"{variable} is an array of distributions: give one for each input.")
    if isinstance(variable, stats.Normal):
        return stats.norm(float(variable.mu), float(variable.sigma))
    if isinstance(variable, stats.Uniform):
        return stats.uniform(float(variable.a), float(variable.b - variable.a))
    raise TypeError(
        f"of SciPy's random variables only Normal and Uniform are taken, not {variable}. Give it as a frozen "
        "distribution, such as stats.lognorm(0.5) or stats.truncnorm(-1, 2)."
    )
