"""The tables of `make results` that a study cannot express: scripted players, or new tests of a study's runs."""

import shutil
from collections.abc import Callable
from typing import NamedTuple

import deckard_crafter
import deckard_inventory
import grid_experiments
import lake_yardsticks
import lava_planning
import offline
import sb3_ladder
from cells import markdown, source_of

import outrider


class Experiment(NamedTuple):
    table: Callable
    """It is given a folder of its own, and then the runs of `study`. It may leave curves there, as SVG."""
    study: str = ""


EXPERIMENTS = {
    "deckard-controls": Experiment(deckard_crafter.table, "deckard"),
    "deckard-inventory": Experiment(deckard_inventory.table),
    "grid": Experiment(grid_experiments.table),
    "lake-yardsticks": Experiment(lake_yardsticks.table),
    "lava-12-planning": Experiment(lava_planning.table),
    "offline": Experiment(offline.table),
    "sb3-ladder": Experiment(sb3_ladder.table),
}


def run(name, out):
    experiment, folder = EXPERIMENTS[name], out / name
    folder.mkdir(parents=True, exist_ok=True)
    runs = [outrider.report(out / experiment.study)["runs"]] if experiment.study else []
    header, rows, seeds = experiment.table(folder, *runs)
    (folder / "table.md").write_text(markdown(header, rows, source_of(f"make results STUDIES={name}", seeds)))


def publish(name, out, curves):
    """Copies its curves, and returns its table."""
    if not (out / name / "table.md").exists():
        raise outrider.InputError("It has not been run.")
    for curve in (out / name).glob("*.svg"):
        shutil.copy(curve, curves)
    return (out / name / "table.md").read_text()
