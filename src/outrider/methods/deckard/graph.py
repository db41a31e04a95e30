"""The abstract world model: what is guessed, what has been verified, and which goal to try next."""

from collections import ChainMap, Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from outrider.envs.worlds.tech_tree import Node, Tree
from outrider.envs.worlds.world import World
from outrider.methods.deckard.planner import ANY, ancestors, needs_of

_MAX_FRUITLESS = 256


class Graph:
    """`skilled` is a live view of the items that have a sub-policy, so that training one lifts a bar at once."""

    def __init__(self, world: World, guide: Tree, verified: Tree, target: str, skilled: Collection[str]) -> None:
        self.world = world
        self.guide = guide
        self.verified = verified
        self.target = target
        self.skilled = skilled
        self.belief = ChainMap(verified, guide)
        self.visits: Counter[str] = Counter()
        self.iterations = 0
        self._fruitless = np.zeros((0, len(world.items)), np.float32)
        self._choices: tuple[int, list[str], list[list[str]]] | None = None

    def draw(self, rng: np.random.Generator) -> str:
        """The dream phase. Each node has priority once, and then the draw widens to all that is known."""
        known = self.known()
        candidates = [self.target] if self.target in known else self.frontier() + known
        candidates = [name for name in candidates if not self.visits[name]] or candidates
        goal = candidates[rng.integers(len(candidates))]
        self.visits[goal] += 1
        self.iterations += 1
        return goal

    def known(self) -> list[str]:
        """The verified items, less those that lack a sub-policy for a raw material."""
        return self._sorted()[0]

    def frontier(self) -> list[str]:
        """The guesses that could be tried now. Of those that need the same things, only the least visited."""
        return [min(alike, key=self.visits.__getitem__) for alike in self._sorted()[1]]

    def should_craft_blindly(self) -> bool:
        """Whether to craft blindly: not while the guide has a fresh idea about the target."""
        return not self.target or all(self.visits[name] > 1 for name in self.frontier())

    def raw_materials(self, name: str) -> list[str]:
        """The verified collectables among all that the item needs, in the order of their discovery."""
        needed = set(ancestors(self.world, self.belief, name))
        return [item for item, node in self.verified.items() if node.collectable and item in needed]

    def may_need(self, item: str) -> bool:
        """For the target. Anything may be needed until there is a guess about that."""
        return self.target not in self.belief or item in ancestors(self.world, self.belief, self.target)

    def record_recipe(self, seen: Node) -> bool:
        """Takes in how an item was just obtained, and says whether it is new.

        Tools and benches are seen as held, not as needed. So those of a known item are dropped if it came without them.
        """
        old = self.verified.get(seen.name)
        if old is None:
            self.verified[seen.name] = replace(seen, iteration=self.iterations)
            self._choices = None
        elif (old.collectable, old.recipe) == (seen.collectable, seen.recipe) and old != seen:
            grades = ["", *self.world.tools, old.tool]
            tool = min(old.tool, seen.tool, key=grades.index)
            if tool != old.tool and seen.name in ancestors(self.world, self.verified, tool):
                tool = old.tool
            new = replace(old, tool=tool, table=old.table and seen.table, furnace=old.furnace and seen.furnace)
            self.verified[seen.name] = new
            self._choices = self._choices if new == old else None
        return old is None

    def untried(self, counts: np.ndarray, rng: np.random.Generator) -> list[str]:
        """For blind crafting, last first. Empty if as much of everything has been fruitless before."""
        if (counts <= self._fruitless).all(axis=1).any():
            return []
        names = [name for name in self.world.crafts if name not in self.verified]
        shuffled = [names[place] for place in rng.permutation(len(names))]
        return sorted(shuffled, key=lambda name: name not in self.world.placed)  # placing may walk away from a bench

    def note_fruitless(self, counts: np.ndarray) -> None:
        others = self._fruitless[(self._fruitless > counts).any(axis=1)]
        self._fruitless = np.vstack([others, counts])[-_MAX_FRUITLESS:]

    def status(self, name: str) -> str:
        if name not in self.verified:
            return "guessed"
        if name not in self.guide:
            return "found"
        return "verified" if str(self.guide[name]) == str(self.verified[name]) else "corrected"

    def state_dict(self) -> dict[str, Any]:
        """The verified nodes are the policy's, and are saved with it."""
        return {"visits": dict(self.visits), "iterations": self.iterations, "fruitless": self._fruitless}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.visits = Counter(state["visits"])
        self.iterations = state["iterations"]
        self._fruitless = state["fruitless"]
        self._choices = None

    def _sorted(self) -> tuple[list[str], list[list[str]]]:
        if self._choices is None or self._choices[0] != len(self.skilled):
            known = [ANY, *(name for name in self.verified if not self._is_barred(name))]
            alike: dict[frozenset[str], list[str]] = {}
            for name in ancestors(self.world, self.belief, self.target) if self.target else self.guide:
                node = self.guide.get(name)
                if node and name not in self.verified and self._is_in_reach(node):
                    alike.setdefault(frozenset([node.tool] if node.collectable else node.recipe), []).append(name)
            self._choices = len(self.skilled), known, list(alike.values())
        return self._choices[1:]

    def _is_in_reach(self, node: Node) -> bool:
        return all(need in self.verified for need in needs_of(self.world, node)) and not self._is_barred(node.name)

    def _is_barred(self, name: str) -> bool:
        if self.belief[name].collectable:
            return False
        return not all(item in self.skilled for item in self.raw_materials(name))
