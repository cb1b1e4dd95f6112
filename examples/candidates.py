"""
Screen a table of candidates
============================

Find the best row of a table, such as a library of materials, while paying for few of its values.

The space is a `Pool`. Here every row's cheap and expensive values are already known, so the answer can be checked.
Without a path the table is made up. Try it on the 608 porous materials of Gantzler, Deshwal, Doppa and Simon (Digital
Discovery, 2023), whose table is published in the repository Atinary-technologies/chem-MFBO::

    python examples/candidates.py cofs.csv --labels cof --cheap-cost 0.072
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import mfbo
from mfbo.data.reading import read_table


def made_up_table():
    table = pd.DataFrame(np.random.default_rng(0).random((300, 3)), columns=["pore_size", "density", "polarity"])
    value = np.exp(-8 * (table.pore_size - 0.3) ** 2) * (1 + table.polarity) - (table.density - 0.6) ** 2
    return table.assign(HF=value, LF=0.8 * value + 0.1 * table.density)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", nargs="?", help="a CSV file with a row per candidate")
    parser.add_argument("--levels", nargs=2, default=["LF", "HF"], help="the cheap and the expensive column")
    parser.add_argument("--labels", nargs="*", default=[], help="columns that name a row rather than describe it")
    parser.add_argument("--cheap-cost", type=float, default=0.1, help="as a share of an expensive run")
    parser.add_argument("--budget", type=float, default=10)
    parser.add_argument("--minimize", action="store_true", help="look for the lowest value instead of the highest")
    arguments = parser.parse_args()

    table = read_table(arguments.path) if arguments.path else made_up_table()
    simulator = mfbo.Simulator(
        lambda row, column: table.loc[row.name, column], fidelities=arguments.levels, costs=[arguments.cheap_cost, 1]
    )
    pool = mfbo.Pool(table.drop(columns=[*arguments.levels, *arguments.labels]))
    best = (mfbo.minimize if arguments.minimize else mfbo.maximize)(simulator, pool, budget=arguments.budget, seed=0)
    print(best)
    rank = table[arguments.levels[1]].rank(ascending=arguments.minimize, method="min")[best.x.name]
    print(f"That row ranks {rank:.0f} of {len(table)}.", *table.loc[best.x.name, arguments.labels])

    ax = plt.subplots(layout="constrained")[1]
    ax.scatter(*table[arguments.levels].to_numpy().T, s=8, color="0.75", label="never run")
    for level, size in zip(arguments.levels, (20, 50), strict=True):
        rows = table.loc[best.history.query("run_fidelity == @level")["run_label"]]
        ax.scatter(*rows[arguments.levels].to_numpy().T, s=size, label=f"run at {level}")
    ax.set(xlabel=f"cheap value ({arguments.levels[0]})", ylabel=f"expensive value ({arguments.levels[1]})")
    ax.legend()
    plt.show()
