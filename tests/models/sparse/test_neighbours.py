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


def test_scatter_beyond_the_declared_noise_belongs_to_the_function():
    def rough(x):
        return np.sin(4 * x[:, 0] + x[:, 1]) + 0.02 * np.sin(x @ [900, 1700])

    rng = np.random.default_rng(0)
    x, points = rng.random((4000, 2)), rng.random((400, 2))
    data = mfbo.Data.from_arrays([x], [rough(x) + 0.03 * rng.normal(size=len(x))], noise_std=[0.03])
    low, high = mfbo.fit(data).predict(points).interval(0.95)
    assert np.mean((low <= rough(points)) & (rough(points) <= high)) > 0.9
