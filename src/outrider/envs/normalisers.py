"""Gymnasium's normalising wrappers, whose running statistics no checkpoint or policy file holds."""

from typing import Any

import gymnasium
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from outrider.core.notes import warn
from outrider.envs.gym_trials import layers_of
from outrider.envs.infos import facts_of, with_facts


def prepare(env: gymnasium.Env) -> bool:
    """Keeps scores in the environment's own units, and warns. Returns whether any statistics are being gathered."""
    gathers = False
    for layer in list(layers_of(env)):
        if isinstance(layer, NormalizeReward):
            layer.env = _RawReward(layer.env)
            gathers |= layer.update_running_mean
        elif isinstance(layer, NormalizeObservation) and layer.update_running_mean:
            gathers = True
            warn(
                "NormalizeObservation starts afresh in each evaluation and resume, and a saved policy lacks its "
                "statistics, so scores may be too low. Remove it and add --net.normalise, which keeps them."
            )
    return gathers


class _RawReward(gymnasium.Wrapper):
    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        info = with_facts(info, {})
        if "raw_reward" not in facts_of(info):
            info = with_facts(info, {"raw_reward": float(reward)})
        return observation, reward, terminated, truncated, info
