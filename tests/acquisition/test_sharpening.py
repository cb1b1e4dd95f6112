import numpy as np

import mfbo
from mfbo.acquisition.sharpening import Sharpening


def test_gains_match_conditioning_the_model():
    low, high = np.linspace(0, 1, 5)[:, None], np.array([[0.1], [0.8]])
    data = mfbo.Data.from_arrays(
        [low, high], [30 * np.sin(6 * low[:, 0]), 33 * np.sin(6 * high[:, 0]) + 9 * high[:, 0]]
    )
    posterior = mfbo.fit(data, model=mfbo.models.CoKriging(restarts=1), seed=0).fit.outputs[0]
    x = np.array([[0.3], [0.4], [0.6], [0.9]])
    sharpening = Sharpening([posterior], np.vstack([x, x]), np.repeat([0, 1], 4), x[:3], 1)
    for row, level in [(1, 0), (2, 1)]:
        sharpening.take(4 * level + row)
        posterior = posterior.condition(x[[row]], np.array([level]))
    for row, level in [(0, 0), (0, 1), (3, 1)]:
        before, after = (p.moments(x[:3], 1)[1] for p in (posterior, posterior.condition(x[[row]], np.array([level]))))
        expected = 0.5 * np.log((before + 1) / (after + 1)).mean()
        np.testing.assert_allclose(np.exp(sharpening.log_gains()[4 * level + row]), expected, rtol=1e-3)
