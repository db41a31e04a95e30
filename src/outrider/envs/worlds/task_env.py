"""A world under a task spec."""

import functools
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from statistics import fmean
from typing import Any, Protocol

import gymnasium
import numpy as np

from outrider.core.errors import InputError
from outrider.core.imports import resolve
from outrider.core.locations import locate
from outrider.envs.infos import with_facts
from outrider.envs.settings import EnvSettings
from outrider.envs.worlds import MINEDOJO
from outrider.envs.worlds.minedojo_game import VOXELS
from outrider.envs.worlds.task_spec import Condition, Holding, Rule, Shaping, TaskSpec, task_spec
from outrider.envs.worlds.world import INVENTORY, world_of

_CLIP_FRAMES = 16


class Scorer(Protocol):
    """A video-text model, such as MineCLIP."""

    def encode(self, frame: np.ndarray) -> np.ndarray:
        """The features of one uint8 frame [height, width, 3]."""

    def score(self, features: np.ndarray, prompt: str) -> float:
        """The logit that the last 16 frames' features [16, ...], oldest first, show what the prompt says."""


class Shaper:
    """Pays for each step whose smoothed score is the best of its episode."""

    def __init__(self, scorer: Scorer, rule: Shaping) -> None:
        self._scorer = scorer
        self._rule = rule
        self._features: deque[np.ndarray] = deque(maxlen=_CLIP_FRAMES)
        self._logits: deque[float] = deque(maxlen=rule.smoothing)
        self._best = 0.0

    def reward(self, frame: np.ndarray) -> float:
        rule = self._rule
        features = np.asarray(self._scorer.encode(frame))
        self._features += [np.zeros_like(features)] * (_CLIP_FRAMES - len(self._features)) + [features]
        self._logits.append(float(self._scorer.score(np.stack(self._features), rule.prompt)))
        score = max(fmean(self._logits) - rule.clip_min, 0) / (rule.clip_target - rule.clip_min)
        is_best = score > self._best
        self._best = max(score, self._best)
        return rule.dense_reward * score * is_best


class ItemTask(gymnasium.Wrapper):
    """Its reward replaces the world's. Scores leave the shaping out."""

    def __init__(self, make: Callable[[], gymnasium.Env], task: TaskSpec, settings: EnvSettings) -> None:
        super().__init__(make())
        self._task = task
        self._name = settings.task.spec
        self._world = world_of(self.env, settings.id)
        self._rewards = {self._place(item): rule for item, rule in task.reward_specs.items().items()}
        self._has_succeeded = self._judge(task.success_specs)
        self._has_ended = self._judge(task.terminal_specs)
        self._scorer = _scorer(settings.task.scorer, settings.task.scorer_weights) if task.clip_specs.prompt else None
        if self._scorer and not self.env.metadata.get("render_modes"):
            raise InputError(f"A scorer needs pictures, and {settings.id} draws none.")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        ending = self._task.terminal_specs
        self._steps_left = most = ending.max_steps
        if ending.stagger_max_steps:
            self._steps_left = int(np.random.default_rng(seed).integers(-(-3 * most // 4), most + 1))
        self._start = np.array(obs[INVENTORY])
        self._paid = 0.0
        self._shaper = Shaper(self._scorer, self._task.clip_specs) if self._scorer else None
        return obs, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, _, terminated, truncated, info = self.env.step(action)
        held = obs[INVENTORY]
        success = self._task.success_specs
        earned = 0.0
        for place, rule in self._rewards.items():
            gain = float(held[place]) - float(self._start[place])
            earned += rule.reward * (min(gain, rule.quantity) if rule.quantity else gain)
        has_succeeded = self._has_succeeded(held)
        reward = earned - self._paid + success.reward * has_succeeded
        self._paid = earned
        if success.all or success.any:
            info = {**(info or {}), "success": has_succeeded}
        if self._shaper:
            info = with_facts(info, {"raw_reward": reward})
            reward += self._shaper.reward(np.asarray(self.env.unwrapped.render()))
        self._steps_left -= 1
        terminated = terminated or (has_succeeded and success.terminal) or self._has_ended(held)
        return obs, reward, terminated, truncated or self._steps_left <= 0, info

    def _place(self, item: str) -> int:
        return self._world.place_of(item, f"The task {self._name}")

    def _judge(self, rule: Rule) -> Callable[[np.ndarray], bool]:
        """Whether all of the rule's `all` hold, or any of its `any`."""
        every, some = ([self._test(condition) for condition in part] for part in rule.conditions())
        return lambda held: (bool(every) and all(test(held) for test in every)) or any(test(held) for test in some)

    def _test(self, condition: Condition) -> Callable[[np.ndarray], bool]:
        if isinstance(condition, Holding):
            place = self._place(condition.type)
            return lambda held: held[place] >= condition.quantity
        if not self.env.has_wrapper_attr("blocks"):
            raise InputError(f"The task {self._name} has a rule about blocks, and this world has none.")
        return lambda held: _contains(self.env.get_wrapper_attr("blocks")(), condition)


def with_task(
    factory: Callable[[EnvSettings], Callable[[], gymnasium.Env]], settings: EnvSettings
) -> Callable[[], gymnasium.Env]:
    task = task_spec(settings.task)
    options: dict[str, Any] = task.world | ({} if task.terminal_specs.on_death else {"on_death": False})
    if options and settings.id != MINEDOJO:
        raise InputError(f"{settings.task.spec} sets {min(options)}, which only {MINEDOJO} has.")
    options = settings.kwargs | options
    if settings.id == MINEDOJO and task.reads_blocks():
        options["sim_specs"] = VOXELS | options.get("sim_specs", {})
    return functools.partial(ItemTask, factory(replace(settings, kwargs=options)), task, settings)


def _contains(blocks: np.ndarray, pattern: np.ndarray) -> bool:
    if np.greater(pattern.shape, blocks.shape).any():
        raise InputError(f"A pattern of {pattern.shape} blocks cannot fit in the {blocks.shape} that are in sight.")
    windows = np.lib.stride_tricks.sliding_window_view(blocks, pattern.shape)
    return bool(((windows == pattern) | (pattern == "")).all(axis=(3, 4, 5)).any())


@functools.cache
def _scorer(name: str, weights: str) -> Scorer:
    """One serves all the environments of a process."""
    if name == "mineclip":
        from outrider.envs.worlds.mineclip import MineCLIP  # it imports torch

        return MineCLIP(locate(weights))
    scorer = resolve(name)()
    if not (hasattr(scorer, "encode") and hasattr(scorer, "score")):
        raise InputError(f"{name} must return an object with encode(frame) and score(features, prompt).")
    return scorer
