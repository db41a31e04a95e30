"""Our bonuses as a wrapper of a vector environment, so that another library's learner is paid them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces, vector
from gymnasium.vector import AutoresetMode

from outrider.collection.rollout import Move, Rollout
from outrider.core import seeds
from outrider.core.errors import InputError
from outrider.core.protocols import Decision
from outrider.core.settings import overlay
from outrider.core.step import Arrays, Step, Transitions, concatenate, select, stack
from outrider.envs.backends.vector_steps import autoreset_mode, is_of_sb3
from outrider.envs.spaces import Translator
from outrider.exploration.distillation import Epochs
from outrider.exploration.intrinsic import make_intrinsic_reward
from outrider.exploration.settings import WITHOUT_A_GATE, BonusSettings
from outrider.ops import schedules
from outrider.runtime import process

_SMALL_NETWORKS = {"width": 64, "lr": 1e-3, "scale_steps": 20_000}
_GATED = {"gate": True, "tolerance": 14}
_STEPS_PER_UPDATE = 1_024
_PASSES = Epochs(1, 4)


def with_bonus(envs: Any, kind: Any = "rnd", *, seed: int = 0, device: str = "cpu", **settings: Any) -> Any:
    """A Gymnasium `VectorEnv` or an SB3 `VecEnv` whose rewards include a bonus. Each info has that as `bonus`.

    `settings` are those of the group `bonus`. The wrapper's `bonus` has `state_dict` and `load_state_dict`.
    """
    usual = {} if kind in WITHOUT_A_GATE else _GATED | ({"rise": 0.5} if kind == "rnd" else {})
    chosen = overlay(BonusSettings(), _SMALL_NETWORKS, usual, {"kind": kind}, settings)
    if chosen.kind == "none" or chosen.episodic or chosen.warmup_steps:
        raise InputError("A wrapper needs a kind of bonus, and takes neither episodic nor warmup_steps.")
    if is_of_sb3(envs):
        return _for_sb3(envs, StepwiseBonus(envs.observation_space, envs.action_space, chosen, seed, device))
    if not isinstance(envs, vector.VectorEnv):
        raise InputError(
            f"with_bonus takes a Gymnasium VectorEnv or an SB3 VecEnv, not a {type(envs).__name__}. "
            "Make one with gymnasium.make_vec, or with SB3's make_vec_env."
        )
    bonus = StepwiseBonus(envs.single_observation_space, envs.single_action_space, chosen, seed, device)
    return _ForGymnasium(envs, bonus)


class StepwiseBonus:
    """It pays each step as it comes, and learns from them in batches. All arguments are in the environment's layout."""

    def __init__(
        self, observations: spaces.Space, actions: spaces.Space, settings: BonusSettings, seed: int, device: str
    ) -> None:
        self._translator = Translator.of(observations, actions)
        self._settings = settings
        self._rng = seeds.stream(seed, "bonus")
        chosen = process.choose_device(device)
        with process.isolated(seeds.derive(seed, "bonus"), chosen):
            self._intrinsic = make_intrinsic_reward(self._translator.spec, settings, chosen, self._rng, _PASSES)
        self._steps = 0
        self._unlearnt: list[Transitions] = []
        self._before: Step | None = None

    def start(self, observations: Any, slots: np.ndarray | None = None) -> None:
        """After a reset of all slots, or of these."""
        step = Step.start(self._translate(observations))
        if slots is not None and self._before:
            step.first = slots | self._before.first
        self._before = step
        if not self._steps:
            self._intrinsic.observe(step.obs, is_warm_up=True)

    def pay(
        self, actions: Any, observations: Any, last: np.ndarray, finals: Any = (), is_real: Any = True
    ) -> np.ndarray:
        """Where a slot is `last`, `observations` starts its next episode, and `finals` has the one that it ended on."""
        if self._before is None:
            raise InputError("Call reset before step.")
        translator = self._translator
        obs = self._translate(observations)
        final_obs = translator.observations(stack([*map(translator.copy, finals)])) if len(finals) else {}
        if last.any() and not final_obs:
            final_obs = select(self._before.obs, last)
        after = Step(obs, np.zeros(len(last), np.float32), last, last, last, {}, final_obs)
        ours = translator.our_actions(actions if translator.action_layout.is_nested else np.asarray(actions))
        decision = Decision(ours.astype(translator.spec.action.dtype), {}, {})
        rollout = Rollout.of({}, [Move(self._before, decision, after, [])])
        self._before = after
        if self._steps < _STEPS_PER_UPDATE:  # or the first steps would be read in the task's units
            self._intrinsic.observe(rollout.transitions.next_obs, is_warm_up=True)
        reward, _ = self._intrinsic.fresh_rewards(rollout, self._intrinsic.episodic(rollout) * is_real)
        settings = self._settings
        weight = schedules.linear(settings.weight, settings.final_weight, settings.anneal_steps, self._steps)
        self._steps += len(last)
        self._learn_in_time(rollout.transitions)
        return weight * reward[0]

    def state_dict(self) -> dict[str, Any]:
        return {"intrinsic": self._intrinsic.state_dict(), "steps": self._steps, "rng": self._rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._intrinsic.load_state_dict(state["intrinsic"])
        self._steps = state["steps"]
        self._rng.bit_generator.state = state["rng"]

    def _learn_in_time(self, newest: Transitions) -> None:
        self._unlearnt.append(newest)
        if len(self._unlearnt) * len(newest.action) < _STEPS_PER_UPDATE:
            return
        obs, actions, next_obs = zip(*self._unlearnt, strict=True)
        batch = Transitions(concatenate(obs), np.concatenate(actions), concatenate(next_obs))
        self._unlearnt = []
        self._intrinsic.observe(batch.next_obs, is_warm_up=False)
        with torch.enable_grad():  # the learner may collect its steps without
            self._intrinsic.learn(batch)

    def _translate(self, observations: Any) -> Arrays:
        return self._translator.observations(self._translator.copy_batch(observations))


class _ForGymnasium(vector.VectorWrapper):
    def __init__(self, env: vector.VectorEnv, bonus: StepwiseBonus) -> None:
        super().__init__(env)
        self.bonus = bonus
        self._mode = autoreset_mode(env)
        self._has_ended = np.zeros(env.num_envs, bool)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        slots = (options or {}).get("reset_mask")
        obs, info = self.env.reset(seed=seed, options=options)
        self.bonus.start(obs, slots)
        self._has_ended = self._has_ended & (False if slots is None else ~slots)
        return obs, info

    def step(self, actions: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(actions)
        ends = np.logical_or(terminated, truncated)
        if self._mode is AutoresetMode.SAME_STEP:
            paid = self.bonus.pay(actions, obs, ends, _finals(info, ends))
        else:  # a step that only resets its slot begins the new episode, and earns nothing
            is_reset = self._has_ended & (self._mode is AutoresetMode.NEXT_STEP)
            paid = self.bonus.pay(actions, obs, is_reset, is_real=~is_reset)
        self._has_ended = ends
        return obs, reward + paid, terminated, truncated, info | {"bonus": paid, "_bonus": np.ones_like(ends)}


def _finals(info: Mapping[str, Any], ends: np.ndarray) -> Any:
    return info["final_obs"][ends] if ends.any() else ()


def _for_sb3(envs: Any, bonus: StepwiseBonus) -> Any:
    from outrider.envs.backends.sb3 import Listened

    def on_step(actions: Any, obs: Any, rewards: np.ndarray, dones: np.ndarray, infos: list[dict]) -> np.ndarray:
        finals = [info["terminal_observation"] for info, done in zip(infos, dones, strict=True) if done]
        paid = bonus.pay(actions, obs, np.array(dones, bool), finals)
        for info, one in zip(infos, paid.tolist(), strict=True):
            info["bonus"] = one
        return rewards + paid

    wrapper = Listened(envs, on_step, bonus.start)
    wrapper.bonus = bonus
    return wrapper
