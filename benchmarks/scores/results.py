"""`make results`: runs the studies that docs/results/ names, and writes their tables and curves into the docs.

A page asks for a table with the lines `<!-- study: NAME -->` and `<!-- end -->`, and for one mean score with
`<!--NAME: METHOD-->` and `<!---->`. NAME is a file of studies/ without its suffix. Where the study has several tasks,
` on TASK` after METHOD chooses one. A curve is written if a page shows it. In place of `study`, `margins` asks for the
first method's lead over the second, and `discovery` for the steps to the first reward. `suite` asks for a suite, whose
scores are also stored in the package, and `seeds` for each run of its own method. Repeating the command resumes it.
"""

import argparse
import json
import platform
import re
import statistics
import sys
import textwrap
from collections import defaultdict
from pathlib import Path

import discovery
import margins
import preset_scores
import suite_scores

import outrider

ROOT = Path(__file__).resolve().parents[2]
PAGES = (*sorted(ROOT.glob("docs/results/*.md")), ROOT / "docs/results.md", ROOT / "README.md")
TABLE = re.compile(r"(<!-- (?:study|margins|discovery|suite|seeds): (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
HEADINGS = {"success_rate": "Success", "return_mean": "Return", "crafter_score": "Score"}
HEADINGS["achievements.make_stone_pickaxe"] = "Stone pickaxe"
MEAN = re.compile(r"(<!--(\S+): (.+?)-->).*?(<!---->)")


def figure(score):
    return f"{score:,.{2 if abs(score) < 10 else 1 if abs(score) < 100 else 0}f}"


def span(values):
    low, high = (f"{value:,.0f}" for value in (min(values), max(values)))
    return low if low == high else f"{low} to {high}"


def processor():
    described = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    named = re.search(r"model name\s*: (.*)", described)
    name = re.sub(r"\((R|TM)\)", "", named[1]) if named else platform.processor()
    return f"{name} with AVX-512" if "avx512f" in described else name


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
    if len(seeds) == 1:
        names = {f"{score} by seed": score, "Mean success": "Success"}
        columns = {names.get(name, name): shown for name, shown in columns.items() if name not in ("Mean", "Worst")}
    parts = [parts_of(runs) for runs in cells.values()]
    if all(part and part.keys() == parts[0].keys() for part in parts):
        columns |= part_columns(parts, report["score"])
        columns = dict(sorted(columns.items(), key=lambda column: column[0] in ("Steps", "CPU-seconds")))
    return markdown(list(columns), zip(*columns.values(), strict=True), source_of(name, seeds))


def source_of(name, seeds):
    named = f"{seeds[0]} to {seeds[-1]}" if len(seeds) > 5 else ", ".join(map(str, seeds))
    listed = f"Seeds {named}" if len(seeds) > 1 else f"One seed, {named},"
    return f"{listed} of `outrider study studies/{name}.toml`, on {processor()}."


def discovery_table(name, report):
    seeds = sorted({run["seed"] for run in report["runs"]})
    return markdown(*discovery.table(cells_of(report)), source_of(name, seeds))


def margins_table(name, report):
    firsts = [runs[0] for runs in cells_of(report).values()]
    [trained] = results_of(firsts[:1])
    budget = f"{trained['env_steps']:,} steps and {trained['cpu_seconds'] / 60:.0f} CPU-minutes"
    source = f"One seed, {trained['seed']}, of `outrider study studies/{name}.toml`: {budget}, on {processor()}."
    folders = [Path(run["folder"]) for run in firsts]
    trials = [margins.trials_of(folder, folder.parents[1] / "margins") for folder in folders]
    return markdown(*margins.table(*trials), f"{source} `make results` then plays both policies on the same levels.")


def markdown(header, rows, note):
    lines = [f"| {' | '.join(header)} |", f"{'|---' * len(header)}|", *(f"| {' | '.join(one)} |" for one in rows)]
    return "\n".join([*lines, "", *textwrap.wrap(note, 150, break_on_hyphens=False), ""])


TABLES = {
    "study": table,
    "margins": margins_table,
    "discovery": discovery_table,
    "suite": lambda name, report: markdown(*suite_scores.table(name)),
    "seeds": lambda name, report: markdown(*suite_scores.seeds_table(name)),
}


def mean(label, report):
    cells = cells_of(report)
    chosen = [runs for (task, method), runs in cells.items() if label in (method, f"{method} on {task}")]
    return figure(statistics.fmean(statistics.fmean(run["score"] for run in runs) for runs in chosen))


def filled(page, name, report):
    def rewritten(found):
        if found[2] != name:
            return found[0]
        kind = found[1].removeprefix("<!-- ").partition(":")[0]
        return found[1] + TABLES[kind](name, report) + found[3]

    page = TABLE.sub(rewritten, page)
    return MEAN.sub(lambda found: found[1] + mean(found[3], report) + found[4] if found[2] == name else found[0], page)


def all_text():
    return "".join(page.read_text() for page in PAGES)


def main():
    named = list(dict.fromkeys(found[2] for found in TABLE.finditer(all_text())))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=named, metavar="NAME", help="default: all")
    parser.add_argument("--out", type=Path, default=Path("runs/results"))
    parser.add_argument("--no-training", action="store_true", help="write what has finished, and train nothing")
    options = parser.parse_args()
    if unknown := set(options.studies) - set(named):
        parser.error(f"docs/results/ has no table for {min(unknown)}. It has: {', '.join(named)}.")
    for name in options.studies:
        if name in suite_scores.ADDITIONS:
            if not options.no_training:
                suite_scores.train(name, options.out)
            suite_scores.store(name, options.out, processor())
        elif not options.no_training:
            outrider.run_study(ROOT / "studies" / f"{name}.toml", out=options.out / name)
        curve = f"curves/{name.replace('/', '-')}.svg"
        is_shown = any(curve in page.read_text() for page in (ROOT / "docs").rglob("*.md"))
        report = outrider.report(options.out / name, out=ROOT / "docs" / curve if is_shown else None)
        for page in PAGES:
            page.write_text(filled(page.read_text(), name, report))
    preset_scores.store(all_text())


if __name__ == "__main__":
    main()
