"""How far offline learners get from random play towards the policy that made their data.

For each seed it trains an online preset, records the final policy with a tenth of its actions random, and trains on
those data alone.
"""

import contextlib
import statistics
from pathlib import Path

from cells import Table, by_seed, span

import outrider
from outrider import datasets
from outrider.collection.collector import RandomPolicy
from outrider.evaluation import scoring

TASKS = {"dqn": "cartpole", "sac": "pendulum"}
SEEDS = [30, 31, 32]
HEADER = ["Task", "Method", "Return by seed", "Mean", "Worst", "Normalised score", "Steps", "CPU-seconds"]


def returns(results):
    return [result["eval"]["test"]["return_mean"] for result in results]


def random_return(run):
    agent = outrider.load(run["folder"])
    return scoring.score(RandomPolicy(agent.spec.action), agent.spec, agent.config, "test", 100)["return_mean"]


def recorded(run):
    data = Path(f"{run['env']}-data{run['seed']}")
    return datasets.info(data) if data.exists() else datasets.record(run["folder"], data, epsilon=0.1)


def trained(method, preset, seed, out, **settings):
    return outrider.train(method, preset=preset, seed=seed, out=f"{out}-{method}{seed}", quiet=True, **settings)


def rows_of(method, task):
    """Its rows, and the folders of its offline runs."""
    online = [trained(method, task, seed, "online") for seed in SEEDS]
    data = list(map(recorded, online))
    players = {"random play": list(map(random_return, online)), "the recorded policy": returns(online)}
    floor, ceiling = map(statistics.fmean, players.values())
    rows = [[online[0]["env"], name, *by_seed(scores), "", "", ""] for name, scores in players.items()]
    folders = []
    for name, learner, preset in ((f"{method} offline", method, "offline"), ("bc", "bc", "small")):
        results = [
            trained(learner, preset, seed, task, dataset=own["path"], eval={"every": 200})
            for seed, own in zip(SEEDS, data, strict=True)
        ]
        share = (statistics.fmean(returns(results)) - floor) / (ceiling - floor)
        costs = span([own["steps"] for own in data]), span([result["cpu_seconds"] for result in results])
        rows.append([online[0]["env"], name, *by_seed(returns(results)), f"{share:.0%}", *costs])
        folders.append(results[0]["folder"])
    return rows, folders


def table(folder):
    with contextlib.chdir(folder):  # the figure's title is the dataset's path
        (first, _), (second, folders) = (rows_of(method, task) for method, task in TASKS.items())
        outrider.report(*folders, out="offline.svg", curve="validation/return_mean")
    return Table(HEADER, first + second, SEEDS)
