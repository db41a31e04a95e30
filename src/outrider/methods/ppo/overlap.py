"""Playing the next rollout while the learner works on this one."""

import copy
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any

from outrider.agents.actor_critic import ActorCritic
from outrider.agents.collector import Collector
from outrider.agents.rollout import Rollout


class Overlap:
    """The collector plays a copy of the policy that is exactly one update old, so timing changes no result.

    PPO's ratio is taken against the stored distribution, which corrects for that lag.
    """

    def __init__(self, policy: ActorCritic, collector: Collector) -> None:
        self._policy, self._player = policy, copy.deepcopy(policy)
        collector.policy = self._player
        self._waiting: Rollout | None = None

    @contextmanager
    def rollout(self, collect: Callable[[], Rollout]) -> Iterator[Rollout]:
        """The one to learn from. The next is collected during the block."""
        self._player.load_state_dict(self._policy.state_dict())
        current = self._waiting or collect()
        with ThreadPoolExecutor(1) as pool:
            following = pool.submit(collect)
            yield current
            self._waiting = following.result()

    def state_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self._waiting, field.name) for field in fields(Rollout) if self._waiting}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state:
            carry = {key: tensor.to(self._policy.device) for key, tensor in state["carry"].items()}
            self._waiting = replace(Rollout(**state), carry=carry)
