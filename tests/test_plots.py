import numpy as np
import pytest

from mfbo.plots import reliability, style
from mfbo.plots.posterior import corner
from mfbo.plots.slices import MOST_RUNS, Curve, Slice, slices


def test_a_long_formula_stays_within_its_figure():
    ax = style.grid(2)[0]
    ax.set_ylabel(style.plain("induced_drag + 480 * 0.009 * span * chord * (1 + taper) / 2" * 3))
    ax.figure.canvas.draw()
    assert ax.yaxis.label.get_window_extent().height < ax.figure.bbox.height


def test_a_slice_shows_the_nearest_runs_and_is_scaled_to_them():
    x, runs = np.linspace(0, 1, 5), np.linspace(0, 1, 1000)
    nearness = np.where(np.arange(1000) % 10, 0.01, 1.0)
    ax = slices(
        [Slice("x", x, [Curve("fine", x, x - 1, x + 1, runs, np.where(nearness < 1, 50, runs), nearness)])], "y"
    )
    dots = ax.collections[-1].get_offsets()
    assert len(dots) == MOST_RUNS
    assert set(runs[nearness == 1]) <= set(dots[:, 0])
    assert ax.get_ylim()[1] < 3


def test_an_early_wide_interval_does_not_flatten_the_convergence():
    high = np.array([0.5, 1e-4, 1e-6])
    assert reliability.convergence(np.arange(3), high / 2, high / 4, high).get_ylim()[1] < 2e-4


def test_a_few_strays_do_not_set_a_corner_plots_axes():
    samples = np.random.default_rng(0).standard_normal((3000, 2))
    samples[[0, 3, 6]] = 500
    pair = corner(samples, ["a", "b"])[1, 0]
    assert np.abs([pair.get_xlim(), pair.get_ylim()]) == pytest.approx(np.full((2, 2), 3.3), abs=1)
