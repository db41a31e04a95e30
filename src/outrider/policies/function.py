"""A plain function from observation to action, such as a script or another library's policy."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from outrider.core import hub, imports
from outrider.core.errors import InputError
from outrider.core.protocols import Carry, Decision, Envs
from outrider.core.spec import MASK
from outrider.core.step import Step
from outrider.envs.make import translator_of
from outrider.envs.wrappers.own_observations import OWN, OwnObservations


def names_function(policy: Any) -> bool:
    """The function itself, or `file.py:name`, in place of a run or a `Policy`."""
    if isinstance(policy, str):
        return imports.names_code(policy) and not (hub.is_address(policy) or Path(policy).expanduser().exists())
    return callable(policy) and not hasattr(policy, "initial")


class FunctionPolicy:
    """It is called once for each slot, with the environment's own observation, and gives its own action."""

    def __init__(self, function: Any) -> None:
        self.name = imports.name_of(function)
        self._function: Callable = imports.resolve(self.name)
        if not callable(self._function):
            raise InputError(f"{self.name} must be a function from an observation to an action.")

    def seated_at(self, envs: Envs) -> Envs:
        """Those in which it can play."""
        self._translator = translator_of(envs)
        return OwnObservations(envs)

    def initial(self, count: int) -> Carry:
        return {}

    def act(self, carry: Carry, step: Step, rng: np.random.Generator | None) -> Decision:
        spec = self._translator.spec.action
        actions = np.array([self._ours(self._function(observation)) for observation in step.info[OWN]], spec.dtype)
        if MASK in step.obs and not spec.allowed(actions, step.obs[MASK]).all():
            raise InputError(f"{self.name} chose an action that is masked. To allow it, add --env.action_masks false.")
        return Decision(actions, carry, {})

    def _ours(self, action: Any) -> np.ndarray:
        spec = self._translator.spec.action
        try:
            ours = self._translator.our_actions(_batch_of_one(action, self._translator.action_layout.root))
            choices = ours.reshape(-1)[: len(spec.sizes)]
            if ((choices % 1 == 0) & (choices >= 0) & (choices < spec.sizes)).all():
                return ours[0]
        except (TypeError, ValueError, KeyError, IndexError):
            pass
        hint = " SB3's predict gives a pair, so take its first part." if isinstance(action, tuple) else ""
        raise InputError(f"{self.name} gave {action!r:.80}, which is not one of the environment's actions.{hint}")


def _batch_of_one(action: Any, node: dict[str, Any]) -> Any:
    if "members" not in node:
        if action is None or (isinstance(action, tuple) and any(part is None for part in action)):
            raise TypeError
        return np.array([action], np.float64)
    keys = node.get("keys", range(len(node["members"])))
    return {key: _batch_of_one(action[key], member) for key, member in zip(keys, node["members"], strict=True)}
