"""What the tables of `make results` share: how a figure is written, and how a table says where it is from."""

import platform
import re
import statistics
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    seeds: list[int]


def figure(score):
    return f"{score:z,.{2 if abs(score) < 10 else 1 if abs(score) < 100 else 0}f}"


def span(values):
    low, high = (f"{value:,.0f}" for value in (min(values), max(values)))
    return low if low == high else f"{low} to {high}"


def processor():
    described = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    named = re.search(r"model name\s*: (.*)", described)
    name = re.sub(r"\((R|TM)\)", "", named[1]) if named else platform.processor()
    return f"{name} with AVX-512" if "avx512f" in described else name


def by_seed(scores):
    """The cells under `... by seed`, `Mean` and `Worst`."""
    return [", ".join(map(figure, scores)), figure(statistics.fmean(scores)), figure(min(scores))]


def source_of(command, seeds):
    named = f"{seeds[0]} to {seeds[-1]}" if len(seeds) > 5 else ", ".join(map(str, seeds))
    listed = f"Seeds {named}" if len(seeds) > 1 else f"One seed, {named},"
    return f"{listed} of `{command}`, on {processor()}."


def markdown(header, rows, note):
    lines = [f"| {' | '.join(header)} |", f"{'|---' * len(header)}|", *(f"| {' | '.join(one)} |" for one in rows)]
    return "\n".join([*lines, "", *textwrap.wrap(note, 150, break_on_hyphens=False), ""])
