"""The two tabular experiments of the action-balance paper: prints their table and draws the coverage plots."""

import argparse
from pathlib import Path

import numpy as np

from outrider.core import seeds
from outrider.core.imports import require
from outrider.methods.ppo import grid

STEPS = 20_000
MARKS = (2_000, 5_000, 10_000, 20_000)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--seed", type=int, default=666)
    parser.add_argument("--out", type=Path, default=Path("runs/grid"))
    options = parser.parse_args()
    figures = require("matplotlib.figure", "plot")

    print(
        "| Agent | Coverage % at 2k / 5k / 10k / 20k steps | sd at 2k, 20k | Mean steps to each goal | Overall ± s.e. |"
    )
    print("|---|---|---|---|---|")
    curves, maps = {}, {}
    for name, weights in grid.VARIANTS.items():
        rng = seeds.stream(options.seed, name)
        coverage, tables = zip(
            *(grid.find_unknown_states(weights, STEPS, rng) for _ in range(options.runs)), strict=True
        )
        curves[name] = 100 * np.array(coverage)
        maps[name] = [np.mean([getattr(t, part).sum(-1) for t in tables], axis=0) for part in ("counts", "advantage")]
        arrivals = np.array(
            [[grid.steps_to_goal(weights, goal, rng) for _ in range(options.runs)] for goal in grid.GOALS]
        )
        marked = curves[name][:, [mark // 10 - 1 for mark in MARKS]]
        cells = [
            " / ".join(f"{value:.1f}" for value in marked.mean(0)),
            f"{marked[:, 0].std():.1f}, {marked[:, -1].std():.1f}",
            " / ".join(f"{value:,.0f}" for value in arrivals.mean(1)),
            f"{arrivals.mean():,.0f} ± {arrivals.std() / arrivals.size**0.5:,.0f}",
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)

    options.out.mkdir(parents=True, exist_ok=True)
    draw_coverage(figures.Figure((6, 4), layout="constrained"), curves).savefig(options.out / "coverage.png", dpi=110)
    draw_maps(figures.Figure((12, 5.6), layout="constrained"), maps).savefig(options.out / "maps.png", dpi=90)
    print(f"\nPlots are in {options.out}")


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


if __name__ == "__main__":
    main()
