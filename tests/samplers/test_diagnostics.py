import os
import subprocess
import sys

import numpy as np
import pytest
from scipy.signal import lfilter

from mfbo.samplers import diagnostics
from mfbo.samplers.inference_data import to_arviz


def test_autoregressive_chains_have_their_known_sample_size():
    memory = np.array([0.0, 0.5, 0.8])
    shocks = np.random.default_rng(0).standard_normal((3, 4, 5000))
    draws = np.stack([lfilter([np.sqrt(1 - a**2)], [1, -a], e) for a, e in zip(memory, shocks, strict=True)], axis=-1)
    effective = 20000 * (1 - memory) / (1 + memory)
    np.testing.assert_allclose(diagnostics.ess_bulk(draws), effective, rtol=0.15)
    np.testing.assert_allclose(diagnostics.mcse_mean(draws), effective**-0.5, rtol=0.1)
    assert diagnostics.ess_tail(draws)[0] == pytest.approx(20000, rel=0.15)
    assert diagnostics.r_hat(draws).max() < 1.01
    draws[0, :, 1] += 2
    assert (diagnostics.r_hat(draws) > 1.2).tolist() == [False, True, False]


def test_short_chains_have_no_statistics():
    assert np.isnan(diagnostics.r_hat(np.ones((4, 3, 2)))).tolist() == [True, True]


def test_samples_keep_their_chains_in_arviz():
    draws = np.arange(20.0).reshape(2, 10)
    converted = to_arviz({"load": draws}, np.array([1.0, 2.0]))
    assert converted.posterior["load"].dims == ("chain", "draw")
    np.testing.assert_array_equal(converted.posterior["load"], draws)
    np.testing.assert_array_equal(converted.observed_data["observed"], [1, 2])


def test_an_unwritable_cache_folder_does_not_matter(tmp_path):
    (tmp_path / "file").touch()
    code = """
import sys
import numpy as np
from mfbo.samplers import diagnostics, inference_data
diagnostics.r_hat(np.arange(20.0).reshape(2, 10, 1))
assert "arviz" not in sys.modules
inference_data.to_arviz({"load": np.ones((2, 10))})
"""
    # Nothing can be made under a file, even by root.
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"XDG_CACHE_HOME": f"{tmp_path}/file/x"}, check=True)
