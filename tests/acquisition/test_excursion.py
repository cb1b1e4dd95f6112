import numpy as np
import pandas as pd
from scipy import special

import mfbo
from mfbo.acquisition.excursion import ExcursionVariance, LinearMargins


def test_the_gain_is_the_variance_of_the_probability_after_the_run():
    data = mfbo.Data.from_frame(pd.DataFrame({"x": [0, 0.45, 1], "y": [0.3, -0.2, 0.5]}), "x", "y")
    (posterior,) = mfbo.fit(data, space={"x": (0, 1)}, model=mfbo.models.CoKriging(), seed=0).fit.outputs
    reference, candidates = np.linspace(0.01, 0.99, 200)[:, None], np.array([[0.2], [0.6], [0.8]])
    means, variances = posterior.moments(reference, 0)
    margins = LinearMargins(means[None], np.ones((1, 1, 200)), variances[None])
    batch = ExcursionVariance([posterior], candidates, np.zeros(3), reference, 0, margins, np.ones(200), np.zeros(1))

    answers, expected = special.ndtri((np.arange(400) + 0.5) / 400), []
    for candidate in candidates[:, None]:
        mean, variance = posterior.moments(candidate, 0)
        after = (posterior.condition(candidate, np.zeros(1), mean + z * np.sqrt(variance)) for z in answers)
        moments = (own.moments(reference, 0) for own in after)
        expected.append(np.var([special.ndtr(-m / np.sqrt(v + 1e-30)).mean() for m, v in moments]))
    # The gains leave out the normal density's constant.
    np.testing.assert_allclose(np.exp(batch.log_gains()) / (2 * np.pi), expected, rtol=0.05)
