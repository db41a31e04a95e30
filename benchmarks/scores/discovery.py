"""For `make results`: how soon each method first finds a task's reward, and how many places it visits."""

import json
from pathlib import Path

import numpy as np

from outrider.study.report.tables import interval
from outrider.study.statistics import iqm, probability_of_improvement

_PRIZE = 0.5  # a return above this is the reward's, and not a smaller charge


def _measures(folder):
    """The steps to the first reward, or the budget; whether there was one; and the places after a third of the run."""
    rows = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    rows = [row for row in rows if "explore/places" in row]
    paid = [row for row in rows if row.get("episode/best_return", 0) > _PRIZE]
    return (paid[0] if paid else rows[-1])["env_steps"], bool(paid), rows[len(rows) // 3]["explore/places"]


def table(cells):
    """The heading and the rows. Each method is compared with the first on its task."""
    rows = []
    controls = {}
    for (task, method), runs in cells.items():
        steps, found, places = np.array([_measures(run["folder"]) for run in runs]).T
        control = controls.setdefault(task, steps)
        sooner = "" if control is steps else interval(probability_of_improvement([-steps], [-control]))
        rows.append([task, method, interval(iqm([steps / 1e3])), sooner, f"{found.sum():.0f}", interval(iqm([places]))])
    header = ["Thousands of steps to the first reward", "Chance to be sooner", "Runs that found it", "Places visited"]
    return ["Task", "Method", *header], rows
