"""Iterations until the stone pickaxe is verified, with a guide and without, in the inventory world.

The two trees are those of DECKARD's repository, in techtree/ under OUTRIDER_REFERENCE_DATA. A run that uses up its
steps counts the iterations that it has made, so its figure is a lower bound.
"""

import os
import statistics
from pathlib import Path

from cells import Table, figure, span

import outrider

SEEDS = list(range(30, 50))
SHARED = {"preset": "inventory", "steps": 300_000, "pictures": False, "log.tensorboard": False, "quiet": True}
SHARED |= {"eval.episodes": 1, "eval.max_steps": 1}


def table(folder):
    if "OUTRIDER_REFERENCE_DATA" not in os.environ:
        raise outrider.InputError("Set OUTRIDER_REFERENCE_DATA to a folder with DECKARD's two trees in techtree/.")
    trees = Path(os.environ["OUTRIDER_REFERENCE_DATA"], "techtree")
    rows = []
    for name, guide in (("Codex's guide", str(trees / "codex_techtree.json")), ("no guide", "")):
        own = SHARED | {"guide": guide, "env.kwargs.tree": str(trees / "true_techtree.json")}
        results = [outrider.train("deckard", seed=seed, out=folder / name / str(seed), **own) for seed in SEEDS]
        verified, iterations, steps, seconds = (
            [result[key] for result in results] for key in ("target_verified", "iterations", "env_steps", "cpu_seconds")
        )
        means = [figure(statistics.fmean(values)) for values in (verified, iterations)]
        rows.append([name, *means, span(iterations), str(len(SEEDS)), span(steps), span(seconds)])
    return Table(["Method", "Success", "Mean iterations", "Their range", "Seeds", "Steps", "CPU-seconds"], rows, SEEDS)
