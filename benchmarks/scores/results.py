"""`make results`: runs what docs/results/ names, and writes the tables and curves into the docs.

A page asks for a table with the lines `<!-- study: NAME -->` and `<!-- end -->`, and for one mean score with
`<!--NAME: METHOD-->` and `<!---->`. NAME is a file of studies/ without its suffix. Where the study has several tasks,
` on TASK` after METHOD chooses one. A curve is written if a page shows it. In place of `study`, `margins` asks for the
first method's lead over the second, and `discovery` for the steps to the first reward. `suite` asks for a suite, whose
scores are also stored in the package, and `seeds` for each run of its own method. `experiment` asks for a table of
experiments.py, which a study cannot express. Repeating the command resumes it.
"""

import argparse
import re
import statistics
from pathlib import Path

import experiments
import preset_scores
import study_tables
import suite_scores
from cells import figure, markdown, processor

import outrider

ROOT = Path(__file__).resolve().parents[2]
PAGES = (*sorted(ROOT.glob("docs/results/*.md")), ROOT / "docs/results.md", ROOT / "README.md")
TABLES = {
    "study": study_tables.table,
    "margins": study_tables.margins_table,
    "discovery": study_tables.discovery_table,
    "suite": lambda name, report: markdown(*suite_scores.table(name)),
    "seeds": lambda name, report: markdown(*suite_scores.seeds_table(name)),
    "experiment": lambda name, written: written,
}
TABLE = re.compile(rf"(<!-- (?:{'|'.join(TABLES)}): (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
MEAN = re.compile(r"(<!--(\S+): (.+?)-->).*?(<!---->)")
ON_THE_STRONG_BASE = ("crafter-iron", "finetune-iron")


def mean(name, label, report):
    if name in suite_scores.ADDITIONS:
        return figure(suite_scores.mean(name, label))
    cells = study_tables.cells_of(report)
    chosen = [runs for (task, method), runs in cells.items() if label in (method, f"{method} on {task}")]
    return figure(statistics.fmean(statistics.fmean(run["score"] for run in runs) for runs in chosen))


def filled(page, name, report):
    def table(found):
        kind = found[1].removeprefix("<!-- ").partition(":")[0]
        return found[1] + TABLES[kind](name, report) + found[3] if found[2] == name else found[0]

    def one_mean(found):
        return found[1] + mean(name, found[3], report) + found[4] if found[2] == name else found[0]

    return MEAN.sub(one_mean, TABLE.sub(table, page))


def all_text():
    return "".join(page.read_text() for page in PAGES)


def train(name, out):
    if name in experiments.EXPERIMENTS:
        if needed := experiments.EXPERIMENTS[name].study:
            train(needed, out)
        experiments.run(name, out)
    elif name in suite_scores.ADDITIONS:
        suite_scores.train(name, out)
    else:
        if name in ON_THE_STRONG_BASE:
            outrider.train("ppo", preset="crafter-strong", seed=30, out="runs/crafter-base")
        run = outrider.search if name.endswith("search") else outrider.run_study
        run(ROOT / "studies" / f"{name}.toml", out=out / name)


def write(name, out):
    if name in experiments.EXPERIMENTS:
        report = experiments.publish(name, out, ROOT / "docs/curves")
    else:
        if name in suite_scores.ADDITIONS:
            suite_scores.store(name, out, processor())
        curve = f"curves/{name.replace('/', '-')}.svg"
        is_shown = any(curve in page.read_text() for page in (ROOT / "docs").rglob("*.md"))
        report = outrider.report(out / name, out=ROOT / "docs" / curve if is_shown else None)
    for page in PAGES:
        page.write_text(filled(page.read_text(), name, report))
    preset_scores.store(all_text(), name)


def main():
    named = list(dict.fromkeys(found[2] for found in TABLE.finditer(all_text())))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=named, metavar="NAME", help="default: all")
    parser.add_argument("--out", type=Path, default=Path("runs/results"))
    parser.add_argument("--no-training", action="store_true", help="write what has finished, and train nothing")
    options = parser.parse_args()
    if unknown := set(options.studies) - set(named):
        parser.error(f"docs/results/ has no table for {min(unknown)}. It has: {', '.join(named)}.")
    left = []
    for name in options.studies:
        try:
            if not options.no_training:
                train(name, options.out.resolve())
            write(name, options.out.resolve())
        except outrider.InputError as error:  # such as a missing extra, which should not hold up days of other work
            left.append(f"The table of {name} is left as it was. {error}")
    if left:
        raise SystemExit("\n".join(left))


if __name__ == "__main__":
    main()
