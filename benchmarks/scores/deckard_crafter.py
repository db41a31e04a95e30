"""DECKARD's controls on Crafter: the same run without its guide, and without its sub-policies.

python benchmarks/scores/deckard_crafter.py runs/results/deckard [--figure docs/curves/deckard-guide.svg]

Each control takes the base and the sub-policies of a finished run of studies/deckard.toml, and trains no network.
An item that has no sub-policy there is sought by the base.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from matplotlib.figure import Figure

import outrider


def draw(results, file):
    figure = Figure(figsize=(5, 3), layout="constrained")
    axes = figure.subplots()
    last = 1.1 * max(run["iterations"] for runs in results.values() for run in runs)
    for name, runs in results.items():
        reached = sorted(run["iterations"] for run in runs if run["target_verified"])
        axes.step([0, *reached, last], [*range(len(reached) + 1), len(reached)], where="post", label=name)
    axes.set(xlabel="iterations", ylabel="runs that have verified the target")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(file, metadata={"Date": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("--steps", type=int, default=60_000, help="of exploration, after which a run is cut")
    parser.add_argument("--figure", type=Path, help="draw when the target is verified, with and without the guide")
    options = parser.parse_args()
    results = {}
    with tempfile.TemporaryDirectory() as aside:
        for file in sorted(options.study.glob("runs/*/result.json")):
            finished = json.loads(file.read_text())
            stages = file.parent / "stages"
            ready = {"skills.ready": {item: str(stages / f"gather-{item}") for item in finished["sub_policies"]}}
            shared = {"preset": "crafter", "base.preset": "", "base": str(stages / "ppo"), "skills.most": 0}
            shared |= {"seed": finished["seed"], "steps": options.steps, "pictures": False}
            arms = {"guided": ready, "no guide": ready | {"guide": ""}, "no sub-policies": {}}
            for name, own in arms.items():
                out = Path(aside, name, str(finished["seed"]))
                results.setdefault(name, []).append(outrider.train("deckard", out=out, quiet=True, **shared, **own))
    if options.figure:
        draw({name: results[name] for name in ("guided", "no guide")}, options.figure)
    print("| Arm | Target verified | Iterations by seed | Mean steps of exploration | Success by seed | Mean |")
    print("|---" * 6 + "|")
    for name, runs in results.items():
        successes = [run["eval"]["test"]["success_rate"] for run in runs]
        cells = [
            f"{sum(run['target_verified'] for run in runs)} of {len(runs)}",
            ", ".join(str(run["iterations"]) for run in runs),
            f"{statistics.fmean(run['exploration_steps'] for run in runs):,.0f}",
            ", ".join(f"{success:.2f}" for success in successes),
            f"{statistics.fmean(successes):.2f}",
        ]
        print(f"| {name} | {' | '.join(cells)} |")
