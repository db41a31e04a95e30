"""How far offline learners get from random play towards the policy that made their data.

It trains (or finds) the two online presets under --out, records each final policy with a tenth of its actions
random, and trains on those data alone. Every score is on the same test episodes.
"""

import argparse
import os
from pathlib import Path

import outrider
from outrider import datasets
from outrider.collection.collector import RandomPolicy
from outrider.evaluation import scoring

TASKS = {"dqn": "cartpole", "sac": "pendulum"}


def test_return(result):
    return result["eval"]["test"]["return_mean"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/offline"))
    parser.add_argument("--seed", type=int, default=20)
    parser.add_argument("--figure", type=Path, help="draw the validation returns on the last task")
    options = parser.parse_args()
    figure = options.figure and options.figure.resolve()
    options.out.mkdir(parents=True, exist_ok=True)
    os.chdir(options.out)  # the figure's titles are the datasets' paths
    out, common = Path(), {"seed": options.seed, "quiet": True}
    print(
        "| Task | Steps of data | Random | Policy | Learner | Return | Normalised score | CPU-seconds |\n|" + "---|" * 8
    )
    folders = []
    for method, task in TASKS.items():
        online = outrider.train(method, preset=task, out=out / f"{method}{options.seed}", **common)
        data = out / f"{task}-data{options.seed}"
        made = datasets.info(data) if data.exists() else datasets.record(online["folder"], data, epsilon=0.1)
        agent = outrider.load(online["folder"])
        floor = scoring.score(RandomPolicy(agent.spec.action), agent.spec, agent.config, "test", 100)["return_mean"]
        for learner, preset in ((method, "offline"), ("bc", "small")):
            folder = out / f"{learner}-{task}-offline{options.seed}"
            folders.append(folder)
            result = outrider.train(learner, preset=preset, dataset=data, out=folder, eval={"every": 200}, **common)
            share = (test_return(result) - floor) / (test_return(online) - floor)
            cells = f"{made['steps']:,} | {floor:,.0f} | {test_return(online):,.0f} | `{learner} --preset {preset}`"
            cells += f" | {test_return(result):,.0f} | {share:.0%} | {result['cpu_seconds']:.0f}"
            print(f"| {online['env']} | {cells} |")
    if figure:
        outrider.report(*folders[-2:], out=figure, curve="validation/return_mean")


if __name__ == "__main__":
    main()
