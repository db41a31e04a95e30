"""MuJoCo's half-cheetah and ant, with a hidden speed, goal or heading."""

from pathlib import Path
from typing import Any, ClassVar

import gymnasium
import numpy as np

from outrider.core.imports import require
from outrider.core.protocols import Split
from outrider.envs.settings import EnvSettings
from outrider.envs.tasks.family import TaskFamily
from outrider.envs.tasks.point_robots import box_starts, is_near, on_circle
from outrider.envs.trials import Rules

FRAME_SKIP = 5
SECONDS = 0.05


def _gymnasium_model(mujoco: Any, asset: str) -> Any:
    """MuJoCo warns of an old attribute in these files, each time, and into a log file in the user's folder."""
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda text: None)
    try:
        return mujoco.MjModel.from_xml_path(str(Path(gymnasium.__file__).parent / "envs/mujoco/assets" / asset))
    finally:
        mujoco.set_mju_user_warning(handler)


class _Body(TaskFamily):
    """A state is all positions, then all velocities. One simulator steps the slots in turn and keeps nothing."""

    horizon = 200
    fps = 20
    asset: ClassVar[str]

    def __init__(self, options: Any, settings: EnvSettings, split: Split) -> None:
        self._mujoco = require("mujoco", "mujoco")
        self._model = _gymnasium_model(self._mujoco, self.asset)
        self._data = self._mujoco.MjData(self._model)
        super().__init__(options, settings, split)

    def start(self, tasks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        model = self._model
        count = len(tasks)
        positions = model.qpos0 + rng.uniform(-0.1, 0.1, (count, model.nq))
        return np.hstack([positions, 0.1 * rng.standard_normal((count, model.nv))])

    def move(self, state: np.ndarray, action: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        return np.stack([self._simulate(*pair) for pair in zip(state, action, strict=True)])

    def _simulate(self, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        model = self._model
        data = self._data
        data.qpos[:] = state[: model.nq]
        data.qvel[:] = state[model.nq : model.nq + model.nv]
        data.ctrl[:] = action
        data.qacc_warmstart[:] = 0  # the solver's warm start would tie a slot to the one before
        self._mujoco.mj_step(model, data, FRAME_SKIP)
        return np.concatenate([data.qpos, data.qvel])


class HalfCheetahVel(_Body):
    """Shows the positions without x, the velocities, and where the torso is."""

    asset = "half_cheetah.xml"
    axes = 6
    list_sizes = (100, 20)
    _SPEED = 8
    _X = 17
    _REST_HEIGHT = 0.7

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.uniform(0, 3, (count, 1))

    def show(self, state: np.ndarray) -> np.ndarray:
        return np.column_stack([state[:, 1:], state[:, 0], np.zeros(len(state)), self._REST_HEIGHT + state[:, 1]])

    def reward(self, obs: np.ndarray, action: np.ndarray, next_obs: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        speed = (next_obs[:, self._X] - obs[:, self._X]) / SECONDS
        return -np.abs(speed - tasks[:, 0]) - 0.05 * np.square(action).sum(1)

    def logged_rewards(self, obs: np.ndarray, action: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        """A later attempt's start is never shown, so its first step is paid for the speed at which it ends."""
        reward = super().logged_rewards(obs, action, tasks)
        if self.attempts == 1:
            return reward
        trial, step = np.nonzero(obs[:, :-1, -1])
        after = obs[trial, step + 1]
        before = after.copy()
        before[:, self._X] -= SECONDS * after[:, self._SPEED]
        reward[trial, step] = self.reward(before, action[trial, step].clip(-1, 1), after, tasks[trial])
        return reward


class AntSemiCircle(_Body):
    """The goal is on the upper unit semicircle, and a step costs the L1 distance to it."""

    asset = "ant.xml"
    axes = 8

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return on_circle(rng.uniform(0, np.pi, count))

    def start(self, tasks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.tile(np.concatenate([self._model.qpos0, np.zeros(self._model.nv)]), (len(tasks), 1))

    def spread_start(self, tasks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        state = self.start(tasks, rng)
        state[:, :2] = box_starts(len(tasks), rng, self.options.starts == "off_ring")
        return state

    def reward(self, obs: np.ndarray, action: np.ndarray, next_obs: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        return -np.abs(next_obs[:, :2] - tasks).sum(1) - 0.1 * np.square(action).sum(1)


class SparseAntSemiCircle(AntSemiCircle):
    has_goal = True

    def reward(self, obs: np.ndarray, action: np.ndarray, next_obs: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        return self.at_goal(next_obs, tasks) - 0.1 * np.square(action).sum(1)

    def at_goal(self, obs: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        return is_near(obs, tasks)


class AntDir(_Body):
    """The task is a heading, in radians. A fall ends an attempt, and attempts go on until the trial's steps are used.

    A state ends with the last step's velocity in the plane and its contact cost. They are paid for but not shown.
    """

    asset = "ant.xml"
    axes = 8
    list_sizes = (100, 20)
    knows_rewards = False
    rules = Rules(attempts=0, steps=400, boundary="stale")

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.uniform(0, 2 * np.pi, (count, 1))

    def start(self, tasks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.pad(super().start(tasks, rng), ((0, 0), (0, 3)))

    def show(self, state: np.ndarray) -> np.ndarray:
        return state[:, 2:-3]

    def reward(self, obs: np.ndarray, action: np.ndarray, next_obs: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        along = (self.state[:, -3:-1] * on_circle(tasks[:, 0])).sum(1)
        return along + 1 - 0.5 * np.square(action).sum(1) - self.state[:, -1]

    def has_failed(self, obs: np.ndarray) -> np.ndarray:
        return (obs[:, 0] < 0.2) | (obs[:, 0] > 1)

    def _simulate(self, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        reached = super()._simulate(state, action)
        self._mujoco.mj_rnePostConstraint(self._model, self._data)  # or the contact forces stay 0
        contact = 0.0005 * np.square(self._data.cfrc_ext.clip(-1, 1)).sum()
        return np.concatenate([reached, (reached[:2] - state[:2]) / SECONDS, [contact]])
