"""The tables that `make results` makes from a study's report."""

import json
import statistics
from collections import defaultdict
from pathlib import Path

import discovery
import margins
from cells import figure, markdown, processor, source_of, span

HEADINGS = {"success_rate": "Success", "return_mean": "Return", "crafter_score": "Score"}
HEADINGS["achievements.make_stone_pickaxe"] = "Stone pickaxe"


def command_of(name):
    return f"outrider {'search' if name.endswith('search') else 'study'} studies/{name}.toml"


def cells_of(report):
    """The runs that have ended, by task and method. One that failed stays in, without a score."""
    cells = defaultdict(list)
    for run in report["runs"]:
        if run["status"] in ("finished", "failed"):
            cells[run["task"], run["method"]].append(run)
    return cells


def results_of(runs):
    """Of those that have a score."""
    return [json.loads(Path(run["folder"], "result.json").read_text()) for run in runs if run["score"] is not None]


def parts_of(runs):
    """The test's figures by the name of each task or difficulty that it scores apart, if those are few."""
    parts = defaultdict(list)
    for result in results_of(runs):
        for name, figures in result["eval"]["test"].get("tasks", {}).items():
            parts[name].append(figures)
    return parts if 1 < len(parts) <= 5 else {}


def mean_of(values):
    """Blank unless every run has the figure."""
    return figure(statistics.fmean(values)) if values and None not in values else ""


def by_attempt(tests, name="return"):
    attempts = zip(*(test.get(f"{name}_by_attempt", ()) for test in tests), strict=False)
    return ", ".join(map(mean_of, attempts))


def part_columns(parts, score):
    """One column for all parts; or, where they have attempts, one for each, with those in brackets."""
    means = {name: [mean_of([test[score] for test in part[name]]) for part in parts] for name in parts[0]}
    attempts = {name: [by_attempt(part[name]) for part in parts] for name in parts[0]}
    if all(map(all, attempts.values())):
        return {name: list(map("{} ({})".format, means[name], attempts[name])) for name in means}
    return {f"Mean at {', '.join(means)}": list(map(", ".join, zip(*means.values(), strict=True)))}


def row(runs, score, better):
    """By the column's heading. A blank column is left out of the table."""
    scores = [run["score"] for run in runs if run["score"] is not None]
    results = results_of(runs)
    tests = [result["eval"]["test"] for result in results]
    bases = [result["base"]["test"].get("success_rate") for result in results if "base" in result]
    return {
        f"{score} by seed": ", ".join("failed" if run["score"] is None else figure(run["score"]) for run in runs),
        "Mean": mean_of(scores),
        "Worst": figure((max if better == "lower" else min)(scores)) if scores else "",
        "Mean success": "" if score == "Success" else mean_of([test.get("success_rate") for test in tests]),
        "In training tasks": mean_of([result["eval"].get("train", {}).get("success_rate") for result in results]),
        "Success of the base": "" if None in bases else ", ".join(map(figure, bases)),
        "By attempt": by_attempt(tests) if score in ("Return", "Success") else "",
        "Success by attempt": by_attempt(tests, "success"),
        "Places visited": "; ".join(f"{result['places']:,}" for result in results if "places" in result),
        "Steps": span([result["env_steps"] for result in results]) if results else "",
        "CPU-seconds": span([result["cpu_seconds"] for result in results]) if results else "",
    }


def table(name, report):
    cells = cells_of(report)
    seeds = sorted({run["seed"] for runs in cells.values() for run in runs})
    score = HEADINGS.get(report["score"], f"`{report['score']}`")
    rows = [
        {"Task": task, "Method": method} | row(runs, score, report["better"]) for (task, method), runs in cells.items()
    ]
    columns = {name: column for name in rows[0] if any(column := [one[name] for one in rows])}
    if len(set(columns["Task"])) == 1:
        del columns["Task"]
    if columns.get("Success by attempt") == columns.get("By attempt"):
        columns.pop("Success by attempt", None)
    if len(seeds) == 1:
        names = {f"{score} by seed": score, "Mean success": "Success"}
        columns = {names.get(name, name): shown for name, shown in columns.items() if name not in ("Mean", "Worst")}
    parts = [parts_of(runs) for runs in cells.values()]
    if all(part and part.keys() == parts[0].keys() for part in parts):
        columns |= part_columns(parts, report["score"])
        columns = dict(sorted(columns.items(), key=lambda column: column[0] in ("Steps", "CPU-seconds")))
    return markdown(list(columns), zip(*columns.values(), strict=True), source_of(command_of(name), seeds))


def discovery_table(name, report):
    seeds = sorted({run["seed"] for run in report["runs"]})
    return markdown(*discovery.table(cells_of(report)), source_of(command_of(name), seeds))


def margins_table(name, report):
    firsts = [runs[0] for runs in cells_of(report).values()]
    [trained] = results_of(firsts[:1])
    budget = f"{trained['env_steps']:,} steps and {trained['cpu_seconds'] / 60:.0f} CPU-minutes"
    source = f"One seed, {trained['seed']}, of `outrider study studies/{name}.toml`: {budget}, on {processor()}."
    folders = [Path(run["folder"]) for run in firsts]
    trials = [margins.trials_of(folder, folder.parents[1] / "margins") for folder in folders]
    return markdown(*margins.table(*trials), f"{source} `make results` then plays both policies on the same levels.")
