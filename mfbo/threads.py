"""Suit the process to small matrices: one BLAS thread, as waking more costs more than they save, and a steady heap."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

import numpy as np
import scipy.linalg  # noqa: F401  (its own BLAS must be loaded before the controller looks)
from threadpoolctl import ThreadpoolController

SMALL = 1000

# glibc returns freed memory to the system once it exceeds twice the largest block yet freed (mallopt(3)). With only
# small arrays, each prediction's temporaries would be paged in afresh, which takes a tenth of a search's time.
np.empty(2**21)


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def threads_for(rows: int) -> AbstractContextManager:
    """A context for linear algebra on `rows` runs."""
    return _controller().limit(limits=1, user_api="blas") if rows < SMALL else nullcontext()
