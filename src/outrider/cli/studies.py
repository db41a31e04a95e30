"""The commands that work on many runs: `study`, `search` and `report`."""

import argparse
import re
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import outrider
from outrider.cli.flags import read_settings, refuse_extra
from outrider.cli.output import describe_cost, show
from outrider.core.config_files import parse_value
from outrider.core.errors import InputError
from outrider.core.secrets import concealed_command
from outrider.core.settings import walk
from outrider.study.figure_settings import FigureSettings

_OF_A_FIGURE: dict[str, tuple[str, Any]] = {
    "methods": ("NAME", "+"),
    "tasks": ("NAME", "+"),
    "size": ("INCHES", 2),
    "smooth": ("SHARE", None),
}
_EXAMPLE = """A study file, in TOML or YAML (docs/studies.md has the rest):

  methods = ["ppo", "rnd"]
  envs = ["CartPole-v1", "Acrobot-v1"]
  seeds = 5
  steps = 1e5
  [grid]
  ppo.lr = [3e-4, 1e-3]

Any other --setting VALUE is set in every run, whatever the file says.

In place of a file, name a suite (`outrider list suites`). Its report holds our stored scores:

  outrider study popgym-easy --methods "ppo --net.memory lstm.py:LSTM" my_method.py:METHOD"""


_SEARCH_EXAMPLE = """A search file is a study file with ranges (docs/search.md has the rest):

  method = "ppo"
  env = "Acrobot-v1"
  candidates = 20
  [ranges]
  ppo.lr = { log = [1e-5, 1e-2] }
  ppo.epochs = { uniform = [2, 10] }
  net.hidden = { choices = [[64, 64], [128, 128]] }

Any other --setting VALUE is set in every run, whatever the file says."""


def add_commands(commands: Any) -> None:
    study = commands.add_parser(
        "study",
        help="train methods x tasks x settings x seeds, then report; repeating the command resumes it",
        epilog=_EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    search = commands.add_parser(
        "search",
        help="tune settings on validation, then confirm the winner on test; repeating the command resumes it",
        epilog=_SEARCH_EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    for command, function in ((study, "run_study"), (search, "search")):
        command.add_argument("file", metavar="FILE")
        command.add_argument("--out", metavar="DIR", help="default: runs/NAME, after the file")
        command.add_argument("--seeds", metavar="N", nargs="+", help="how many, or several seeds; replaces the file's")
        add_placement(command)
        command.add_argument("--cpus", metavar="N", help="cores for each run")
        command.add_argument("--gpus", metavar="N", help="GPUs for each run; 0.25 puts four runs on one")
        command.set_defaults(command=_study, function=function)
    study.add_argument(
        "--methods", metavar="METHOD", nargs="+", help="replaces the file's; quote a method together with its flags"
    )
    add_dry_run(study)
    search.add_argument("--candidates", metavar="N", help="how many to try; replaces the file's")

    report = commands.add_parser("report", help="write one HTML page, a table or a figure about runs and studies")
    report.add_argument(
        "folders",
        metavar="DIR",
        nargs="+",
        help="runs, studies, searches, or a CSV of outside scores",
    )
    report.add_argument(
        "--out",
        metavar="FILE",
        action="append",
        help="the page (.html), the table (.csv .md .tex) or the curves (.pdf .svg .png); may be repeated",
    )
    report.add_argument("--score", metavar="NAME", default="", help="what to compare, such as success_rate")
    report.add_argument("--better", choices=["higher", "lower"], default="", help="which way the score is better")
    report.add_argument("--curve", metavar="METRIC", default="", help="what to draw, such as episode/success")
    report.add_argument("--axis", choices=["steps", "time"], default="steps")
    figure = report.add_argument_group("a figure", "These replace the entries of a study's [figure].")
    for name, field, _, _ in walk(FigureSettings()):
        metavar, count = _OF_A_FIGURE.get(name, ("TEXT", None))
        figure.add_argument(f"--{name}", metavar=metavar, nargs=count, help=field.metadata["help"])
    report.set_defaults(command=_report)

    for command in (study, search, report):
        command.add_argument("--json", action="store_true", help="print only the result, as JSON")


def add_placement(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workers", metavar="N", type=int, help="runs at a time; default: one for each core")
    parser.add_argument("--ray", metavar="ADDRESS", help="train on Ray: HOST:PORT, auto, or local to start it here")


def add_dry_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dry-run", "--dry_run", action="store_true", help="only tell the time, memory and disk that it would take"
    )


def show_study(run: Callable[[], dict[str, Any]], as_json: bool) -> int:
    """The exit status is 1 if a run failed."""
    result = show(run, as_json, lambda result: (_describe if "table" in result else describe_cost)(result))
    if failed := sum(run["status"] == "failed" for run in result.get("runs", ())):
        where = Path(result["folder"], "confirmation" * ("winners" in result), "output")
        print(f"outrider: {failed} runs failed; see {where}. Repeating the command tries them again.", file=sys.stderr)
    return int(bool(failed))


def _study(options: argparse.Namespace, rest: list[str]) -> int:
    given = {name: getattr(options, name, None) for name in ("cpus", "gpus", "candidates")}
    changes = {name: parse_value(text) for name, text in given.items() if text is not None}
    if options.seeds:
        seeds = re.findall(r"[^,\s\[\]]+", text := " ".join(options.seeds))
        changes["seeds"] = seeds[0] if seeds == [text] else seeds
    if methods := getattr(options, "methods", None):
        changes["methods"] = list(map(method_with_flags, methods))
    arguments = {name: getattr(options, name) for name in ("out", "ray", "workers")} | changes
    arguments |= {"dry_run": True} if getattr(options, "dry_run", False) else {}
    settings = read_settings(rest)
    run = getattr(outrider, options.function)
    return show_study(lambda: run(options.file, settings=settings, **arguments), options.json)


def method_with_flags(text: str) -> dict[str, Any]:
    """An entry of a study's methods, from what would follow `outrider train`."""
    try:
        method, *flags = shlex.split(text)
    except ValueError:
        raise InputError(f'--methods takes a method and its flags, as in "ppo --ppo.lr 1e-3", not {text!r}.') from None
    name = " ".join(concealed_command([method, *flags]))
    return read_settings(flags) | {"name": name, "method": method}


def _report(options: argparse.Namespace, rest: list[str]) -> None:
    refuse_extra(rest)
    arguments = {name: getattr(options, name) for name in ("out", "score", "curve", "axis", "better")}
    arguments |= {name: value for name in vars(FigureSettings()) if (value := getattr(options, name)) is not None}
    show(lambda: outrider.report(*options.folders, **arguments), options.json, _describe)


def _describe(result: dict[str, Any]) -> str:
    from outrider.study.report.tables import interval, single_runs
    from outrider.study.statistics import Estimate

    def estimate(entry: dict[str, float] | None) -> str:
        return interval(Estimate(**entry)) if entry else "-"

    score = result["score"] + " (lower is better)" * (result["better"] == "lower")
    rows = [["task", "method", "runs", f"{score}: IQM [95% interval]", "single runs"]]
    for row in result["table"]:
        rows.append([row["task"], row["method"], str(row["runs"]), estimate(row["iqm"]), single_runs(row["scores"])])
    if beside := result.get("baselines"):
        rows = [beside["header"], *beside["rows"]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    for row in result["table"]:
        if row["rank"] == 1:
            lines.append(f"best of its grid on validation: {row['method']} on {row['task']}")
    for winner in result.get("winners", ()):
        chosen = ", ".join(f"{name} = {value}" for name, value in winner["settings"].items())
        lines.append(f"winner of {winner['method']}: {chosen}; in {', '.join(winner['files'])}")
    beats = "beats" if result["better"] else "scores above"
    for one in result["comparisons"]:
        lines.append(f"probability that {one['method']} {beats} {one['over']}: {estimate(one['probability'])}")
    for run in result["runs"]:
        if run["status"] == "failed":
            lines.append(f"failed: {run['method']} on {run['task']}, seed {run['seed']}: {run['error']}")
    lines += [f"warning: {warning}" for warning in result["warnings"]]
    first, *others = result["files"]
    also = f" (also {', '.join(Path(other).name for other in others)})" if others else ""
    return "\n".join([*lines, f"report: {first}{also}"])
