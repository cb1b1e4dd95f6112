import numpy as np
import pytest

import mfbo
from mfbo.records import RunTable
from mfbo.report.agreement import agreements


def compared(function, cheap_runs):
    low, high = np.split(np.random.default_rng(0).random((cheap_runs + 12, 3)), [cheap_runs])
    data = mfbo.Data.from_arrays([low, high], [0.5 * function(low), function(high)])
    study = mfbo.Loop(mfbo.tasks.Minimize(), [(0, 1)] * 3, [1, 10], budget=10, data=data).result().study
    (found,) = agreements(study, RunTable.of(study.given, ["y"], study.space), ("y",))
    return found


def test_levels_that_span_decades_are_seen_to_agree():
    assert compared(lambda x: np.exp(12 * x[:, 0] * (1 + x[:, 1])), 40).correlation == pytest.approx(1, abs=0.02)


def test_what_too_few_cheap_runs_leave_open_is_not_shown():
    found = compared(lambda x: np.sin(9 * x[:, 0] + 7 * x[:, 1]) * np.cos(8 * x[:, 2]), 6)
    assert np.isnan(found.correlation) and np.isnan(found.bias)
