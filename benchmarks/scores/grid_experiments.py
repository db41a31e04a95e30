"""The two tabular experiments of the action-balance paper. It also draws their coverage and their maps."""

import numpy as np
from cells import Table
from matplotlib.figure import Figure

from outrider.core import seeds
from outrider.methods.ppo import grid

SEED, RUNS, STEPS = 30, 300, 20_000
MARKS = (2_000, 5_000, 10_000, 20_000)
HEADER = ["Agent", "Coverage in % after 2, 5, 10 and 20 thousand steps", "Steps to each goal", "Mean steps to a goal"]


def table(folder):
    rows, curves, maps = [], {}, {}
    for name, weights in grid.VARIANTS.items():
        rng = seeds.stream(SEED, name)
        coverage, tables = zip(*(grid.find_unknown_states(weights, STEPS, rng) for _ in range(RUNS)), strict=True)
        curves[name] = 100 * np.array(coverage)
        maps[name] = [np.mean([getattr(t, part).sum(-1) for t in tables], axis=0) for part in ("counts", "advantage")]
        arrivals = np.array([[grid.steps_to_goal(weights, goal, rng) for _ in range(RUNS)] for goal in grid.GOALS])
        marked = curves[name][:, [mark // 10 - 1 for mark in MARKS]]
        cells = [
            ", ".join(f"{value:.1f}" for value in marked.mean(0)),
            "; ".join(f"{value:,.0f}" for value in arrivals.mean(1)),
            f"{arrivals.mean():,.0f} ± {arrivals.std() / arrivals.size**0.5:,.0f}",
        ]
        rows.append([name, *cells])
    draw_coverage(Figure((6, 4), layout="constrained"), curves).savefig(folder / "coverage.png", dpi=110)
    draw_maps(Figure((12, 5.6), layout="constrained"), maps).savefig(folder / "maps.png", dpi=90)
    return Table(HEADER, rows, [SEED])


def draw_coverage(figure, curves):
    axes = figure.subplots()
    steps = np.arange(10, STEPS + 1, 10)
    for name, runs in curves.items():
        mean, error = runs.mean(0), 1.96 * runs.std(0) / len(runs) ** 0.5
        axes.plot(steps, mean, label=name)
        axes.fill_between(steps, mean - error, mean + error, alpha=0.25)
    axes.set(xlabel="steps", ylabel="cells covered, %", title=f"Mean of {len(runs)} runs, with its 95% interval")
    axes.legend(loc="lower right")
    return figure


def draw_maps(figure, maps):
    visits = {name: np.log10(1 + pair[0]) for name, pair in maps.items()}
    advantages = {name: pair[1] for name, pair in maps.items()}
    rows = {"log10(1 + visits)": visits, "intrinsic advantage, summed over actions": advantages}
    for row, (label, images) in zip(figure.subplots(2, len(maps)), rows.items(), strict=True):
        limits = {"vmin": min(map(np.min, images.values())), "vmax": max(map(np.max, images.values()))}
        for axes, (name, image) in zip(row, images.items(), strict=True):
            shown = axes.imshow(image.T, origin="lower", **limits)
            axes.set_title(name)
        figure.colorbar(shown, ax=row).set_label(label, fontsize=8)
    return figure
