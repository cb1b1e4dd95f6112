"""An integration's statistics of one output, as a table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mfbo import checks
from mfbo.tasks.integrate import IntegrationResult

QUANTILES = (0.05, 0.5, 0.95)


def statistics_of(
    result: IntegrationResult,
    output: str,
    quantiles: Sequence[float] = QUANTILES,
    thresholds: Sequence[float] = (),
    level: float = 0.95,
) -> pd.DataFrame:
    """A row for each statistic: its `estimate`, and its interval from `low` to `high`."""
    column = result.outputs.index(checks.one_of("output", output, result.outputs))
    rows = {"mean": [np.atleast_1d(figure)[column] for figure in (result.mean, *result.interval(level))]}
    variance = result.variance(output)
    rows["standard deviation"] = np.sqrt(np.maximum([variance.value, *variance.interval(level)], 0)).tolist()
    others = {f"quantile {share:g}": result.quantile(share, output) for share in quantiles}
    others |= {f"chance above {threshold:g}": result.exceedance(threshold, output) for threshold in thresholds}
    rows |= {name: [statistic.value, *statistic.interval(level)] for name, statistic in others.items()}
    return pd.DataFrame.from_dict(rows, orient="index", columns=["estimate", "low", "high"])
