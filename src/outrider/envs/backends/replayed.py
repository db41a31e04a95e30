"""A batch of simulators that can be neither saved nor reseeded one by one."""

import time
from typing import Any

import numpy as np

from outrider.core import notes
from outrider.core.errors import InexactResume, Unrepeatable
from outrider.core.step import Arrays, Step
from outrider.envs.backends.gym_envs import digest
from outrider.envs.settings import EnvSettings
from outrider.envs.spaces import Translator

_MOST_LOGGED_BYTES = 64 << 20  # every checkpoint holds the log


class ReplayedEnvs:
    """A resume replays every action since their creation. A subclass says how to create, reset and step them."""

    name: str
    translator: Translator

    def __init__(self, settings: EnvSettings, seed: int) -> None:
        self.count = settings.count
        self._settings = settings
        self._seed = seed
        self._obs: Arrays = {}
        self._begin(generation=0)

    def use(self, own: Translator, like: Translator | None) -> None:
        self.translator = own.like(like) if like else own
        self.spec = self.translator.spec
        is_small = not self.spec.action.low and max(self.spec.action.sizes) <= 256
        self._log_dtype = np.dtype(np.uint8 if is_small else self.spec.action.dtype)

    def reset(self) -> Step:
        self._resets.append(self._steps)
        step = self._reset()
        self._obs = step.obs
        return step

    def step(self, actions: np.ndarray) -> Step:
        started = time.perf_counter()
        step = self._step(actions)
        self._obs = step.obs
        self._steps += 1
        self._seconds += time.perf_counter() - started
        is_brief = self._steps * actions.size * self._log_dtype.itemsize <= _MOST_LOGGED_BYTES
        if is_brief and self._seconds <= self._settings.resume_seconds:
            self._log += actions.astype(self._log_dtype).tobytes()
        else:
            self._log.clear()
        return step

    def close(self) -> None:
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        return {
            "generation": self._generation,
            "steps": self._steps,
            "resets": list(self._resets),
            "actions": np.frombuffer(bytes(self._log), self._log_dtype),
            "digest": digest(self._obs),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        actions = state["actions"].reshape(-1, self.count, *self.spec.action.shape)
        problem = InexactResume(
            f"replaying {self.name} from its start would take longer than env.resume_seconds, or too many actions"
        )
        if len(actions) == state["steps"]:
            self.close()
            self._begin(state["generation"])
            advance = notes.progress(f"Replaying {self.name} from its start", len(actions))
            for index in range(len(actions) + 1):
                for _ in range(state["resets"].count(index)):
                    self.reset()
                if index < len(actions):
                    self.step(actions[index].astype(self.spec.action.dtype))
                    advance()
            if digest(self._obs) == state["digest"]:
                return
            problem = Unrepeatable(f"{self.name} did not repeat its episodes from the same seeds and actions")
        self.close()
        self._begin(state["generation"] + 1)
        raise problem

    def _begin(self, generation: int) -> None:
        self._generation = generation
        self._log = bytearray()
        self._steps = 0
        self._seconds = 0.0
        self._resets: list[int] = []
        self._create()

    def _create(self) -> None:
        raise NotImplementedError

    def _reset(self) -> Step:
        raise NotImplementedError

    def _step(self, actions: np.ndarray) -> Step:
        raise NotImplementedError
