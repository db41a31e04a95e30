"""For the user's code, which knows nothing of our layout."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from outrider.core.spec import MASK
from outrider.core.step import Step
from outrider.envs.backends.gym_envs import GymEnvs
from outrider.envs.calibration import translator_of
from outrider.envs.observation_spaces import assembled
from outrider.envs.wrappers.common import Wrapper, innermost

OWN = "own_observation"


class OwnObservations(Wrapper):
    """The info's entry `OWN` holds each slot's observation as its environment showed it, without frames or feedback."""

    def reset(self) -> Step:
        return self._with_own(self.envs.reset())

    def step(self, actions: np.ndarray) -> Step:
        return self._with_own(self.envs.step(actions))

    def _with_own(self, step: Step) -> Step:
        simulator = innermost(self)
        own = copy.deepcopy(simulator.observations) if isinstance(simulator, GymEnvs) else self._rebuilt(step)
        return replace(step, info=step.info | {OWN: np.fromiter(own, object)})

    def _rebuilt(self, step: Step) -> list[Any]:
        """A batched simulator has no single observations."""
        translator = translator_of(self.envs)
        batch = {
            source.path: translator.own_layout(key, step.obs[key][..., -translator.spec.obs[key].shape[-1] :])
            for key, source in translator.sources.items()
        }
        if MASK in step.obs and () not in batch:
            batch[(MASK,)] = step.obs[MASK]
        return [assembled({path: rows[slot].copy() for path, rows in batch.items()}) for slot in range(self.count)]
