"""A picture of the graph: what was guessed, verified and corrected."""

import textwrap
from pathlib import Path
from typing import Any

from outrider.core import files
from outrider.core.imports import require
from outrider.methods.deckard.graph import Graph
from outrider.methods.deckard.planner import ancestors, needs_of

_STYLES = {
    "guessed": ("#f2f2f2", "#888888", "guessed, and not verified"),
    "verified": ("#d3efe4", "#009e73", "verified as guessed"),
    "corrected": ("#fde3cf", "#d55e00", "corrected"),
    "found": ("#d6e9f6", "#0072b2", "found without a guess"),
}
_MOST_NODES = 36
_WIDTH = 2.7
_HEIGHT = 1.05
_BOX = 2.1


def draw_graph(path: Path, graph: Graph) -> None:
    """Of a large graph it shows what the target needs, and then the earliest discoveries."""
    world = graph.world
    belief = graph.belief
    wanted = [*ancestors(world, belief, graph.target), *graph.verified, *graph.guide]
    names = [name for name in dict.fromkeys(wanted) if name in belief][:_MOST_NODES]
    places = _places({name: [need for need in needs_of(world, belief[name]) if need in names] for name in names})
    width = max((x for x, _ in places.values()), default=0) + _WIDTH
    height = 2 * max((y for _, y in places.values()), default=0) + _HEIGHT
    figure = require("matplotlib.figure", "plot").Figure(figsize=(max(width, 8.5), height + 1), layout="constrained")
    patches = require("matplotlib.patches", "plot")
    axes = figure.subplots()
    axes.set(xlim=(-_WIDTH / 2, width - _WIDTH / 2), ylim=(height / 2, -height / 2), aspect="equal")
    axes.set_axis_off()
    for name, (x, y) in places.items():
        # Only the latest needs get arrows, since longer ones would pass behind other nodes. The text names them all.
        for need in needs_of(world, belief[name]):
            if need in places and x - places[need][0] < 1.5 * _WIDTH:
                _arrow(axes, places[need], (x, y), is_guess=name not in graph.verified)
        fill, edge, _ = _STYLES[graph.status(name)]
        box = patches.FancyBboxPatch((x - _BOX / 2, y - 0.4), _BOX, 0.8, "round,pad=0,rounding_size=0.08", zorder=2)
        box.set(facecolor=fill, edgecolor=edge, linewidth=2.5 if name == graph.target else 1)
        axes.add_patch(box)
        plain = {"ha": "center", "parse_math": False}
        axes.text(x, y - 0.26, name[:28], va="center", weight="bold", size=9, **plain)
        lines = [str(belief[name]), *[f"guess: {graph.guide.get(name)}"] * (graph.status(name) == "corrected")]
        text = "\n".join(textwrap.fill(line, 38, max_lines=2) for line in lines)
        axes.text(x, y - 0.14, text, va="top", size=7, **plain)
    keys = [patches.Patch(facecolor=fill, edgecolor=edge, label=label) for fill, edge, label in _STYLES.values()]
    figure.legend(handles=keys, loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    shown = f" ({len(names)} of {len(belief)} shown)" if len(names) < len(belief) else ""
    iterations = max((node.iteration for node in graph.verified.values()), default=graph.iterations)
    figure.suptitle(f"{len(graph.verified)} items verified in {iterations:,} iterations{shown}")
    path.parent.mkdir(exist_ok=True)
    with files.replacing(path) as aside:
        figure.savefig(aside, format="png", dpi=100)


def _places(needs: dict[str, list[str]]) -> dict[str, tuple[float, float]]:
    """Each node stands in the column after the last of its needs."""
    columns: list[list[str]] = []
    while needs:
        ready = [name for name, its in needs.items() if not needs.keys() & its] or list(needs)
        columns.append(ready)
        needs = {name: its for name, its in needs.items() if name not in ready}
    return {
        name: (_WIDTH * x, _HEIGHT * (y - (len(column) - 1) / 2))
        for x, column in enumerate(columns)
        for y, name in enumerate(column)
    }


def _arrow(axes: Any, source: tuple[float, float], target: tuple[float, float], is_guess: bool) -> None:
    style = {"arrowstyle": "-|>", "color": "#999999" if is_guess else "#333333", "linestyle": "--" if is_guess else "-"}
    axes.annotate("", (target[0] - _BOX / 2, target[1]), (source[0] + _BOX / 2, source[1]), arrowprops=style, zorder=1)
