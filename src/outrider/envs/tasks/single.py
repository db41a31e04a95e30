"""A built-in task as one Gymnasium environment, for other libraries."""

from typing import Any, get_args

import gymnasium
import numpy as np

from outrider.core.errors import InputError
from outrider.core.protocols import Split
from outrider.core.settings import overlay
from outrider.core.step import Arrays
from outrider.envs import tasks
from outrider.envs.infos import with_facts
from outrider.envs.settings import EnvSettings
from outrider.envs.spaces import PLAIN, gymnasium_spaces
from outrider.envs.trials import Trials


class TaskEnv(gymnasium.Env):
    """An episode is a whole trial. `trial` and `procgen` hold those `env` settings; the rest are the task's own."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 6}  # noqa: RUF012

    def __init__(self, name: str, split: Split = "train", render_mode: str | None = None, **options: Any) -> None:
        family = tasks.find(name)
        assert family
        if split not in get_args(Split):
            raise InputError(f"There is no split {split!r}. Choose train, validation or test.")
        groups: dict[str, Any] = {group: options.pop(group) for group in ("trial", "procgen") if group in options}
        settings = overlay(EnvSettings(id=name, count=1), groups, {"kwargs": options})
        self._make = lambda seed: Trials.of(family, settings, seed, split, render_mode == "rgb_array")
        self._trials = self._make(0)
        self._final_frame: np.ndarray | None = None
        self.render_mode = render_mode
        self.observation_space, self.action_space = gymnasium_spaces(self._trials.spec)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.close()
        self._trials = self._make(int(self.np_random.integers(2**63)))
        self._final_frame = None
        return _only_row(self._trials.reset().obs), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        step = self._trials.step(np.asarray(action)[None])
        facts = {key: value[0] for key, value in step.facts.items()}
        self._final_frame = facts.pop("final_frame", None)
        info = with_facts({key: value[0] for key, value in step.info.items() if key not in step.facts}, facts)
        terminated = bool(step.terminal[0])
        last = bool(step.last[0])
        return _only_row(step.next_obs()), float(step.reward[0]), terminated, last and not terminated, info

    def render(self) -> Any:
        return self._trials.render() if self._final_frame is None else self._final_frame

    def close(self) -> None:
        self._trials.close()


def _only_row(obs: Arrays) -> Any:
    return obs[PLAIN][0] if list(obs) == [PLAIN] else {key: array[0] for key, array in obs.items()}
