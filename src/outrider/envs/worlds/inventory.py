"""A world that is only an inventory, and obeys any tech tree."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from outrider.core.errors import InputError, suggest
from outrider.core.locations import locate
from outrider.core.settings import setting
from outrider.envs.settings import options_of
from outrider.envs.worlds.tech_tree import MAX_COUNT, Tree, read_tree
from outrider.envs.worlds.world import INVENTORY, World


@dataclass(frozen=True)
class InventoryOptions:
    tree: str = setting("", "the tech tree that it obeys; by default a small one of seven items")
    steps: int = setting(10_000, "steps of an episode", least=1)
    luck: float = setting(0.5, "chance that wandering comes upon one of the things around", least=0, most=1)
    around: tuple[str, ...] = setting((), "the things that can be found; by default every collectable of the tree")
    skill: float = setting(0.5, "chance that seeking a thing finds it; otherwise the step wanders", least=0, most=1)
    yields: dict[str, Any] = setting({}, "how many of an item come at once, which a tree does not say; by default 1")
    ready: bool = setting(True, "tell a planner which action seeks what, so that it need train nothing")


class InventoryWorld(gymnasium.Env):
    """Action 0 wanders, the next ones each seek a collectable, and the rest each try a craft.

    A thing is taken only with its tool, or a later one. Benches are carried. Each new item pays 1.
    """

    def __init__(self, **options: Any) -> None:
        self._options = options_of(InventoryOptions(), options, "The inventory world")
        path = locate(self._options.tree) if self._options.tree else Path(__file__).with_name("workshop.json")
        self._tree = tree = _true_tree(path)
        collectables = [name for name, node in tree.items() if node.collectable]
        for name in self._options.around:
            if name not in collectables:
                raise InputError(f"{path} has no collectable {name!r}. {suggest(name, collectables)}")
        for name, count in self._options.yields.items():
            if name not in tree or type(count) is not int or not 0 < count <= MAX_COUNT:
                raise InputError(
                    f"yields must give items of {path} counts up to {MAX_COUNT:,}, not {name} = {count!r}."
                )
        self._around = list(self._options.around or collectables)
        self._actions = ["wander", *self._around, *(name for name in tree if not tree[name].collectable)]
        actions = {name: action for action, name in enumerate(self._actions) if action}
        self.world = World(
            items=list(tree),
            crafts={name: action for name, action in actions.items() if not tree[name].collectable},
            learned=[1 + len(self._around)],
            tools=[name for name in tree if any(node.tool == name for node in tree.values())],
            table=next((name for name in ("crafting_table", "table") if name in tree), ""),
            furnace="furnace" if "furnace" in tree else "",
            gathers={name: actions[name] for name in self._around if self._options.ready},
        )
        self._places = {name: place for place, name in enumerate(tree)}
        self.observation_space = spaces.Dict(
            {INVENTORY: spaces.Box(0, MAX_COUNT * self._options.steps, (len(tree),), np.float32)}
        )
        self.action_space = spaces.Discrete(len(self._actions))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._held = np.zeros(len(self._tree), np.float32)
        self._steps = 0
        self._seen: set[str] = set()
        return {INVENTORY: self._held.copy()}, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        rng = self.np_random
        options = self._options
        name = self._actions[action]
        held = self._held
        places = self._places
        gained = True
        if not action or (action <= len(self._around) and rng.random() >= options.skill):
            name = self._around[int(rng.random() * len(self._around))]
            gained = rng.random() < options.luck
        node = self._tree[name]
        tools = self.world.tools
        if node.collectable:
            gained &= not node.tool or any(held[places[tool]] for tool in tools[tools.index(node.tool) :])
        else:
            needs = {self.world.table: int(node.table), self.world.furnace: int(node.furnace)} | node.recipe
            gained = bool(node.recipe) and all(held[places[item]] >= count for item, count in needs.items() if item)
        reward = float(gained and name not in self._seen)
        if gained:
            for item, count in ({} if node.collectable else node.recipe).items():
                held[places[item]] -= count
            held[places[name]] += options.yields.get(name, 1)
            self._seen.add(name)
        self._steps += 1
        return {INVENTORY: held.copy()}, reward, False, self._steps >= options.steps, {}

    def get_action_meanings(self) -> list[str]:
        return self._actions


def _true_tree(path: Path) -> Tree:
    """A guide may be nonsense, but a world may not."""
    tree, faults = read_tree(path)
    for node in tree.values():
        unknown = [name for name in (node.tool, *node.recipe) if name and name not in tree]
        faults += [f"{node.name} needs {name}, which is no node" for name in unknown]
        if node.table and not tree.keys() & {"table", "crafting_table"}:
            faults.append(f"{node.name} needs a table, but no node is called table or crafting_table")
        if node.furnace and "furnace" not in tree:
            faults.append(f"{node.name} needs a furnace, but no node is called furnace")
    if not any(node.collectable for node in tree.values()):
        faults.append("nothing in it can be gathered")
    if faults:
        raise InputError(f"{path} cannot be a world: {faults[0]}.")
    return tree
