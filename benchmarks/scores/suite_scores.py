"""For `make results`: plays a suite, stores its scores in the package, and gives its tables for the docs."""

import json
import statistics
from pathlib import Path
from typing import NamedTuple

import outrider
from outrider.cli.studies import method_with_flags
from outrider.core.config_files import read_table
from outrider.study.baselines import SUITES, read_baselines, suites
from outrider.study.report.beside_baselines import side_by_side


class Addition(NamedTuple):
    """Runs that are stored beside those of the suite itself."""

    suite: str
    method: str
    tasks: int = 0
    """So many of the first, which are the cheapest; 0 for all."""
    seeds: tuple[int, ...] = ()
    """In place of the suite's."""


ADDITIONS = {
    "popgym": {"amago": Addition("popgym-easy", "amago"), "gru": Addition("popgym-easy", "ppo --net.memory gru")},
    "exploration": {
        "seeds": Addition("exploration", "rnd", tasks=7, seeds=(31, 32)),
        "none": Addition("exploration", "rnd --bonus none"),
        "constant": Addition("exploration", "rnd --bonus constant"),
        "plain": Addition("exploration", "rnd --bonus.gate false --bonus.rise 0", tasks=5),
        **{kind: Addition("exploration", f"rnd --bonus {kind}", tasks=5) for kind in ("noveld", "e3b", "ngu", "icm")},
    },
}
"""Each has a folder of its own, so that a change to one method trains no other again."""


def _folders(name, out):
    return {out / f"{addition.suite}-{key}": addition for key, addition in ADDITIONS[name].items()}


def train(name, out):
    outrider.run_study(name, out=out / name)
    for folder, addition in _folders(name, out).items():
        _train_addition(addition, folder)


def _train_addition(addition, folder):
    options = {}
    if addition.tasks:
        options["envs"] = dict(list(read_table(suites()[addition.suite])["envs"].items())[: addition.tasks])
    if addition.seeds:
        options["seeds"] = list(addition.seeds)
    outrider.run_study(addition.suite, out=folder, methods=[method_with_flags(addition.method)], **options)


def store(name, out, processor):
    methods = {}
    for folder in (out / name, *_folders(name, out)):
        for run in outrider.report(folder)["runs"]:
            if run["score"] is None:
                raise SystemExit(f"{run['method']} on {run['task']} has no score, so nothing of {name} is stored.")
            result = json.loads(Path(run["folder"], "result.json").read_text())
            scored = {"task": run["task"], "seed": run["seed"], "score": round(run["score"], 4)}
            budget = {"steps": result["env_steps"], "cpu_seconds": round(result["cpu_seconds"])}
            methods.setdefault(run["method"], []).append(scored | budget)
    (SUITES / name / "stored.json").write_text(
        json.dumps({"processor": processor, "methods": methods}, indent=1) + "\n"
    )


def table(name):
    """Its heading, its rows and its note."""
    baselines = read_baselines(name)
    return side_by_side([], baselines, baselines.tasks)


def stored(name):
    return json.loads((SUITES / name / "stored.json").read_text())


def mean(name, method):
    """Each task weighs the same."""
    runs = stored(name)["methods"][method]
    tasks = {run["task"] for run in runs}
    return statistics.fmean(statistics.fmean(run["score"] for run in runs if run["task"] == task) for task in tasks)


def seeds_table(name):
    """The same for each run of the suite's own method."""
    kept = stored(name)
    own = next(iter(kept["methods"].values()))
    rows = []
    for task in read_baselines(name).tasks:
        runs = [run for run in own if run["task"] == task]
        scores = ", ".join(f"{run['score']:.2f}" for run in runs)
        rows.append([task, scores, f"{runs[0]['steps']:,}", f"{max(run['cpu_seconds'] for run in runs):,}"])
    seeds = ", ".join(map(str, dict.fromkeys(run["seed"] for run in own)))
    note = f"Seeds {seeds} of `outrider study {name}`, or the first alone, on {kept['processor']}."
    return ["Task", "Score by seed", "Steps", "CPU-seconds of the slowest"], rows, note
