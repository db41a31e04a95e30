"""From a goal and an inventory to the next thing to craft or to seek. It knows only the nodes that it is given."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from outrider.envs.worlds.tech_tree import Node
from outrider.envs.worlds.world import Action, World

ANY = "any"
"""A pseudo-item, which the base seeks and any gain counts as."""

PickledObject = dict[str, int]
"""The items whose count is not 0."""

_PLACINGS = 8  # a bench needs free ground, so it is tried again after a step in any direction
_MAX_DEPTH = 64


class Plan(NamedTuple):
    craft: str
    """What can be crafted now, if anything."""
    wanted: list[str]
    """Otherwise, what could be sought."""


def held_in(world: World, counts: np.ndarray) -> PickledObject:
    places = counts.nonzero()[0]
    return {
        world.items[place]: int(count) for place, count in zip(places.tolist(), counts[places].tolist(), strict=True)
    }


def benches_of(world: World, node: Node) -> list[str]:
    return [
        bench for bench, is_needed in ((world.table, node.table), (world.furnace, node.furnace)) if is_needed and bench
    ]


def needs_of(world: World, node: Node) -> list[str]:
    """Its direct requirements."""
    if node.collectable:
        return [node.tool] if node.tool else []
    return [*node.recipe, *benches_of(world, node)]


def ancestors(world: World, nodes: Mapping[str, Node], name: str) -> list[str]:
    """The item itself, and all that it needs at any remove."""
    found = [name]
    seen = {name}
    for item in found:
        for need in needs_of(world, nodes[item]) if item in nodes else ():
            if need not in seen:
                seen.add(need)
                found.append(need)
    return found


class Planner:
    """An item without a node is sought like a collectable."""

    def __init__(self, world: World, nodes: Mapping[str, Node]) -> None:
        self._world = world
        self._nodes = nodes

    def plan(self, goal: str, held: PickledObject, above: tuple[str, ...] = ()) -> Plan:
        """For one more of `goal`."""
        world = self._world
        placed = self._world.placed
        missing, order = self._expand([goal], held)
        if missing and any(bench in held for bench in placed):  # gathering will leave them behind
            missing, order = self._expand([goal], {item: count for item, count in held.items() if item not in placed})
        for name in order:
            if not missing or (name not in placed and self._has_all_for(name, held)):
                return Plan(name, [])
        wanted = []
        for item in missing:
            tool = self._nodes[item].tool if item in self._nodes else ""
            if not tool or tool in above or len(above) > _MAX_DEPTH or world.is_equipped(tool, held):
                wanted.append(item)
            elif (for_tool := self.plan(tool, held, (*above, tool))).craft:
                return for_tool
            else:
                wanted += for_tool.wanted
        return Plan("", list(dict.fromkeys(wanted)))

    def plan_ahead(self, goal: str, held: PickledObject) -> Plan:
        """The same, but a tool is made only when all that can be gathered without it has been, for later steps too."""
        needed = [self._nodes[item] for item in ancestors(self._world, self._nodes, goal) if item in self._nodes]
        lacking = [node for node in reversed(needed) if node.tool and not self._world.is_equipped(node.tool, held)]
        missing, _ = self._expand([*dict.fromkeys(node.tool for node in lacking), goal], held)
        out_of_reach = {node.name for node in lacking}
        wanted = [item for item in dict.fromkeys(missing) if item not in out_of_reach]
        return Plan("", wanted) if lacking and wanted else self.plan(goal, held)

    def _expand(self, goals: list[str], held: PickledObject) -> tuple[list[str], list[str]]:
        """The raw materials that are missing, and the crafts in an order that works."""
        world = self._world
        stock = dict(held)
        missing: list[str] = []
        order: list[str] = []

        def make(name: str, count: int, above: tuple[str, ...]) -> None:
            node = self._nodes.get(name)
            if node is None or node.collectable or name in above or len(above) > _MAX_DEPTH or len(order) > 1_000:
                if not above or not world.most or held.get(name, 0) < world.most:
                    missing.append(name)
                return
            for item, each in node.recipe.items():
                used = min(stock.get(item, 0), each * count)
                stock[item] = stock.get(item, 0) - used
                if used < each * count:
                    make(item, each * count - used, (*above, name))
            for bench in benches_of(world, node):
                if not stock.get(bench):
                    stock[bench] = 1
                    make(bench, 1, (*above, name))
            order.append(name)

        for goal in goals:
            make(goal, 1, ())
            for bench in world.placed:  # the way to the next goal leaves them behind
                stock.pop(bench, None)
        return missing, order

    def _has_all_for(self, name: str, held: PickledObject) -> bool:
        node = self._nodes[name]
        needs = dict.fromkeys(benches_of(self._world, node), 1) | node.recipe
        return all(held.get(item, 0) >= count for item, count in needs.items())


@dataclass
class Pursuit:
    """What one slot is doing: seeking an item, or running the script of a craft."""

    sought: str = ""
    craft: str = ""
    age: int = 0
    """Steps at either."""
    had: int = 0
    """The count of `craft` when its script began."""

    def follow(self, plan: Plan, held: PickledObject, patience: int, rng: np.random.Generator | None) -> None:
        if plan.craft:
            self.begin(plan.craft, held)
        elif self.sought not in plan.wanted or self.age >= patience:
            self.sought = plan.wanted[rng.integers(len(plan.wanted)) if rng else 0]
            self.age = 0

    def begin(self, craft: str, held: PickledObject) -> None:
        self.sought = ""
        self.craft = craft
        self.age = 0
        self.had = held.get(craft, 0)

    def has_crafted(self, held: PickledObject) -> bool:
        return bool(self.craft) and held.get(self.craft, 0) > self.had

    def has_failed(self, world: World) -> bool:
        length = 2 * _PLACINGS - 1 if self.craft in world.placed else 1 + world.craft_ticks
        return bool(self.craft) and self.age >= length

    def advance(self, world: World, rng: np.random.Generator | None) -> Action | None:
        """The script's next action; None while seeking, which is a sub-policy's work."""
        step = self.age
        self.age = self.age + 1
        if not self.craft:
            return None
        if self.craft in world.placed and step % 2:
            return world.moves[int(rng.integers(len(world.moves))) if rng else step // 2 % len(world.moves)]
        return world.crafts.get(self.craft, world.idle) if not step or self.craft in world.placed else world.idle
