"""Iterations until the stone pickaxe is verified, with a guide and without, in the inventory world.

python benchmarks/scores/deckard_inventory.py TRUE_TREE.json GUIDE.json [--runs 20] [--steps 7000]

A run that uses up its steps counts the iterations that it has made, so the figures are then lower bounds.
"""

import argparse
import statistics
import tempfile

import outrider

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree")
    parser.add_argument("guide")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--steps", type=int, default=7_000)
    options = parser.parse_args()
    shared = {"preset": "inventory", "env.kwargs.tree": options.tree, "pictures": False, "log.tensorboard": False}
    shared |= {"steps": options.steps, "eval.episodes": 1, "eval.max_steps": 1}
    for name, guide in (("guided", options.guide), ("no guide", "")):
        results = []
        for seed in range(options.runs):
            with tempfile.TemporaryDirectory() as out:
                results.append(outrider.train("deckard", guide=guide, seed=seed, out=out, quiet=True, **shared))
        print(f"{name}: {sum(result['target_verified'] for result in results)} of {options.runs} runs reach it")
        for figure in ("iterations", "exploration_steps", "cpu_seconds"):
            values = [result[figure] for result in results]
            mean, median = statistics.fmean(values), statistics.median(values)
            print(
                f"  {figure}: mean {mean:,.1f}, median {median:,.1f}, from {min(values):,} to {max(values):,}",
                flush=True,
            )
