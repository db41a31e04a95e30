"""All that acts under `deckard`: a sub-policy for each item, and a planner that calls on them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import nn

from outrider.core.protocols import Carry, Decision, named, within
from outrider.core.spec import MASK, ActionSpec, Spec
from outrider.core.step import Step, select
from outrider.envs.worlds.tech_tree import Node, Tree
from outrider.envs.worlds.world import INVENTORY, World
from outrider.methods.deckard.planner import ANY, Planner, Pursuit, held_in
from outrider.methods.deckard.settings import DeckardConfig
from outrider.nets.layers import array, on_device, rows, tensors
from outrider.policies.adapters.base import Base
from outrider.policies.adapters.network import Network
from outrider.policies.adapters.policy import ADVISOR, MEMORY
from outrider.viz.mind import Mind

_PURSUIT = "pursuit"


class Skills(nn.Module):
    """An item without a sub-policy is sought by the base. A switch keeps the memory, as in the original."""

    def __init__(self, world: World, spec: Spec, base: Base | None) -> None:
        super().__init__()
        self.world = world
        self.spec = spec
        self.base = base
        self.adapters: dict[str, dict[str, Any]] = {}
        self.skilled = set(world.gathers)
        self._places: dict[str, int] = {}
        self.networks = nn.ModuleList([base.network] if base else [])

    def add(self, item: str, adapter: dict[str, Any], name: str) -> None:
        assert self.base is not None
        self.adapters[item] = adapter
        self._places[item] = len(self.networks)
        self.networks.append(self.base.load_adapter(adapter, name))
        self.skilled.add(item)

    def initial(self, count: int) -> Carry:
        if self.base is None:
            return {}
        return named(MEMORY, self.base.network.initial(count)) | named(ADVISOR, self.base.initial(count))

    def mask(self, step: Step, action: ActionSpec) -> np.ndarray:
        """Crafting and placing are not for a network to choose."""
        limits = [*self.world.learned, *[1] * len(action.sizes)]
        allowed = np.concatenate([np.arange(size) < limit for size, limit in zip(action.sizes, limits, strict=False)])
        return np.tile(allowed, (len(step.first), 1)) & (
            step.obs[MASK][:, : len(allowed)] if MASK in step.obs else True
        )

    def act_on_plans(
        self,
        pursuits: Sequence[Pursuit],
        nodes: Mapping[str, Node],
        carry: Carry,
        step: Step,
        rng: np.random.Generator | None,
    ) -> Decision:
        """One step of each pursuit, which is so made one step older."""
        world = self.world
        action = np.zeros((len(pursuits), len(self.spec.action.sizes)), np.int64)
        if self.base:
            chosen, carry = self.choose([pursuit.sought for pursuit in pursuits], carry, step, rng)
            action[:, : len(self.base.action.sizes)] = chosen.reshape(len(action), -1)
        for row, pursuit in zip(action, pursuits, strict=True):
            if (scripted := pursuit.advance(world, rng)) is not None:
                row[:] = scripted
            elif self.base is None:
                row[:] = world.gathers.get(pursuit.sought, world.idle)
            elif world.holds and pursuit.sought in nodes:
                row[-1] = world.holds.get(nodes[pursuit.sought].tool, 0)
        return Decision(action.reshape(-1, *self.spec.action.shape), carry, {})

    @torch.no_grad()
    def choose(
        self, sought: Sequence[str], carry: Carry, step: Step, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, Carry]:
        assert self.base is not None
        base = self.base
        device = self.base.network.device
        places = np.array([self._places.get(item, 0) for item in sought])
        logits = np.zeros((len(places), base.action.width), np.float32)
        memory = within(MEMORY, carry)
        later = {key: value.clone() for key, value in memory.items()}
        for place in np.unique(places).tolist():
            network: Network = self.networks[place]
            ours = np.flatnonzero(places == place)
            index = on_device(ours, device)
            first = on_device(step.first[None, ours], device)
            frozen = network.frozen_features(tensors(select(step.obs, ours), device))
            features, remembered = network(frozen, first, rows(memory, index))
            logits[ours] = array(network.head(features))
            for key, value in remembered.items():
                later[key][index] = value
        shift, advisor = base.shift_of(within(ADVISOR, carry), step, rng)
        chosen = base.network.head.sample(logits + (0 if shift is None else shift), self.mask(step, base.action), rng)  # type: ignore[arg-type]
        return chosen, named(MEMORY, later) | named(ADVISOR, base.record_action(advisor, chosen))


class DeckardPolicy(nn.Module):
    """The policy of `deckard`: it makes the target from the verified nodes alone; without one, the latest of them.

    It is empty until it is given its parts or a stored state.
    """

    skills: Skills

    def __init__(self, config: DeckardConfig, spec: Spec) -> None:
        super().__init__()
        self._config = config
        self._spec = spec
        self.target = config.target
        self.verified: Tree = {}

    def on(self, skills: Skills, verified: Tree) -> "DeckardPolicy":
        self.skills = skills
        self.verified = verified
        self._names = ["", ANY, *skills.world.items]
        self._numbers = {name: number for number, name in enumerate(self._names)}
        return self

    def initial(self, count: int) -> Carry:
        return self.skills.initial(count) | {_PURSUIT: torch.zeros(count, 4, dtype=torch.int64)}

    def act(self, carry: Carry, step: Step, rng: np.random.Generator | None) -> Decision:
        world = self.skills.world
        planner = Planner(self.skills.world, self.verified)
        plan = planner.plan_ahead if self._config.gather_ahead else planner.plan
        goal = self.target or next(reversed(self.verified), ANY)
        pursuits = self.pursuits(carry)
        for slot, counts in enumerate(step.obs[INVENTORY]):
            held = held_in(world, counts)
            if step.first[slot] or pursuits[slot].has_crafted(held) or pursuits[slot].has_failed(world):
                pursuits[slot] = Pursuit()
            if not pursuits[slot].craft:
                pursuits[slot].follow(plan(goal, held), held, self._config.explore.item_steps, rng)
        action, carry, _ = self.skills.act_on_plans(pursuits, self.verified, carry, step, rng)
        numbers = [(self._numbers[one.sought], self._numbers[one.craft], one.age, one.had) for one in pursuits]
        return Decision(action, carry | {_PURSUIT: torch.tensor(numbers)}, {})

    def pursuits(self, carry: Carry) -> list[Pursuit]:
        names = self._names
        return [Pursuit(names[sought], names[craft], age, had) for sought, craft, age, had in carry[_PURSUIT].tolist()]

    def explain(self, carry: Carry, step: Step, decision: Decision) -> Mind:
        pursuit = self.pursuits(decision.carry)[0]
        doing = {"crafting": pursuit.craft} if pursuit.craft else {"seeking": pursuit.sought}
        by = "a script" if pursuit.craft else "its sub-policy" if pursuit.sought in self.skills.skilled else "the base"
        return Mind({"target": self.target or "none", **doing, "by": by})

    def state_dict(self) -> dict[str, Any]:  # type: ignore[override]
        skills = self.skills
        parts = {"world": asdict(skills.world), "base": skills.base and skills.base.stored()}
        return parts | {"adapters": skills.adapters, "verified": [vars(node) for node in self.verified.values()]}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # type: ignore[override]
        if not hasattr(self, "skills"):
            base = state["base"] and Base.restored(state["base"], self._config.base, self._spec, self._config.env.id)
            self.on(Skills(World(**state["world"]), self._spec, base), {})
        for item, adapter in state["adapters"].items():
            self.skills.add(item, adapter, "This run")
        self.verified.clear()  # in place, since the graph shares it
        self.verified.update({node["name"]: Node(**node) for node in state["verified"]})
