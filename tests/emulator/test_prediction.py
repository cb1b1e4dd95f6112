import numpy as np
import pytest

import mfbo

X = np.random.default_rng(0).random((700, 2))


@pytest.mark.parametrize("model", ["Automatic", "CoKriging", "NARGP"])
def test_blocks_and_shortcuts_give_the_posterior_s_own_figures(model, monkeypatch):
    monkeypatch.setattr("mfbo.emulator.prediction.REMEMBERED", 256)
    low, high = X[:20], X[20:28]
    data = mfbo.Data.from_arrays([low, high], [np.sin(5 * low.sum(axis=1)), np.exp(np.sin(5 * high.sum(axis=1)))])
    emulator = mfbo.fit(data, getattr(mfbo.models, model)(), space=[(0, 1)] * 2)
    (posterior,) = emulator.model.restore(emulator.training, emulator.fit.state).outputs
    prediction = emulator.predict(X[28:])
    np.testing.assert_allclose(prediction.mean, posterior.mean(X[28:], 1), atol=1e-6)
    # Asked at other points in between, it must not answer from memory.
    emulator.predict(X[28:][::-1])
    for level in (0.95, 0.5):
        ends = posterior.run_quantiles(X[28:], 1, np.array([1 - level, 1 + level]) / 2)
        np.testing.assert_allclose(prediction.interval(level), ends, atol=1e-4)
