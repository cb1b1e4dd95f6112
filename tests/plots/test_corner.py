"""The corner plot of a posterior's samples."""

import matplotlib.pyplot as plt
import numpy as np

from mfbo.plots.posterior import corner


def test_a_few_strays_do_not_set_the_axes():
    samples = np.random.default_rng(0).standard_normal((3000, 2))
    samples[[0, 3, 6]] = 500
    pair = corner(samples, ["a", "b"])[1, 0]
    assert 2 < np.abs([pair.get_xlim(), pair.get_ylim()]).min() and np.abs([pair.get_xlim(), pair.get_ylim()]).max() < 5
    plt.close(pair.figure)
