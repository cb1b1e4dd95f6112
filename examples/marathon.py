"""
A deep Gaussian process of marathon times
=========================================

Fit the winning pace in the men's Olympic marathon, where the noise changes with the output.

Early races scatter widely and recent ones hardly at all. A plain Gaussian process has one noise for all of them. The
composite of two, `DeepGP`, puts its noise in a hidden layer, and the layer above stretches that noise only where the
pace is slow.

Without a file, made-up races of the same kind are used. Neil Lawrence collated the real times, in the GitHub repository
lawrennd/datasets_mirror. The file has a header, then a year and a pace in minutes per kilometre on each row::

    python examples/marathon.py olympic_marathon_men.csv --out plots
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import mfbo
from mfbo.data.cells import numbers
from mfbo.data.reading import read_table
from mfbo.models.deep import Layers

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("csv", nargs="?", type=Path)
parser.add_argument("--out", type=Path, help="a folder to save the plots in, instead of showing them")
parser.add_argument("--quick", action="store_true", help="a short search")
arguments = parser.parse_args()

if arguments.csv:
    table = read_table(arguments.csv)
    if table.shape[1] != 2:
        parser.error(f"{arguments.csv} must have two columns, a year and a pace, not {list(table)}.")
    years, paces = (numbers(column) for _, column in table.items())
else:
    years = np.arange(1900.0, 2020, 4)
    paces = 3 + np.exp((1912 - years) / 32 + 0.3 * np.random.default_rng(0).standard_normal(len(years)))

races = pd.DataFrame({"year": years, "pace": paces, "level": "race"})
data = mfbo.Data.from_frame(races, inputs=["year"], outputs=["pace"], fidelity="level", levels=["race"])
plain = mfbo.fit(data, mfbo.models.CoKriging())
composite = mfbo.fit(data, mfbo.models.DeepGP(steps=30 if arguments.quick else 200))
layers = Layers(composite)

grid = np.linspace(years.min() - 8, years.max() + 16, 100)
figures = {}

figures["fit"], axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
for ax, emulator, title in zip(axes, (plain, composite), ("Gaussian process", "Composite"), strict=True):
    prediction, (low, high) = emulator.predict(grid), emulator.predict(grid).interval(0.95)
    ax.fill_between(grid, low, high, alpha=0.3, linewidth=0, label="the trend, 95%")
    ax.plot(grid, prediction.mean)
    ax.plot(years, paces, "k.")
    ax.set(title=title, xlabel="year")
reach = 1.96 * np.sqrt(plain.predict(grid).std ** 2 + plain.fit.outputs[0].noise_variance(0))
middle = plain.predict(grid).mean
for ax, (low, high) in zip(axes, [(middle - reach, middle + reach), layers.run_interval(grid, 0.95)], strict=True):
    ax.fill_between(grid, low, high, color="C0", alpha=0.12, linewidth=0, label="one race, 95%")
axes[0].set_ylabel("pace (min/km)")
axes[0].legend()

figures["layers"] = layers.plot()[0].figure
figures["pinball"] = layers.plot_pinball().figure

figures["samples"], ax = plt.subplots(layout="constrained")
ax.plot(grid, composite.sample(grid, 10, seed=0).T, linewidth=1)
ax.plot(years, paces, "k.")
ax.set(title="Draws from the composite", xlabel="year", ylabel="pace (min/km)")

(low,), (high,) = layers.run_interval([years.max() + 4], 0.95)
print(f"From {len(years)} races, the pace in {years.max() + 4:.0f} should lie between {low:.2f} and {high:.2f} min/km.")
if arguments.out:
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(arguments.out / f"{name}.png", dpi=120)
else:
    plt.show()
