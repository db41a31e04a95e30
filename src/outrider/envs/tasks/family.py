"""Families whose hidden task is a short vector, with explicit lists of tasks and one reward function for all uses."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from outrider.core import seeds
from outrider.core.errors import InputError
from outrider.core.protocols import Split
from outrider.core.settings import setting
from outrider.core.spec import ActionSpec, ObsSpec, Spec
from outrider.core.step import Arrays
from outrider.envs.settings import EnvSettings
from outrider.envs.spaces import PLAIN
from outrider.envs.trials import Progress, Rules, Task

Starts = Literal["fixed", "spread", "off_ring"]


@dataclass(frozen=True)
class FamilyOptions:
    train_tasks: int = setting(0, "length of the training list; 0 for the family's own", least=0, most=100_000)
    test_tasks: int = setting(0, "length of the test list, and of the validation list", least=0, most=100_000)
    task_seed: int = setting(0, "the lists derive from it, and not from the run's seed", least=0)
    starts: Starts = setting("fixed", "spread starts attempts anywhere; off_ring anywhere but near the unit circle")
    told: bool = setting(False, "observations show the task: the oracle that a belief is measured against")


class TaskFamily(Task):
    """Give `horizon`, `choices` or `axes`, and `sample`, `start`, `move` and `reward`, each for a whole batch.

    An observation is `show(state)`, then 1 if the step ended an attempt. That step shows the attempt's final state,
    and the next start is never shown. Training draws its tasks at random; the other splits go through theirs in turn.
    """

    Options: ClassVar[Any] = FamilyOptions
    rules = Rules(attempts=2, boundary="stale")
    shows_attempts = True
    saved = ("state", "index", "turn", "has_ended")

    horizon: ClassVar[int]
    """Steps of an attempt."""
    choices: ClassVar[int] = 0
    """The number of discrete actions."""
    axes: ClassVar[int] = 0
    """Or the length of a continuous action, which lies between -1 and 1."""
    list_sizes: ClassVar[tuple[int, int]] = (80, 20)
    """Training tasks, and test tasks."""
    has_goal: ClassVar[bool] = False
    """Whether `at_goal` is defined."""
    knows_rewards: ClassVar[bool] = True
    """Whether a reward follows from the observations around it, as relabelling needs."""
    cells: ClassVar[int] = 0
    """The number of states, if `cell_of` numbers them."""
    reward_levels: tuple[float, float] = (0.0, 1.0)
    """What is paid away from the goal, and at it."""

    def __init__(self, options: Any, settings: EnvSettings, split: Split) -> None:
        super().__init__(options, settings, split)
        if not getattr(self, "horizon", 0) or bool(self.choices) == bool(self.axes):
            raise InputError(f"{type(self).__name__} needs a horizon, and either choices or axes.")
        self.limit = self.horizon
        self.tasks = np.asarray(self.task_list(split), np.float64)
        if self.tasks.ndim != 2:
            raise InputError(f"{type(self).__name__}.sample must give an array [count, numbers of a task].")
        self.assigned: np.ndarray | None = None
        """If set, each slot's index into `tasks`, in place of a draw."""
        self.index = np.zeros(self.count, np.int64)
        self.turn = np.full(self.count, -1)
        self.has_ended = np.zeros(self.count, bool)
        self.state = np.array(self.start(self.tasks[self.index], np.random.default_rng(0)), np.float64)
        if self.state.ndim != 2 or len(self.state) != self.count:
            raise InputError(f"{type(self).__name__}.start must give an array [len(tasks), numbers of a state].")
        self.width = self.show(self.state).shape[1]
        """Of what is shown of a state."""
        self._told = self.tasks.shape[1] if getattr(options, "told", False) else 0  # a family may have its own options
        box = ActionSpec("box", low=(-1.0,) * self.axes, high=(1.0,) * self.axes)
        action = ActionSpec("discrete", (self.choices,)) if self.choices else box
        self.spec = Spec({PLAIN: ObsSpec("vector", (self.width + self._told + (self.attempts != 1),))}, action)

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Tasks [count, P]."""
        raise NotImplementedError

    def start(self, tasks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A first state [N, S] for each of the tasks [N, P]."""
        raise NotImplementedError

    def spread_start(self, tasks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The wider distribution of starts from which data may be collected."""
        return self.start(tasks, rng)

    def move(self, state: np.ndarray, action: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        """The next states, as a new array."""
        raise NotImplementedError

    def show(self, state: np.ndarray) -> np.ndarray:
        return state

    def reward(self, obs: np.ndarray, action: np.ndarray, next_obs: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        """[N], from observations without their flag."""
        raise NotImplementedError

    def at_goal(self, obs: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        return np.zeros(len(obs), bool)

    def has_failed(self, obs: np.ndarray) -> np.ndarray:
        """Whether the attempt ends early here."""
        return np.zeros(len(obs), bool)

    def cell_of(self, obs: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def task_list(self, split: Split) -> np.ndarray:
        options = self.options
        train, test = self.list_sizes
        count = (options.train_tasks or train) if split == "train" else (options.test_tasks or test)
        return self.sample(seeds.stream(options.task_seed, "tasks", split), count)

    def logged_rewards(self, obs: np.ndarray, action: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        """What the tasks [N, P] pay for trials with observations [N, T + 1, D] and actions [N, T, ...]."""
        before, after = (part.reshape(-1, obs.shape[2])[:, : self.width] for part in (obs[:, :-1], obs[:, 1:]))
        flat = action.reshape(len(before), *action.shape[2:])
        reward = self.reward(before, flat.clip(-1, 1) if self.axes else flat, after, tasks.repeat(action.shape[1], 0))
        return reward.reshape(action.shape[:2]).astype(np.float32)

    def logged_terminals(self, obs: np.ndarray, tasks: np.ndarray, goals: bool = True) -> np.ndarray:
        """[N, T]: the steps after which values stop counting. They are failures, and with `goals` arrivals."""
        after = obs[:, 1:, : self.width].reshape(-1, self.width)
        arrived = goals and self.at_goal(after, tasks.repeat(obs.shape[1] - 1, 0))
        return (self.has_failed(after) | arrived).reshape(len(obs), -1)

    def retold(self, obs: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        """Observations [N, T, D] as they would be in the tasks [N, P]."""
        if not self._told:
            return obs
        obs = obs.copy()
        obs[..., self.width : self.width + self._told] = tasks[:, None]
        return obs

    def draw(self, slot: int, rng: np.random.Generator) -> None:
        if self.turn[0] < 0:
            self.turn = rng.integers(len(self.tasks)) + np.arange(self.count)
        if self.assigned is not None:
            self.index[slot] = self.assigned[slot]
        else:
            self.index[slot] = (rng.integers(2**31) if self.split == "train" else self.turn[slot]) % len(self.tasks)
        self.turn[slot] += self.count
        self.has_ended[slot] = False

    def begin(self, slots: np.ndarray, rng: np.random.Generator) -> None:
        start = self.start if self.options.starts == "fixed" else self.spread_start
        self.state[slots] = start(self.tasks[self.index[slots]], rng)

    def advance(
        self, actions: np.ndarray, progress: Progress, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, Arrays]:
        tasks = self.tasks[self.index]
        before = self.show(self.state)
        actions = actions.clip(-1, 1).astype(np.float64) if self.axes else actions
        self.state = np.array(self.move(self.state.copy(), actions, tasks), np.float64)
        after = self.show(self.state)
        failed = self.has_failed(after)
        self.has_ended = failed | (progress.attempt_step + 1 == self.limit)
        info = {"success": self.at_goal(after, tasks)} if self.has_goal else {}
        return self.reward(before, actions, after, tasks), failed, info

    def observe(self, progress: Progress) -> Arrays:
        flag = [self.has_ended] if self.attempts != 1 else []
        task = self.tasks[self.index, : self._told]
        return {PLAIN: np.column_stack([self.show(self.state), task, *flag]).astype(np.float32)}
