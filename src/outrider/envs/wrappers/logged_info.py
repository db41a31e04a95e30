"""The user's own quantities, which `log.info` names, as facts that are added up for each episode."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from outrider.core.errors import InputError, nearest
from outrider.core.notes import warn
from outrider.core.protocols import Envs
from outrider.core.step import Step
from outrider.envs.wrappers.common import Wrapper

INFO = "info/"


class LoggedInfo(Wrapper):
    """A step that lacks an entry counts as 0. The checkpoint is the same with and without this wrapper."""

    def __init__(self, envs: Envs, keys: Sequence[str]) -> None:
        super().__init__(envs)
        self._keys = keys
        self._seen: set[str] = set()
        self._has_ended = False

    def step(self, actions: np.ndarray) -> Step:
        step = self.envs.step(actions)
        self._seen.update(step.info)
        self._has_ended |= bool(step.last.any())
        return replace(step, facts=step.facts | {INFO + key: self._column(step, key) for key in self._keys})

    def close(self) -> None:
        for key in self._keys if self._has_ended else ():
            if key not in self._seen:
                hint = f" Did you mean {near!r}?" if (near := nearest(key, self._seen)) else ""
                warn(f"log.info names {key!r}, which no step's info had as a number, so it counts as 0.{hint}")
        self.envs.close()

    def state_dict(self) -> dict:
        return self.envs.state_dict()

    def load_state_dict(self, state: dict) -> None:
        self.envs.load_state_dict(state)

    def _column(self, step: Step, key: str) -> np.ndarray:
        column = step.info.get(key, np.zeros(self.count))
        if column.size != self.count:
            raise InputError(f"log.info takes single numbers, and info[{key!r}] has shape {column.shape[1:]}.")
        return np.nan_to_num(column.reshape(-1).astype(float), posinf=0, neginf=0)
