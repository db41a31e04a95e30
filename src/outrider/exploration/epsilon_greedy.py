"""Random actions on top of a policy: a warm-up, an epsilon schedule, and actions that last."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from outrider.core.protocols import Carry, Decision, Policy, record_action
from outrider.core.settings import setting
from outrider.core.spec import MASK, ActionSpec
from outrider.core.step import Step
from outrider.ops import schedules
from outrider.ops.sampling import uniform_actions

Slots = slice | list[int]


@dataclass(frozen=True)
class ExploreSettings:
    random_steps: int = setting(1_000, "steps of random play before learning starts", least=0)
    epsilon: float = setting(1.0, "chance of a random action when learning starts", least=0, most=1)
    final_epsilon: float = setting(0.05, "chance of a random action once it has stopped falling", least=0, most=1)
    schedule: Literal["linear", "episodes"] = setting(
        "linear", "whether epsilon falls over steps, or by a factor after each episode"
    )
    epsilon_steps: int = setting(50_000, "steps over which epsilon falls, on the linear schedule", least=0)
    episode_decay: float = setting(
        0.95, "what epsilon is multiplied by after each episode, on the schedule episodes", least=0, most=1
    )
    max_hold: int = setting(
        1, "a random action lasts n steps, n drawn from a Zipf law up to this", least=1, most=10_000
    )
    hold_exponent: float = setting(
        2.0, "the chance that a random action lasts n steps falls as n to the minus this", least=0
    )


def override(policy: Policy, decision: Decision, is_replaced: np.ndarray, replacement: np.ndarray) -> Decision:
    """The decision with other actions in some slots. The policy is told, so that it remembers what was really done."""
    if not np.count_nonzero(is_replaced):
        return Decision(decision.action, decision.carry, {})
    action = decision.action.copy()
    action[is_replaced] = replacement[is_replaced]
    return Decision(action, record_action(policy, decision.carry, action), {})


class EpsilonGreedy:
    """Holding random actions is the temporally extended exploration of Dabney et al. 2021, arXiv 2006.01782.

    It serves one batch of environments and keeps its clocks itself, so it is tracked by the run.
    """

    def __init__(self, policy: Policy, spec: ActionSpec, count: int, settings: ExploreSettings, greedy: bool) -> None:
        self._policy = policy
        self._spec = spec
        self._settings = settings
        self._greedy = greedy
        self.steps = 0
        self.floor = 0.0
        """The least epsilon, for an owner who knows that more exploring is needed. It is not part of the state."""
        self._episodes = 0
        self._held = np.zeros((count, *spec.shape), spec.dtype)
        self._remaining = np.zeros(count, np.int64)
        chances = np.arange(1.0, settings.max_hold + 1) ** -settings.hold_exponent
        self._hold_thresholds = np.cumsum(chances)[:-1] / chances.sum()

    @property
    def epsilon(self) -> float:
        return max(self._scheduled_epsilon(), self.floor)

    def _scheduled_epsilon(self) -> float:
        settings = self._settings
        if self.steps < settings.random_steps:
            return 1.0
        if settings.schedule == "episodes":
            return max(settings.final_epsilon, settings.epsilon * settings.episode_decay**self._episodes)
        elapsed = self.steps - settings.random_steps
        return schedules.linear(settings.epsilon, settings.final_epsilon, settings.epsilon_steps, elapsed)

    def initial(self, count: int) -> Carry:
        return self._policy.initial(count)

    def act(self, carry: Carry, step: Step, rng: np.random.Generator | None) -> Decision:
        assert rng is not None
        return self.act_in(slice(None), carry, step, rng)

    def act_in(
        self, slots: Slots, carry: Carry, step: Step, rng: np.random.Generator, floors: np.ndarray | None = None
    ) -> Decision:
        """For a step that holds only these of its environments. `floors` is the least epsilon of each."""
        is_random, random_actions = self._draw(slots, step, rng, floors)
        if not carry and is_random.all():  # with nothing to remember, the network need not run
            return Decision(random_actions, carry, {})
        return override(self._policy, self._ask_policy(carry, step, rng, is_random), is_random, random_actions)

    def draw_ahead(self, steps: int, rng: np.random.Generator) -> np.ndarray:
        """The random actions of the next steps, [steps, slots], and -1 where the policy is to choose.

        It is for a choice without a mask, under the linear schedule, with no action held.
        """
        settings = self._settings
        count = len(self._held)
        elapsed = self.steps + count * np.arange(steps) - settings.random_steps
        done = np.minimum(elapsed / settings.epsilon_steps, 1) if settings.epsilon_steps else 0
        epsilon = np.where(elapsed < 0, 1, settings.epsilon + (settings.final_epsilon - settings.epsilon) * done)
        chance, choice = rng.random((2, steps, count))
        self.steps += steps * count
        return np.where(chance < epsilon[:, None], (choice * self._spec.width).astype(np.int64), -1)

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "episodes": self._episodes, "held": self._held, "remaining": self._remaining}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        self._episodes = state["episodes"]
        self._held = state["held"]
        self._remaining = state["remaining"]

    def _ask_policy(self, carry: Carry, step: Step, rng: np.random.Generator, is_random: np.ndarray) -> Decision:
        """The actions of the slots that are `is_random` will not be used."""
        return self._policy.act(carry, step, None if self._greedy else rng)

    def _draw(
        self, slots: Slots, step: Step, rng: np.random.Generator, floors: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which slots act at random at this step, and with what. It moves the clocks."""
        settings = self._settings
        count = len(step.first)
        mask = step.obs.get(MASK)
        held = self._held[slots].copy()
        remaining = self._remaining[slots]
        if settings.schedule == "episodes" and self.steps > settings.random_steps:
            self._episodes += int(np.count_nonzero(step.last))
        epsilon = self.epsilon if floors is None else floors.clip(min=self.epsilon)
        is_random = starting = rng.random(count) < epsilon
        if settings.max_hold > 1 and np.count_nonzero(remaining):
            holding = (remaining > 0) & ~step.first
            if mask is not None:
                holding &= self._spec.allowed(held, mask)
            is_random = starting | holding
            starting = starting & ~holding
            remaining = (remaining - 1) * holding
        if np.count_nonzero(starting):
            held[starting] = uniform_actions(self._spec, count, mask, rng)[starting]
            remaining[starting] = np.searchsorted(self._hold_thresholds, rng.random(count))[starting]
        self._held[slots] = held
        self._remaining[slots] = remaining
        self.steps += count
        return is_random, held
