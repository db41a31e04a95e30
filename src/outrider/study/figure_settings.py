"""What a figure for a paper shows, as a study file or a command chooses it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from outrider.core.errors import InputError, suggest
from outrider.core.settings import setting


@dataclass(frozen=True)
class FigureSettings:
    methods: tuple[str, ...] = setting((), "those to draw, in this order; NAME=LABEL also renames one")
    tasks: tuple[str, ...] = setting((), "the tasks to draw, in the same form")
    xlabel: str = setting("", "the horizontal axis's label")
    ylabel: str = setting("", "the vertical axis's label")
    size: tuple[float, ...] = setting((), "the width and the height, in inches", least=1, most=100)
    smooth: float = setting(0.0, "average each run over a window of this share of the axis", least=0, most=1)

    def __post_init__(self) -> None:
        if len(self.size) not in (0, 2):
            raise InputError("A figure's size is two numbers: its width and its height, in inches.")


def as_lists(table: Any) -> Any:
    """A bare name would be parted at its spaces, and a table's order and labels mean what NAME=LABEL does."""
    if not isinstance(table, dict):
        raise InputError("figure must be a table, with entries such as methods and size.")
    table = dict(table)
    for key in table.keys() & {"methods", "tasks"}:
        names = table[key]
        if isinstance(names, dict):
            table[key] = [f"{name}={label}" for name, label in names.items()]
        elif isinstance(names, str):
            table[key] = [names]
    return table


def labels(chosen: tuple[str, ...], known: Collection[str], what: str) -> dict[str, str]:
    """Each chosen name's label, in their order. A name may itself hold an equals sign."""
    found = {}
    for entry in chosen:
        fitting = [name for name in known if entry == name or entry.startswith(f"{name}=")]
        if not fitting:
            name = entry.partition("=")[0]
            raise InputError(f"The figure names the {what} {name!r}, which no run has. {suggest(name, known)}")
        name = max(fitting, key=len)
        found[name] = entry.removeprefix(name)[1:] or name
    return found or {name: name for name in known}
