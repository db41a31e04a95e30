"""A Gymnasium environment's `compute_reward` and `compute_terminated`, as functions of our batches."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from outrider.core.errors import InputError, NonFiniteError, suggest
from outrider.core.goals import ACHIEVED, DESIRED, goal_of
from outrider.core.notes import note, warn
from outrider.core.protocols import Envs
from outrider.core.spec import MASK, Spec
from outrider.core.step import Arrays, Step, concatenate, select
from outrider.envs.backends.gym_envs import GymEnvs
from outrider.envs.observation_spaces import assembled, space_at
from outrider.envs.settings import EnvSettings
from outrider.ops.sampling import uniform_actions

_PROBED_STEPS = 100

Shapes = dict[str, tuple[int, ...]]


def check_goal_entries(spec: Spec, name: str) -> None:
    achieved, desired = (goal_of(spec.obs, goal) for goal in (ACHIEVED, DESIRED))
    if not (achieved and desired):
        raise InputError(
            f"Hindsight needs a Dict observation with the entries {ACHIEVED} and {DESIRED}. "
            f"That of {name} has {', '.join(spec.obs)}. Add them, or use --hindsight none."
        )
    if achieved != desired:
        raise InputError(f"Hindsight puts the {ACHIEVED} in place of the {DESIRED}, so give the two the same space.")


def kept_info(step: Step, shapes: Shapes) -> Arrays:
    """These entries of a step's info. One that is missing is 0."""
    kept = {}
    for name, shape in shapes.items():
        kept[name] = step.info.get(name, np.zeros((len(step.reward), *shape))).astype(np.float32)
        if (found := kept[name].shape[1:]) != shape:
            raise InputError(f"info[{name!r}] has the shape {found} here, and had {shape} in the first steps.")
    return kept


class RandomSteps(NamedTuple):
    """On which to try the functions."""

    achieved: Arrays
    desired: Arrays
    reward: np.ndarray
    info: Arrays


class EnvGoalFunctions:
    """Those of the simulator's first environment. Without a `compute_terminated`, `terminated` is never true."""

    def __init__(self, simulator: GymEnvs, settings: EnvSettings, played: RandomSteps) -> None:
        if not simulator.offered("compute_reward"):
            raise InputError(
                f"Hindsight needs a method compute_reward({ACHIEVED}, {DESIRED}, info), and {settings.id} has none. "
                "Add it, or use --hindsight none."
            )
        self._is_signed = settings.reward == "sign"
        self._reward = _Batched(simulator, "compute_reward", played)
        can_terminate = simulator.offered("compute_terminated")
        self._terminated = _Batched(simulator, "compute_terminated", played) if can_terminate else None
        computed = self._reward(played.achieved, played.desired, played.info)
        if differing := np.count_nonzero(~np.isclose(computed, played.reward, rtol=1e-3, atol=1e-4)):
            note(
                f"compute_reward differs from the step's own reward in {differing} of {len(computed)} random steps. "
                "Relabelled steps follow a scale and a prize for arriving, and keep the rest as it was paid. "
                "Anything else that depends on the goal belongs in compute_reward."
            )

    def reward(self, achieved: Arrays, desired: Arrays, info: Arrays) -> np.ndarray:
        reward = self._reward(achieved, desired, info)
        return np.sign(reward) if self._is_signed else reward

    def terminated(self, achieved: Arrays, desired: Arrays, info: Arrays) -> np.ndarray:
        if self._terminated is None:
            return np.zeros(_count(achieved), bool)
        return self._terminated(achieved, desired, info) != 0


class _Info(dict):
    def __missing__(self, name: str) -> Any:
        raise InputError(f"It reads info[{name!r}], which the replay does not keep. Add {name} to --hindsight.info.")


class _Batched:
    """One of the environment's functions, called once for a batch if it answers that as it answers each pair.

    The convention leaves this open: Gymnasium-Robotics' own `compute_reward` takes batches, and its
    `compute_terminated` gives one answer for a whole batch. One that is written for SB3 may take only batches.
    """

    def __init__(self, simulator: GymEnvs, name: str, played: RandomSteps) -> None:
        self._name = name
        self._function: Callable = simulator.offered(name)
        self._translator = simulator.translator
        self._space = simulator.offered("observation_space")
        # Goals that were missed, and goals that were met.
        achieved = concatenate([played.achieved, played.achieved])
        desired = concatenate([played.desired, played.achieved])
        self._call = self._way_to_call(achieved, desired, concatenate([played.info, played.info]))

    def __call__(self, achieved: Arrays, desired: Arrays, info: Arrays) -> np.ndarray:
        if not _count(achieved):
            return np.zeros(0, np.float32)
        answers = self._call(achieved, desired, info)
        if not np.isfinite(answers).all():
            raise NonFiniteError(f"The environment's {self._name} gave a number that is not finite.")
        return answers

    def _way_to_call(self, achieved: Arrays, desired: Arrays, info: Arrays) -> Callable[..., np.ndarray]:
        of_batches = {}
        for call in (self._at_once, self._at_once_with_infos):
            with suppress(Exception):  # written for one pair, it may fail on many in any way
                of_batches[call] = call(achieved, desired, info)
        try:
            expected = self._pair_by_pair(achieved, desired, info)
        except Exception:
            if not of_batches:
                raise
            return next(iter(of_batches))
        return next((call for call in of_batches if np.allclose(of_batches[call], expected)), self._pair_by_pair)

    def _own(self, goals: Arrays) -> Any:
        """As the environment shows them, with a first axis on each array."""
        entries = {}
        for part, goal in goals.items():
            path = self._translator.sources[ACHIEVED + part].path
            entries[path] = self._translator.own_layout(ACHIEVED + part, goal).astype(space_at(self._space, path).dtype)
        return assembled(entries)[ACHIEVED]

    def _at_once(self, achieved: Arrays, desired: Arrays, info: Arrays) -> np.ndarray:
        return self._numbers(self._function(self._own(achieved), self._own(desired), _Info(info)), _count(achieved))

    def _at_once_with_infos(self, achieved: Arrays, desired: Arrays, info: Arrays) -> np.ndarray:
        """As SB3 calls it."""
        infos = np.array(_for_each_step(info, _count(achieved)), object)
        return self._numbers(self._function(self._own(achieved), self._own(desired), infos), len(infos))

    def _pair_by_pair(self, achieved: Arrays, desired: Arrays, info: Arrays) -> np.ndarray:
        infos = _for_each_step(info, _count(achieved))
        goals = [_unbatched(self._own(goal)) for goal in (achieved, desired)]
        try:
            answers = list(map(self._function, *goals, infos))
        except (InputError, TypeError) as error:
            raise InputError(f"Cannot call {self._name}({ACHIEVED}, {DESIRED}, info). {error}") from error
        try:
            return self._numbers(answers, len(infos))
        except (TypeError, ValueError):
            raise InputError(f"{self._name} must give one number for a pair of goals, not {answers[0]!r}.") from None

    @staticmethod
    def _numbers(answers: Any, count: int) -> np.ndarray:
        return np.array(answers).reshape(count).astype(np.float32, casting="same_kind")


def _count(goals: Arrays) -> int:
    return len(next(iter(goals.values())))


def _for_each_step(info: Arrays, count: int) -> list[_Info]:
    return [_Info(select(info, row)) for row in range(count)] if info else [_Info()] * count


def _unbatched(batch: Any) -> Any:
    if isinstance(batch, np.ndarray):
        return batch
    if isinstance(batch, tuple):
        return list(zip(*(_unbatched(member) for member in batch), strict=True))
    return [dict(zip(batch, members, strict=True)) for members in _unbatched(tuple(batch.values()))]


def play_at_random(simulator: Envs, info_names: Sequence[str]) -> RandomSteps:
    rng = np.random.default_rng(0)
    steps = [simulator.reset()]
    for _ in range(max(_PROBED_STEPS // simulator.count, 1)):
        mask = steps[-1].obs.get(MASK)
        steps.append(simulator.step(uniform_actions(simulator.spec.action, simulator.count, mask, rng)))
    reported = {name: values.shape[1:] for step in steps[1:] for name, values in step.info.items()}
    for name in info_names:
        if name not in reported:
            warn(f"hindsight.info names {name!r}, which is 0 wherever a step lacks it. {suggest(name, reported)}")
    shapes = {name: reported.get(name, ()) for name in info_names}
    return RandomSteps(
        achieved=concatenate([goal_of(step.next_obs(), ACHIEVED) for step in steps[1:]]),
        desired=concatenate([goal_of(step.obs, DESIRED) for step in steps[:-1]]),
        reward=np.concatenate([step.reward for step in steps[1:]]),
        info=concatenate([kept_info(step, shapes) for step in steps[1:]]),
    )
