import numpy as np

import mfbo
from benchmarks.large import hartmann


def test_what_neighbours_explain_of_noisy_runs_is_not_counted_twice():
    rng = np.random.default_rng(0)
    x, points = rng.random((40000, 6)), rng.random((500, 6))
    data = mfbo.Data.from_arrays([x], [hartmann(x) + 0.1 * rng.normal(size=len(x))])
    emulator = mfbo.fit(data)
    mean, variance = emulator.fit.outputs[0].moments(emulator.space.features(points), 0)
    assert 0.6 < np.std((mean - hartmann(points)) / np.sqrt(variance)) < 1.3
