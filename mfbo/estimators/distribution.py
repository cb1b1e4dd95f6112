"""Properties of an output's distribution: from estimates of means, or from draws of a posterior."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
from scipy import optimize, special

from mfbo import checks
from mfbo.arrays import Array
from mfbo.estimators.errors import Estimate


def written(value: float, error: float) -> str:
    """With digits down to the second of the error's."""
    if 1e-6 <= error < 100 and abs(value) < 1e9:
        return f"{value:.{1 - math.floor(math.log10(error))}f}"
    digits = 2 + math.floor(math.log10(abs(value))) - math.floor(math.log10(error)) if 0 < error < abs(value) else 2
    return f"{value:.{min(digits, 16) if error else 12}g}"


@dataclass(frozen=True, eq=False)
class Statistic:
    """An estimated property of an output's distribution.

    Attributes
    ----------
    value : float
        The estimate, which `float` also gives.
    standard_error : float
        Infinite where the runs bound it on one side only.
    """

    value: float
    standard_error: float
    #: Confidence level -> the ends of an interval.
    _ends: Callable[[float], tuple[float, float]] = field(repr=False)

    @staticmethod
    def of(estimate: Estimate) -> "Statistic":
        return Statistic(estimate.value, estimate.standard_error, estimate.interval)

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """An interval for the true value.

        Parameters
        ----------
        level
            The probability that it holds the truth.

        Returns
        -------
        low, high
            An end is infinite where the runs do not bound it.
        """
        return self._ends(checks.probability("level", level))

    def __float__(self) -> float:
        return self.value

    def __format__(self, form: str) -> str:
        return format(self.value, form) if form else str(self)

    def __str__(self) -> str:
        value, low, high = (written(number, self.standard_error) for number in (self.value, *self.interval()))
        return f"{value} ± {self.standard_error:.2g} (95% interval {low} to {high})"

    def __repr__(self) -> str:
        return f"Statistic({self})"


def bounded(estimate: Estimate, most: float = np.inf) -> Statistic:
    """Of a quantity that lies between 0 and `most`."""
    inside = replace(estimate, value=float(np.clip(estimate.value, 0, most)))

    def ends(level: float) -> tuple[float, float]:
        low, high = inside.interval(level)
        return float(np.fmax(low, 0.0)), float(np.fmin(high, most))

    return Statistic(inside.value, inside.standard_error, ends)


def of_squares(estimate: Estimate) -> Statistic:
    """Of a mean square. Its error grows with it, so the interval's upper end is set in logs, for up to one e-fold."""
    plain = bounded(estimate)

    def ends(level: float) -> tuple[float, float]:
        low, high = plain.interval(level)
        growth = min(high / plain.value - 1, 1.0) if plain.value else 0.0
        return low, high + plain.value * (math.expm1(growth) - growth)

    return replace(plain, _ends=ends)


def inverted(exceedance: Callable[[float], Estimate], probability: float, values: Array) -> Statistic:
    """A quantile: where the `exceedance` of a threshold, or an end of its interval, crosses 1 - `probability`.

    The search goes as far beyond the `values` seen as they span. An end that lies further is infinite.
    """
    exceedance, reach = cache(exceedance), float(np.ptp(values)) or float(np.spacing(abs(values[0])))
    low, high = float(values.min()) - reach, float(values.max()) + reach
    precision = 1e-5 * (np.ptp(np.quantile(values[:4096], [0.25, 0.75])) or reach)

    def crossing(read: Callable[[Estimate], float], start: float, stop: float) -> float:
        def gap(threshold: float) -> float:
            return 1 - probability - read(exceedance(threshold))

        if gap(start) >= 0 or gap(stop) < 0:
            return start if gap(start) >= 0 else stop
        root = optimize.brentq(gap, start, stop, xtol=precision, disp=False)
        # The distribution function steps at a value that recurs, and a hair to either side would miss it.
        nearest = values[np.abs(values - root).argmin()]
        return float(nearest if abs(nearest - root) <= max(2 * precision, 4 * np.spacing(abs(root))) else root)

    value = crossing(lambda estimate: estimate.value, low, high)

    def ends(level: float) -> tuple[float, float]:
        first = crossing(lambda estimate: estimate.interval(level)[0], low, value)
        last = crossing(lambda estimate: estimate.interval(level)[1], value, high)
        return -np.inf if first == low else first, np.inf if last == high else last

    first, last = ends(0.95)
    return Statistic(value, (last - first) / 2 / special.ndtri(0.975), ends)


def drawn(draws: Array, margin: float = 0.0, within: tuple[float, float] = (-np.inf, np.inf)) -> Statistic:
    """From its value in each of a posterior's `draws`. Its interval reaches `margin` further each way."""

    def ends(level: float) -> tuple[float, float]:
        low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2]).tolist()
        return max(low - margin, within[0]), min(high + margin, within[1])

    low, middle, high = np.quantile(draws, special.ndtr([-1, 0, 1]))
    return Statistic(float(middle), float(np.hypot((high - low) / 2, margin / 2)), ends)


def one_sided(found: Statistic, seen: Array, upper: bool) -> Statistic:
    """A quantile far in the `upper` or the lower tail: all that is known is that it lies beyond the values `seen`."""

    def ends(level: float) -> tuple[float, float]:
        low, high = found.interval(level)
        return (min(low, float(seen.max())), np.inf) if upper else (-np.inf, max(high, float(seen.min())))

    return Statistic(found.value, np.inf, ends)
