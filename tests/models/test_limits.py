from types import SimpleNamespace

import psutil
import pytest

from mfbo.gp.limits import MOST_ROWS, check_dense


def test_a_size_past_the_limit_is_refused_with_the_limit_and_the_remedy():
    with pytest.raises(ValueError, match=r"CoKriging would need about 400.0 GB for 100,000 runs.*15,000.*Sparse"):
        check_dense(100_000, "CoKriging")


def test_free_memory_lowers_the_limit(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1e9))
    check_dense(5000, "CoKriging")
    with pytest.raises(ValueError, match="1.0 GB now free limit it to 5,000 runs"):
        check_dense(5001, "CoKriging")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1e10))
    check_dense(MOST_ROWS, "CoKriging")
