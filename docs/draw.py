"""Draw the manual's pictures: `python docs/draw.py` for all, or `python docs/draw.py tutorial README` for some pages.

A page's Python blocks are run in order, and each image on it is the figure that they drew last. If a function here has
the image's name, it draws the figure instead, and its parameters are filled from the page's variables.
"""

import argparse
import contextlib
import inspect
import io
import re
import runpy
import sys
import tempfile
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image

import mfbo
from mfbo.plots.style import COLOURS

ROOT = Path(__file__).resolve().parent.parent
PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
BLOCK_OR_IMAGE = re.compile(r"```python\n(.*?)```|!\[[^\]]*\]\((?:docs/)?images/(\w+)\.png\)", re.DOTALL)
TARGET, CHEAP = COLOURS[:2]
DRAWINGS = {}
#: How many studies of each kind the README's picture shows.
SEEDS = 10


def draw(page, folder):
    """Save the images of `page` in `folder`. Only as much of its code is run as they need."""
    parts = BLOCK_OR_IMAGE.findall(page.read_text(encoding="utf-8"))
    variables, unrun = {"__name__": "__main__"}, [(place, block) for place, (block, _) in enumerate(parts) if block]
    for place, (_, image) in enumerate(parts):
        if not image:
            continue
        drawing = DRAWINGS.get(image)
        wanted = inspect.signature(drawing).parameters.keys() if drawing else set()
        needs_page = bool(wanted) or not drawing
        # An image may also stand above the code that it shows.
        while unrun and needs_page and (unrun[0][0] < place or wanted - variables.keys()):
            with contextlib.redirect_stdout(io.StringIO()):
                exec(compile(unrun.pop(0)[1], page.name, "exec"), variables)
        if drawing:
            drawing(*(variables[name] for name in wanted))
        if not plt.get_fignums():
            raise ValueError(f"Nothing in {page.name} draws {image}.png, and nor does a function of that name.")
        save(folder / f"{image}.png")


def save(path):
    """With a palette, which takes a third of the space."""
    picture = io.BytesIO()
    plt.savefig(picture, dpi=100)
    plt.close("all")
    Image.open(picture).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


def drawing(function):
    DRAWINGS[function.__name__] = function
    return function


def panels(count, width=3.4, height=3.2, **options):
    return plt.subplots(1, count, figsize=(count * width, height), layout="constrained", **options)[1]


def flow(boxes, back=None):
    """A row of boxes, each a title over a few lines, joined by arrows. `back` labels one from the last to the first."""
    ax = panels(1, 2.5 * len(boxes), 2.3 if back else 1.6)
    ax.set(xlim=(-0.5, len(boxes) - 0.5), ylim=(-1.1 if back else -0.55, 0.55))
    ax.set_axis_off()
    arrow = {"arrowstyle": "-|>", "color": "0.2"}
    for place, (title, lines) in enumerate(boxes.items()):
        ax.add_patch(plt.Rectangle((place - 0.43, -0.5), 0.86, 1, facecolor="#EAF3F9", edgecolor=CHEAP))
        ax.text(place, 0.3, title, ha="center", va="center", weight="bold")
        ax.text(place, -0.14, lines, ha="center", va="center", size=9)
        if place:
            ax.annotate("", (place - 0.43, 0), (place - 0.57, 0), arrowprops=arrow)
    if back:
        ax.plot([len(boxes) - 1, len(boxes) - 1, 0], [-0.5, -0.8, -0.8], color="0.2", linewidth=1)
        ax.annotate("", (0, -0.5), (0, -0.83), arrowprops=arrow)
        ax.text((len(boxes) - 1) / 2, -0.97, back, ha="center", va="center", size=9)


@drawing
def cold_plate(temperatures, plate, best):
    """It also prints the figures behind the README's claim."""
    *fields, ax = panels(3, width_ratios=[1, 1, 1.45])
    for field, cells, name in zip(fields, (10, 200), ("Coarse grid: cost 1", "Fine grid: cost 100"), strict=True):
        values = temperatures(best.x, cells).reshape(cells, cells).T
        field.imshow(values, origin="lower", extent=(0, 1, 0, 1), cmap="inferno", vmin=0, vmax=40)
        field.set(title=name, xticks=[], yticks=[])
    ax.figure.colorbar(fields[1].images[0], ax=fields, shrink=0.8, label="temperature")

    fine = mfbo.Simulator(lambda pipes: plate(pipes, 200), costs=100)
    studies = {"fine grid alone": (fine, 2000, "0.35"), "both grids": (plate, best.budget, TARGET)}
    for label, (simulator, budget, colour) in studies.items():
        finals = []
        for seed in range(SEEDS):
            runs = mfbo.minimize(simulator, [(0, 1)] * 6, budget=budget, seed=seed).history
            so_far = runs["y"].where(runs["run_cost"] == 100).cummin().ffill()
            style = {"color": colour, "linewidth": 1, "alpha": 0.7, "label": None if seed else label}
            ax.step(runs["run_cost"].cumsum() / 100, so_far, where="post", **style)
            ax.plot(runs["run_cost"].sum() / 100, so_far.iloc[-1], "o", color=colour, markersize=4)
            finals.append(so_far.iloc[-1])
        print(f"{label}, budget {budget:g}: least, median and greatest", np.quantile(finals, [0, 0.5, 1]).round(2))
    ax.set(xlabel="cost, in fine runs", ylabel="best mean temperature", title=f"{SEEDS} seeds each")
    ax.set(xlim=(0, None), ylim=(22, 50), xticks=range(0, 21, 4))
    ax.legend()


def planform(ax, x, along_span=1, along_chord=1, **style):
    """A wing from above, with its panels."""
    out = np.linspace(-1, 1, 2 * along_span + 1)
    chords = x["chord"] * (1 - (1 - x["taper"]) * np.abs(out))
    behind = -np.outer(chords, np.linspace(0, 1, along_chord + 1))
    across = np.broadcast_to(out[:, None] * x["span"] / 2, behind.shape)
    label = style.pop("label", None)
    ax.plot(across, behind, **style)[0].set_label(label)
    ax.plot(across.T, behind.T, **style)
    ax.set(aspect="equal", yticks=[])
    ax.spines[["left", "top", "right"]].set_visible(False)


@drawing
def tutorial_levels(simulator, today, LATTICES):
    axes = plt.subplot_mosaic("ac;bc", figsize=(9.5, 3), layout="constrained", width_ratios=[1.7, 1])[1]
    angles = np.linspace(0, 10, 6)
    for ax, (count, lattice), colour in zip((axes["a"], axes["b"]), LATTICES.items(), (CHEAP, TARGET), strict=True):
        planform(ax, today, *lattice, color=colour, linewidth=0.7)
        ax.set_title(f"{count} panels a side")
        lifts = [simulator(today | {"angle": angle}, count)["lift"] for angle in angles]
        axes["c"].plot(angles, lifts, color=colour, label=f"{count} panels")
    axes["b"].set_xlabel("metres")
    axes["c"].set(xlabel="angle", ylabel="lift")
    axes["c"].legend()


@drawing
def tutorial_wings(today, best):
    ax = panels(1, 9, 1.9)
    planform(ax, today, color="0.5", label="today")
    planform(ax, best.x, color=TARGET, label="best")
    ax.set_xlabel("metres")
    ax.figure.legend(loc="outside upper center", ncols=2, frameon=False)


@drawing
def optimisation_search():
    forrester = runpy.run_path(str(ROOT / "examples/forrester.py"))
    simulator = mfbo.Simulator({name: forrester[name] for name in ("rough", "exact")}, costs=[1, 10])
    results, grid = [], np.linspace(0, 1, 200)
    mfbo.minimize(simulator, [(0, 1)], budget=80, seed=0, callback=results.append)
    counts = [np.sum(result.history["run_fidelity"] == "exact") for result in results]
    axes = panels(3, sharey=True)
    for ax, count in zip(axes, (2, 4, counts[-1]), strict=True):
        result = results[counts.index(count)]
        prediction = result.emulator.predict(grid)
        ax.fill_between(grid, *prediction.interval(0.95), color=TARGET, alpha=0.15, linewidth=0)
        ax.plot(grid, prediction.mean, color=TARGET, label="model of the target, with 95% interval")
        ax.plot(grid, forrester["exact"]([grid]), "k--", linewidth=1, label="true target")
        for level, name, colour, size in (("rough", "cheap runs", CHEAP, 14), ("exact", "target runs", TARGET, 36)):
            runs = result.history[result.history["run_fidelity"] == level]
            ax.scatter(runs["x0"], runs["y"], size, colour, zorder=3, label=name)
        ax.set(title=f"After {count} runs of the target", xlabel="x", ylim=(-16, 20))
    ax.figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)


@drawing
def battery_fit():
    with mock.patch.object(sys, "argv", ["battery_fit.py"]), contextlib.redirect_stdout(io.StringIO()):
        runpy.run_path(str(ROOT / "examples/battery_fit.py"), run_name="__main__")


@drawing
def reliability_runs(risk, inputs, simulator):
    ax, rng = panels(1, 6.4, 4.2), np.random.default_rng(0)
    cloud = [inputs[name].rvs(2000, random_state=rng) for name in ("load", "depth")]
    ax.scatter(*cloud, 3, "0.7", linewidths=0, label="2,000 random inputs")
    levels = risk.history.groupby("run_cost")
    for (_, runs), name, colour, size in zip(levels, ("cheap", "target"), (CHEAP, TARGET), (14, 36), strict=True):
        ax.scatter(runs["load"], runs["depth"], size, colour, label=f"{name} runs")
    load, depth = np.meshgrid(np.linspace(*ax.get_xlim(), 40), np.linspace(*ax.get_ylim(), 40))
    stress = np.vectorize(lambda **x: simulator(risk.design_point | x)["stress"])(load=load, depth=depth)
    ax.contourf(load, depth, stress, [250, np.inf], colors=[TARGET], alpha=0.12, zorder=0)
    ax.plot(risk.design_point["load"], risk.design_point["depth"], "k*", markersize=12, label="design point")
    ax.set(xlabel="load", ylabel="depth", title="The shaded region fails, at the design point's span")
    ax.legend(loc="lower right")


@drawing
def robust_design(best):
    best.plot()


@drawing
def integration_result(result):
    result.plot()


@drawing
def calibration_posterior(posterior):
    posterior.plot(truth=[2, 0.8])


@drawing
def emulation_gain(emulator, fine, high):
    alone, grid = mfbo.fit(mfbo.Data.from_arrays([high], [fine(high)])), np.linspace(0, 1, 200)
    axes = panels(2, 4.6, sharey=True)
    for ax, model, title in zip(axes, (alone, emulator), ("The fine runs alone", "With the coarse runs"), strict=True):
        prediction = model.predict(grid)
        ax.fill_between(grid, *prediction.interval(0.95), color=TARGET, alpha=0.15, linewidth=0)
        ax.plot(grid, prediction.mean, color=TARGET, label="emulator, with 95% interval")
        ax.plot(grid, fine(grid), "k--", linewidth=1, label="truth")
        ax.plot(high, fine(high), "o", color=TARGET, label="fine runs")
        ax.set(title=title, xlabel="x")
    ax.plot(grid, emulator.predict(grid, fidelity="coarse").mean, color=CHEAP, label="coarse level")
    ax.figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)


@drawing
def models_links(data, cheap, target, high):
    link, *axes = panels(3)
    grid = np.linspace(0, 1, 400)
    link.plot(cheap(grid), target(grid), "k", linewidth=1)
    link.set(title="The levels' link is not a line", xlabel="cheap level", ylabel="target")
    for ax, model in zip(axes, (mfbo.models.CoKriging(), mfbo.models.NARGP()), strict=True):
        prediction = mfbo.fit(data, model).predict(grid)
        ax.fill_between(grid, *prediction.interval(0.95), color=TARGET, alpha=0.15, linewidth=0)
        ax.plot(grid, prediction.mean, color=TARGET, label="model, with 95% interval")
        ax.plot(grid, target(grid), "k--", linewidth=1, label="truth")
        ax.plot(high, target(high), "o", color=TARGET, markersize=4, label="target runs")
        ax.set(title=type(model).__name__, xlabel="x", ylim=(-1.7, 0.6))
    ax.figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)


@drawing
def large_data(emulator, x_cheap, y_cheap, x_dear, y_dear):
    cheap, *axes = panels(3, sharex=True, sharey=True)
    colours, grid = {"vmin": -1.3, "vmax": 1.3, "cmap": "RdBu_r"}, np.mgrid[0:1:50j, 0:1:50j]
    cheap.scatter(*x_cheap.T, 4, y_cheap, linewidths=0, **colours)
    cheap.set(title="4,000 cheap runs", xlim=(0, 1), ylim=(0, 1))
    alone = mfbo.fit(mfbo.Data.from_arrays([x_dear], [y_dear]), space=[(0, 1)] * 2)
    models = {"The target, from its ten runs": alone, "The target, from both": emulator}
    for ax, (title, model) in zip(axes, models.items(), strict=True):
        ax.contourf(*grid, model.predict(grid.reshape(2, -1).T).mean.reshape(50, 50), 14, **colours)
        ax.scatter(*x_dear.T, 40, y_dear, edgecolors="black", **colours)
        ax.set_title(title)


@drawing
def recipes_levels():
    rng = np.random.default_rng(0)
    levels = {
        "a linear level": lambda x: 2 * np.sin(4 * x[:, 0]) + 2.3 * x[:, 1] + 5,
        "a non-linear level": lambda x: np.exp(1.5 * (np.sin(4 * x[:, 0]) + x[:, 1])),
        "a useless level": lambda x: np.cos(9 * x[:, 1]) * np.cos(7 * x[:, 0]),
        "the target": lambda x: np.sin(4 * x[:, 0]) + x[:, 1],
    }
    x = [rng.random((count, 2)) for count in (30, 40, 40, 10)]
    y = [level(points) for level, points in zip(levels.values(), x, strict=True)]
    mfbo.fit(mfbo.Data.from_arrays(x, y, levels=list(levels)), ordered=False).plot_levels()


@drawing
def studies_workers():
    spans, began = [], time.monotonic()

    def solver(x, seconds):
        start = time.monotonic()
        time.sleep(seconds)
        spans.append((threading.get_ident(), start - began, seconds))
        return np.sum((x - 0.3) ** 2) + np.sin(5 * x[0]) + 0.1 * x[1] / seconds

    simulator = mfbo.Simulator(solver, fidelities=[1, 6], costs=[1, 6])
    with ThreadPoolExecutor(3) as executor:
        mfbo.minimize(simulator, [(0, 1)] * 3, budget=72, executor=executor, seed=0)
    ax, workers = panels(1, 9, 2.2), sorted({worker for worker, _, _ in spans})
    for length, name, colour in ((1, "cheap run", CHEAP), (6, "target run", TARGET)):
        rows, starts = np.transpose([(workers.index(own) + 1, at) for own, at, seconds in spans if seconds == length])
        ax.barh(rows, length, left=starts, color=colour, edgecolor="white", label=name)
    ax.set(xlabel="seconds", ylabel="worker", yticks=[1, 2, 3])
    ax.figure.legend(loc="outside right upper", frameon=False)


@drawing
def architecture_loop():
    boxes = {
        "Study": "a snapshot: the setup,\nthe runs, those pending",
        "Task": "fits the model, and finds\nthe most gain per cost",
        "Loop.ask": "checks the budget, and\nstores the request",
        "Simulator": "runs it on a worker,\nor you do",
    }
    flow(boxes, back="Loop.tell stores the answer")


@drawing
def external_run():
    boxes = {
        "case.template": "{twist:12.6f} {fidelity}",
        "runs/00012/case.inp": "2.000000 16",
        "Your program": "runs in that folder, and prints\nCD = 1.062500D+00",
        'outputs={"drag": "CD"}': "drag = 1.0625",
    }
    flow(boxes)


@drawing
def command_line():
    boxes = {
        "mfbo init": "writes study.toml: the inputs,\nlevels, task and budget",
        "mfbo run": "runs your solver, in a\nfolder for each run",
        "study.db": "holds every run as\nsoon as it ends",
        "mfbo status, report": "read it, even mid-study; so do\nexport, predict and save",
    }
    flow(boxes, back="edit study.toml and run again: the runs are kept")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pages", nargs="*", help=f"any of: {', '.join(PAGES)}")
    names = parser.parse_args().pages or PAGES
    if unknown := set(names) - set(PAGES):
        parser.error(f"There is no page {', '.join(unknown)}.")
    plt.switch_backend("Agg")
    warnings.filterwarnings("ignore", "FigureCanvasAgg is non-interactive")
    for name in names:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            draw(PAGES[name], ROOT / "docs/images")


if __name__ == "__main__":
    main()
