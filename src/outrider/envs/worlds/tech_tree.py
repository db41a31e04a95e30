"""Tech trees, and the JSON of DECKARD's code: a list of nodes, whose tools and ingredients are nodes or names."""

import itertools
import json
import re
import unicodedata
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from outrider.core import files
from outrider.core.config_files import read_text
from outrider.core.errors import DamagedFile

MAX_COUNT = 1_000
_MAX_BYTES = 64 << 20
_MAX_NESTING = 32
_MAX_NESTED_NODES = 100_000


@dataclass(frozen=True)
class Node:
    """How an item is obtained. Nodes are equal if they say the same, whenever they were found."""

    name: str
    collectable: bool = True
    tool: str = ""
    table: bool = False
    furnace: bool = False
    recipe: dict[str, int] = field(default_factory=dict)
    timestep: int = field(default=0, compare=False)
    iteration: int = field(default=0, compare=False)

    def __str__(self) -> str:
        if self.collectable:
            return f"gathered with {self.tool}" if self.tool else "gathered by hand"
        benches = " and ".join(bench for bench in ("table", "furnace") if getattr(self, bench))
        parts = " + ".join(f"{count} {item}" for item, count in sorted(self.recipe.items())) or "no ingredients"
        return f"{parts} at a {benches}" if benches else parts


Tree = dict[str, Node]


def item_name(text: str) -> str:
    return "_".join(unicodedata.normalize("NFKC", text).lower().split())


def read_tree(path: Path) -> tuple[Tree, list[str]]:
    """The nodes that make sense, and a line for each fault. A node of the list outranks its nested copies."""
    text = re.sub(r"(?m)^```\w*$", "", read_text(path, _MAX_BYTES))  # as a chat model hands it over
    try:
        content = json.loads(text)
    except json.JSONDecodeError as error:
        near = text[max(error.pos - 12, 0) : error.pos + 12]
        raise DamagedFile(f"{path}, line {error.lineno}: this is not JSON: {error.msg} near {near!r}.") from error
    except (RecursionError, ValueError) as error:
        raise DamagedFile(f"{path} is nested too deeply, or holds a number that is too long.") from error
    content = content.get("trees") if isinstance(content, dict) else content  # the original's run state
    if not isinstance(content, list):
        raise DamagedFile(f'{path} must hold a list of nodes, such as [{{"name": "wood", "collectable": true}}].')
    tree: Tree = {}
    faults = []
    listed = len(content)
    pending = deque(enumerate(content, start=1))
    while pending:
        number, entry = pending.popleft()
        is_listed = listed > 0
        listed = listed - 1
        try:
            node = _node(entry)
        except ValueError as fault:
            faults.append(f"node {number}: {fault}")
            continue
        if strangers := entry.keys() - vars(node).keys():
            faults.append(f"node {number}: {node.name} has the unknown key {_brief(min(strangers))}")
        if is_listed and tree.get(node.name, node) != node:
            faults.append(f"node {number}: {node.name} is given twice, in different ways")
        if is_listed or node.name not in tree:
            tree.setdefault(node.name, node)
            nested = [entry.get("tool"), *(part for part, _ in entry.get("recipe") or [])]
            pending += [(number, part) for part in nested if isinstance(part, dict)]
    if content and not tree:
        raise DamagedFile(f"{path} holds no tech tree: {faults[0]}.")
    return tree, list(dict.fromkeys(faults))


def write_tree(path: Path, tree: Mapping[str, Node], nested: bool = True) -> None:
    """The original's code reads only the nested form. That can grow exponentially, so past a limit names stand in."""
    written = itertools.count()

    def entry(name: str, above: tuple[str, ...]) -> Any:
        if above and (not nested or len(above) > _MAX_NESTING or next(written) > _MAX_NESTED_NODES):
            return name
        node = tree[name] if name in tree and name not in above else Node(name)
        recipe = [[entry(item, (*above, name)), count] for item, count in node.recipe.items()]
        return vars(node) | {"tool": node.tool and entry(node.tool, (*above, name)), "recipe": recipe}

    lines = ",\n".join(json.dumps(entry(name, ())) for name in tree)
    files.write_bytes(path, f"[\n{lines}\n]\n".encode())


def _node(entry: Any) -> Node:
    if not isinstance(entry, dict):
        raise ValueError(f"{_brief(entry)} is no node")
    name = _name(entry)
    parts = entry.get("recipe") or []
    if not isinstance(parts, list) or not all(isinstance(part, list) and len(part) == 2 for part in parts):
        raise ValueError(f"the recipe of {name} is no list of [ingredient, count]")
    recipe: dict[str, int] = {}
    for item, count in parts:
        if type(count) not in (int, float) or not 0 < count <= MAX_COUNT or count % 1:
            raise ValueError(f"{name} takes {_brief(count)} of {_name(item)}, which is no count from 1 to {MAX_COUNT}")
        recipe[_name(item)] = recipe.get(_name(item), 0) + int(count)
    flags = {"collectable": not recipe, "table": False, "furnace": False}
    for key in flags.keys() & entry.keys():
        if entry[key] not in (True, False):
            raise ValueError(f"{key} of {name} is {_brief(entry[key])}, not true or false")
        flags[key] = bool(entry[key])
    timestep, iteration = (entry[key] if type(entry.get(key)) is int else 0 for key in ("timestep", "iteration"))
    tool = _name(entry["tool"]) if entry.get("tool") else ""
    return Node(name, flags["collectable"], tool, flags["table"], flags["furnace"], recipe, timestep, iteration)


def _name(entry: Any) -> str:
    name = entry.get("name") if isinstance(entry, dict) else entry
    if not isinstance(name, str) or not name.strip() or not item_name(name).isprintable():
        raise ValueError(f"{_brief(entry)} has no name")
    if len(item_name(name)) > 100 or any(mark in item_name(name) for mark in "./\\"):  # names become those of folders
        raise ValueError(f"the name {_brief(name)} is too long, or holds a dot or a slash")
    return item_name(name)


def _brief(value: Any) -> str:
    return json.dumps(value)[:60]
