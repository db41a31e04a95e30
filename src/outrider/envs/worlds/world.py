"""What a world tells a planner about itself: its names and its controls, but none of its recipes."""

from collections.abc import Collection
from dataclasses import dataclass, field

import gymnasium

from outrider.core.errors import InputError, suggest

INVENTORY = "inventory"
"""The entry of a world's observation that counts each of its items."""

Action = int | list[int]


@dataclass(frozen=True)
class World:
    """A Gymnasium environment is a world if it has one of these as `world`, and `inventory` in its observation."""

    items: list[str]
    crafts: dict[str, Action]
    """The action that tries to craft or place each item."""
    learned: list[int]
    """For each leading part of an action, how many of its first choices are left to learned policies."""
    idle: Action = 0
    tools: list[str] = field(default_factory=list)
    """Weakest first."""
    table: str = ""
    furnace: str = ""
    placed: list[str] = field(default_factory=list)
    """The benches that are put on the ground, and counted only while in reach."""
    moves: list[Action] = field(default_factory=list)
    """Steps that look for free ground to place on."""
    most: int = 0
    """The count at which gathering stops; 0 for none."""
    craft_ticks: int = 0
    """Idle steps until a craft shows in the inventory."""
    holds: dict[str, int] = field(default_factory=dict)
    """If an action has one part more than is learned: the value of it that takes each tool in hand."""
    gathers: dict[str, Action] = field(default_factory=dict)
    """Actions that stand in for sub-policies. With them, `idle` stands in for the base policy."""

    def __post_init__(self) -> None:
        for name in filter(None, [*self.crafts, self.table, self.furnace, *self.placed]):
            self.place_of(name, "A World")
        if self.placed and not self.moves:
            raise InputError("A World whose benches are placed needs the moves that look for room.")

    def is_equipped(self, tool: str, held: Collection[str]) -> bool:
        """Whether that tool is held, or a better one."""
        return any(one in held for one in (self.tools[self.tools.index(tool) :] if tool in self.tools else [tool]))

    def place_of(self, item: str, named_by: str) -> int:
        if item not in self.items:
            raise InputError(f"{named_by} names {item!r}, which this world lacks. {suggest(item, self.items)}")
        return self.items.index(item)


def world_of(env: gymnasium.Env, name: str) -> World:
    world = env.get_wrapper_attr("world") if env.has_wrapper_attr("world") else None
    if not isinstance(world, World):
        raise InputError(f"{name} has no items. Use a world, such as outrider/Crafter-v0.")
    space = env.observation_space
    if not (isinstance(space, gymnasium.spaces.Dict) and INVENTORY in space.spaces):
        raise InputError(f"The observation of {name} must be a dict with the entry {INVENTORY!r}.")
    if not isinstance(space[INVENTORY], gymnasium.spaces.Box) or space[INVENTORY].shape != (len(world.items),):
        raise InputError(f"The {INVENTORY} of {name} must be a Box that counts its {len(world.items)} items.")
    return world
