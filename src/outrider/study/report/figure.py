"""The curves as a figure for a paper: PDF, SVG or PNG."""

import io
import math
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from outrider.core.imports import require
from outrider.study.report import style
from outrider.study.report.curves import Line

_SETTINGS = {
    "text.parse_math": False,  # a dollar sign in a name is only that
    "font.size": 9,
    "axes.titlesize": 9,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.hashsalt": "outrider",
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_LETTERS_PER_INCH = 13
CREATOR = "Outrider's report"
_METADATA: dict[str, dict] = {
    "pdf": {"CreationDate": None, "Creator": CREATOR},
    "svg": {"Date": None, "Creator": CREATOR},
    "png": {"Software": CREATOR},
}


class Chart(NamedTuple):
    title: str
    x: str
    """A key of `style.AXES`."""
    xlabel: str
    ylabel: str
    lines: list[Line]
    references: dict[str, float]


def draw(charts: Sequence[Chart], arms: dict[str, str], kind: str, size: Any = ()) -> bytes:
    """`arms` has the label of each, in the order of the legend."""
    with require("matplotlib", "plot").rc_context(_SETTINGS), warnings.catch_warnings():
        from matplotlib.figure import Figure

        warnings.filterwarnings("ignore", "Glyph .* missing")
        columns = 2 if len(charts) == 4 else min(len(charts), 3)
        rows = math.ceil(len(charts) / columns)
        legend_columns = columns + 1
        usual = max(3.3 * columns, 5), 2.7 * rows + 0.2 * math.ceil(len(arms) / legend_columns) + 0.2
        figure: Any = Figure(size or usual, layout="constrained")
        letters = max(round(_LETTERS_PER_INCH * (figure.get_figwidth() / columns - 0.4)), 8)
        handles: dict[str, Any] = {}
        for index, chart in enumerate(charts):
            titled = chart._replace(title=textwrap.fill(chart.title, letters))
            handles |= _plot(figure.add_subplot(rows, columns, index + 1), titled, list(arms))
        drawn = [arm for arm in arms if arm in handles]
        labels = [textwrap.fill(f" {arms[arm]}", 36) for arm in drawn]  # a label that starts with _ would be hidden
        legend = {"loc": "outside lower center", "ncols": legend_columns, "frameon": False, "handlelength": 3}
        figure.legend([handles[arm] for arm in drawn], labels, **legend)
        content = io.BytesIO()
        figure.savefig(content, format=kind, dpi=200, metadata=_METADATA[kind])
        return content.getvalue()


def _plot(axes: Any, chart: Chart, arms: list[str]) -> dict[str, Any]:
    from matplotlib.ticker import EngFormatter, MaxNLocator

    handles = {}
    for line in sorted(chart.lines, key=lambda line: arms.index(line.arm)):
        colour, dashes = style.stroke(arms.index(line.arm))
        marker = "o" if len(line.x) <= 12 else None
        for run in line.runs:
            axes.plot(line.x, run, color=colour, alpha=0.45, linewidth=0.5)
        if not len(line.runs):
            axes.update_datalim(np.column_stack([np.tile(line.x, 2), line.band[1:3].ravel()]))
        (handles[line.arm],) = axes.plot(line.x, line.band[0], color=colour, dashes=dashes, marker=marker, markersize=3)
    for name, level in chart.references.items():
        axes.axhline(level, color="0.4", linewidth=0.8, linestyle=":")
        axes.annotate(name, (0.01, level), xycoords=("axes fraction", "data"), va="bottom", color="0.3", fontsize=8)
    axes.set_ylim(axes.get_ylim())  # the band of a few runs may be many times as tall as they are
    for line in chart.lines:
        colour, _ = style.stroke(arms.index(line.arm))
        axes.fill_between(line.x, line.band[1], line.band[2], color=colour, alpha=0.12, linewidth=0)
    axes.set(title=chart.title, xlabel=chart.xlabel, ylabel=chart.ylabel)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=chart.x != "time"))
    if chart.x != "time":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(color="0.92")
    return handles
