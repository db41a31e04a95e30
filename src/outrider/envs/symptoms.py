"""What random play shows of the faults that spoil a run without an error."""

import time
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from outrider.core.errors import InexactResume, Unrepeatable
from outrider.core.protocols import Envs
from outrider.core.spec import MASK
from outrider.core.step import Arrays, Step, select
from outrider.envs.backends.gym_envs import GymEnvs, digest
from outrider.envs.backends.vector_envs import VectorEnvs
from outrider.envs.backends.vector_steps import WAITING
from outrider.envs.calibration import translator_of
from outrider.envs.observation_spaces import space_at
from outrider.envs.wrappers.common import innermost
from outrider.ops.sampling import uniform_actions

_FEWEST_STEPS = 100
_FEWEST_STARTS = 5
_SHORTEST_LIMIT = 10
_MOST_SENSORS = 32  # in a longer vector, some numbers are padding or are seldom used
_PROBES = 10
_SECONDS_OF_PROBES = 1.0
NO_REWARD = "no reward"


class Fault(NamedTuple):
    kind: str
    problem: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.problem} {self.remedy}"


class _Range:
    """Of some observations: the least and the greatest of each number, and which were seen."""

    def __init__(self) -> None:
        self.low: Arrays = {}
        self.high: Arrays = {}
        self.seen: Counter[str] = Counter()

    def add(self, obs: Arrays) -> None:
        self.low = {key: np.minimum(self.low.get(key, row), row) for key, row in obs.items()}
        self.high = {key: np.maximum(self.high.get(key, row), row) for key, row in obs.items()}
        self.seen[digest(obs)] += 1

    def is_apart_from(self, other: "_Range") -> bool:
        """By some number's range; or, where observations recur, by each as a whole."""
        if any(((self.low[key] > other.high[key]) | (self.high[key] < other.low[key])).any() for key in self.low):
            return True
        return len(other.seen) < other.seen.total() / 2 and not self.seen.keys() & other.seen.keys()


class Symptoms:
    """Of one environment, in a batch of its own. `play` takes its steps."""

    def __init__(self, envs: Envs, rng: np.random.Generator) -> None:
        self._envs = envs
        self._rng = rng
        self._translator = translator_of(envs)
        self._on_the_way = _Range()
        self._terminal = _Range()
        self._starts = 0
        self.rewards: list[float] = []
        self.lengths = [0]
        self.returns = [0.0]
        """Of the episodes, of which the last has not ended."""
        self._is_terminal: list[bool] = []
        self._step = self._reset()

    def play(self) -> Step:
        step = self._step = self._random_step()
        self.rewards.append(float(step.facts.get("raw_reward", step.reward)[0]))
        self.returns[-1] += self.rewards[-1]
        self.lengths[-1] += not step.facts.get(WAITING, [False])[0]
        if step.last[0]:
            self._is_terminal.append(bool(step.terminal[0]))
            self.lengths.append(0)
            self.returns.append(0.0)
            self._starts += 1
        if step.terminal[0]:
            self._terminal.add(select(step.final_obs, 0))
        if not self._is_ending_late():
            self._on_the_way.add(select(step.obs, 0))
        return step

    def extremes(self, key: str) -> np.ndarray:
        """[2, ...]: of the entry's numbers, as the environment gives them."""
        ranges = [seen for seen in (self._on_the_way, self._terminal) if seen.low]
        both = np.stack([np.min([one.low[key] for one in ranges], 0), np.max([one.high[key] for one in ranges], 0)])
        return self._translator.own_layout(key, both[..., -self._translator.spec.obs[key].shape[-1] :])

    def faults(self) -> list[Fault]:
        """It resets the environment, so play no more afterwards."""
        found = [self._unrepeatable(), self._disguised_limit(), self._no_reward()]
        found += [check(key) for check in (self._outside_space, self._constant) for key in self._translator.sources]
        return [fault for fault in found if fault]

    def _reset(self) -> Step:
        step = self._envs.reset()
        self._on_the_way.add(select(step.obs, 0))
        self._starts += 1
        return step

    def _random_step(self) -> Step:
        return self._envs.step(uniform_actions(self._envs.spec.action, 1, self._step.obs.get(MASK), self._rng))

    def _is_ending_late(self) -> bool:
        simulator = innermost(self._envs)
        return isinstance(simulator, VectorEnvs) and simulator.is_ending(0)

    def _unrepeatable(self) -> Fault | None:
        """It is tried as a resume would try it."""
        deadline = time.monotonic() + _SECONDS_OF_PROBES
        for steps in range(_PROBES):
            self._step = self._reset()
            for _ in range(steps):
                self._step = self._random_step()
            try:
                self._envs.load_state_dict(self._envs.state_dict())
            except Unrepeatable:
                return Fault(
                    "seed",
                    "The same seed and actions give another episode, so no run can be repeated or exactly resumed.",
                    "Call super().reset(seed=seed), and draw every random number from self.np_random.",
                )
            except InexactResume:
                pass  # it could not be replayed at all, which says nothing of the seed
            if time.monotonic() > deadline:
                break
        return None

    def _disguised_limit(self) -> Fault | None:
        longest = max(self.lengths)
        ends = [
            terminal for length, terminal in zip(self.lengths, self._is_terminal, strict=False) if length == longest
        ]
        is_usual = len(ends) >= max(3, len(self._is_terminal) / 10) and longest >= _SHORTEST_LIMIT
        if not (is_usual and all(ends)) or self._terminal.is_apart_from(self._on_the_way):
            return None
        return Fault(
            "time limit",
            f"Episodes are terminated after {longest} steps, and the observation does not show that this is coming.",
            f"Report a time limit as truncated. If the task really ends there, add --env.clock {longest}.",
        )

    def _no_reward(self) -> Fault | None:
        if any(self.rewards):
            return None
        return Fault(
            NO_REWARD,
            f"Random play met no reward in {len(self.rewards):,} steps, so a plain learner has nothing to learn from.",
            "Make sure that step pays one. If it is only rare, use rnd, or hindsight where there are goals.",
        )

    def _outside_space(self, key: str) -> Fault | None:
        whole = declared_space(self._envs)
        space = None if whole is None else space_at(whole, self._translator.sources[key].path)
        if not isinstance(space, spaces.Box):
            return None
        low, high = self.extremes(key)
        slack = 1e-5 * np.maximum(np.abs(low), np.abs(high))
        beyond = np.where(low + slack < space.low, low, np.where(high - slack > space.high, high, np.nan)).ravel()
        if np.isnan(beyond).all():
            return None
        place = int(np.isfinite(beyond).argmax())
        bounds = f"{space.low.flat[place]:.4g} to {space.high.flat[place]:.4g}"
        return Fault(
            "outside its space",
            f"The observation {key!r} reaches {beyond[place]:.4g} at index {place}, but its space is {bounds} there.",
            "Widen the space, or correct the observation.",
        )

    def _constant(self, key: str) -> Fault | None:
        if len(self.rewards) < _FEWEST_STEPS or self._starts < _FEWEST_STARTS:
            return None
        low, high = self.extremes(key).reshape(2, -1)
        is_constant = low == high
        are_flags = np.isin([low, high], (0, 1)).all()
        are_sensors = self._translator.spec.obs[key].kind == "vector" and len(low) <= _MOST_SENSORS and not are_flags
        if not (is_constant.all() or (are_sensors and is_constant.any())):
            return None
        where = "" if is_constant.all() else f" at index {', '.join(map(str, np.flatnonzero(is_constant)))}"
        return Fault(
            "never changes",
            f"The observation {key!r} never changed{where} in {len(self.rewards):,} random steps.",
            "Make sure that it is updated, unless only good play moves it. If it tells nothing, leave it out.",
        )


def declared_space(envs: Envs) -> Any:
    """Of the observation; None for our own simulators, and for one in a worker."""
    simulator = innermost(envs)
    if isinstance(simulator, GymEnvs):
        return simulator.offered("observation_space")
    return simulator.observation_space if isinstance(simulator, VectorEnvs) else None
