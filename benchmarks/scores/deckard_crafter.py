"""DECKARD's controls on Crafter: the same run without its guide, and without its sub-policies.

Each control takes the base and the sub-policies of a finished run of studies/deckard.toml, and trains no network.
An item that has no sub-policy there is sought by the base.
"""

import json
import statistics
from pathlib import Path

from cells import Table, by_seed
from matplotlib.figure import Figure

import outrider

STEPS = 60_000  # of exploration, after which a run is cut


def draw(results, file):
    figure = Figure(figsize=(5, 3), layout="constrained")
    axes = figure.subplots()
    last = 1.1 * max(run["iterations"] for runs in results.values() for run in runs)
    for name, runs in results.items():
        reached = sorted(run["iterations"] for run in runs if run["target_verified"])
        axes.step([0, *reached, last], [*range(len(reached) + 1), len(reached)], where="post", label=name)
    axes.set(xlabel="iterations", ylabel="runs that have verified the target")
    axes.set_yticks(range(max(map(len, results.values())) + 1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(file, metadata={"Date": None})


def table(folder, runs):
    results = {}
    for run in runs:
        stages = Path(run["folder"], "stages")
        trained = json.loads(Path(run["folder"], "result.json").read_text())["sub_policies"]
        ready = {"skills.ready": {item: str(stages / f"gather-{item}") for item in trained}}
        shared = {"preset": "crafter", "base.preset": "", "base": str(stages / "ppo"), "skills.most": 0}
        shared |= {"seed": run["seed"], "steps": STEPS, "pictures": False, "quiet": True}
        for name, own in {"guided": ready, "no guide": ready | {"guide": ""}, "no sub-policies": {}}.items():
            out = folder / name / str(run["seed"])
            results.setdefault(name, []).append(outrider.train("deckard", out=out, **shared, **own))
    draw({name: results[name] for name in ("guided", "no guide")}, folder / "deckard-guide.svg")
    header = ["Method", "Target verified", "Iterations by seed", "Mean steps of exploration"]
    rows = [[name, *cells(own)] for name, own in results.items()]
    return Table([*header, "Success by seed", "Mean", "Worst"], rows, [run["seed"] for run in runs])


def cells(results):
    return [
        f"{sum(result['target_verified'] for result in results)} of {len(results)}",
        ", ".join(str(result["iterations"]) for result in results),
        f"{statistics.fmean(result['exploration_steps'] for result in results):,.0f}",
        *by_seed([result["eval"]["test"]["success_rate"] for result in results]),
    ]
