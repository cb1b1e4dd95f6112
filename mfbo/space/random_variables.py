"""SciPy's newer random variables, such as `stats.Normal(mu=15, sigma=3)`, as the frozen distributions that we use."""

from typing import Any

import numpy as np
from scipy import stats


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
