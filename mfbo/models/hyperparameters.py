# ruff: noqa
# TEMPORARY
from mfbo.gp.laplace import *
def caution(runs: int) -> float:
    """A factor for variances. No model is exactly right, and one chosen on few runs looks better on them than it is."""
    return 1 + 6 / (runs + 3)
