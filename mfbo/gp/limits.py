"""Refuse a dense covariance matrix that would exhaust memory, before any of it is built."""

import psutil

#: The most rows that one dense covariance may have. Building and factorising it then takes about 9 GB.
MOST_ROWS = 15_000
#: Building a kernel matrix and its factor holds about this many such matrices at once.
COPIES = 5
USE_SPARSE = "Use mfbo.models.SparseCoKriging(), or name no model and it is chosen for you."


def check_dense(rows: int, subject: str, remedy: str = USE_SPARSE, unit: str = "runs") -> None:
    """Raise `ValueError` if `subject` cannot hold a covariance among `rows` of `unit`."""
    needed = COPIES * 8 * rows**2
    if rows > MOST_ROWS:
        limit = f"its limit is {MOST_ROWS:,} {unit}"
    # Small sizes are checked at every step of a loop, and always fit.
    elif needed > 2**28 and needed > (free := psutil.virtual_memory().available):
        limit = f"the {free / 1e9:.1f} GB now free limit it to {int((free / COPIES / 8) ** 0.5):,} {unit}"
    else:
        return
    raise ValueError(f"{subject} would need about {needed / 1e9:,.1f} GB for {rows:,} {unit}; {limit}. {remedy}")


def check_sample(rows: int, unit: str = "points") -> None:
    check_dense(rows, "A joint sample", "Draw at fewer points, or use predict.", unit)
