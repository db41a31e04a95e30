"""The wake phase: pursuing goals, and noting what really happens."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from outrider.core.protocols import Carry, Decision
from outrider.core.step import Step
from outrider.envs.worlds.tech_tree import Node
from outrider.envs.worlds.world import INVENTORY
from outrider.methods.deckard.graph import Graph
from outrider.methods.deckard.planner import ANY, PickledObject, Planner, Pursuit, held_in
from outrider.methods.deckard.settings import ExploreSettings
from outrider.methods.deckard.skills import Skills


@dataclass
class _Slot:
    goal: str = ""
    age: int = 0
    """Steps at the goal, which outlives an episode."""
    detour: str = ""
    """A known item that is pursued first, because the goal's guessed recipe has failed."""
    pursuit: Pursuit = field(default_factory=Pursuit)
    held: PickledObject = field(default_factory=dict)
    before_craft: PickledObject = field(default_factory=dict)
    blind: list[str] = field(default_factory=list)
    """Crafts still to be tried, last first."""
    blind_from: np.ndarray | None = None
    """The inventory with which the blind crafts under way began."""


class GoalExplorer:
    """It acts as a policy does, but keeps a state and changes the graph, so it serves training alone."""

    def __init__(self, graph: Graph, skills: Skills, settings: ExploreSettings, count: int) -> None:
        self._graph = graph
        self._world = graph.world
        self._skills = skills
        self._settings = settings
        self._planner = Planner(graph.world, graph.belief)
        self._slots = [_Slot() for _ in range(count)]
        self._steps = 0
        self.picked_up: list[str] = []
        """Items that came while they were being sought."""

    def initial(self, count: int) -> Carry:
        return self._skills.initial(count)

    def act(self, carry: Carry, step: Step, rng: np.random.Generator | None) -> Decision:
        assert rng is not None
        finals = iter(step.final_obs.get(INVENTORY, ()))
        for slot, counts, first, last in zip(self._slots, step.obs[INVENTORY], step.first, step.last, strict=True):
            if last or not first:
                self._observe(slot, next(finals) if last else counts, rng)
            if first:
                slot.pursuit = Pursuit()
                slot.held = held_in(self._world, counts)
                slot.detour = ""
                slot.blind = []
                slot.blind_from = None
            if not slot.pursuit.craft:
                self._decide(slot, rng)
            slot.age += 1
            if slot.pursuit.craft in self._world.placed or not slot.pursuit.age:
                slot.before_craft = slot.held
        self._steps += len(self._slots)
        return self._skills.act_on_plans([slot.pursuit for slot in self._slots], self._graph.belief, carry, step, rng)

    def state_dict(self) -> dict[str, Any]:
        return {"slots": [asdict(slot) for slot in self._slots], "steps": self._steps, "picked_up": self.picked_up}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._slots = [_Slot(**slot | {"pursuit": Pursuit(**slot["pursuit"])}) for slot in state["slots"]]
        self._steps = state["steps"]
        self.picked_up = state["picked_up"]

    def _observe(self, slot: _Slot, counts: np.ndarray, rng: np.random.Generator) -> None:
        graph = self._graph
        held = held_in(self._world, counts)
        pursuit = slot.pursuit
        gained = [item for item, count in held.items() if count > slot.held.get(item, 0)]
        slot.held = held
        if pursuit.craft:
            self._judge_craft(slot, rng)
        elif found := [item for item in gained if item not in self._world.placed]:
            tool = next((tool for tool in reversed(self._world.tools) if tool in held and tool not in found), "")
            for item in found:
                graph.record_recipe(Node(item, tool=tool, timestep=self._steps))
            if pursuit.sought in found and pursuit.sought not in self.picked_up:
                self.picked_up.append(pursuit.sought)
            gained.append(ANY)
        is_stale = bool(pursuit.sought) and pursuit.age >= self._settings.item_steps
        if slot.detour in gained or is_stale:
            slot.detour = ""
        if not slot.goal:
            return
        is_gathered = slot.goal not in graph.belief or graph.belief[slot.goal].collectable
        has_succeeded = slot.goal in gained
        has_timed_out = slot.age >= self._settings.goal_steps or (is_gathered and is_stale)
        if has_succeeded or has_timed_out:
            slot.goal = slot.detour = ""
        if slot.blind_from is None and (
            (has_timed_out and not is_gathered)
            or ((has_succeeded or (is_gathered and gained)) and graph.should_craft_blindly())
        ):
            slot.blind = graph.untried(counts, rng)
            if slot.blind:
                slot.pursuit = Pursuit()
                slot.blind_from = counts

    def _judge_craft(self, slot: _Slot, rng: np.random.Generator) -> None:
        graph = self._graph
        world = self._world
        pursuit = slot.pursuit
        before = slot.before_craft
        if pursuit.has_crafted(slot.held):
            used = {item: count - slot.held.get(item, 0) for item, count in before.items() if item not in world.placed}
            if recipe := {item: count for item, count in used.items() if count > 0}:  # or a bench was merely reached
                table, furnace = (bench in before and bench not in recipe for bench in (world.table, world.furnace))
                graph.record_recipe(Node(pursuit.craft, False, "", table, furnace, recipe, self._steps))
            slot.pursuit = Pursuit()
            slot.blind = []
            slot.blind_from = None
        elif pursuit.has_failed(world):
            slot.pursuit = Pursuit()
            if slot.blind_from is None:
                known = graph.known()
                slot.detour = known[rng.integers(len(known))]
            elif not slot.blind:
                graph.note_fruitless(slot.blind_from)
                slot.blind_from = None

    def _decide(self, slot: _Slot, rng: np.random.Generator) -> None:
        if slot.blind:
            slot.pursuit.begin(slot.blind.pop(), slot.held)
            return
        if not slot.goal:
            slot.goal = self._graph.draw(rng)
            slot.age = 0
            slot.pursuit = Pursuit()
        plan = self._planner.plan(slot.detour or slot.goal, slot.held)
        slot.pursuit.follow(plan, slot.held, self._settings.item_steps, rng)
