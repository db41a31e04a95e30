"""An online run's ring, with the sampler and the bonus that must hear of every step put into it."""

from typing import Any

import numpy as np

from outrider.collection.rollout import Move, Rollout
from outrider.core.spec import Spec
from outrider.envs.goal_functions import kept_info
from outrider.envs.settings import EnvSettings
from outrider.exploration.intrinsic import EPISODIC, make_intrinsic_reward
from outrider.exploration.settings import BonusSettings
from outrider.replay.hindsight import info_column, info_shapes
from outrider.replay.ring import Ring
from outrider.replay.samplers import ReplaySettings, make_sampler
from outrider.runtime.run import Run
from outrider.training.replay_trainer import ReplayTrainer


class Replay:
    """Its state is the ring's and the sampler's. Track `intrinsic` apart, since it outlives a discarded ring."""

    def __init__(self, run: Run, spec: Spec, env: EnvSettings, settings: ReplaySettings, bonus: BonusSettings) -> None:
        self._run = run
        has_bonus = bonus.kind != "none"
        self.ring = Ring(spec, env.count, settings.capacity, env.padding, (EPISODIC,) * has_bonus)
        self.sampler = make_sampler(self.ring, settings, run.rng("replay"))
        self.intrinsic = make_intrinsic_reward(spec, bonus, run.device, run.rng("bonus")) if has_bonus else None
        self.bonus = self._bonus if has_bonus else None
        """What a trainer adds to the rewards of the steps that it draws."""

    def add(self, moves: list[Move], is_warm_up: bool) -> None:
        extras: list[dict] = [{}] * len(moves)
        if intrinsic := self.intrinsic:
            rollout = Rollout.of({}, moves)
            intrinsic.observe(rollout.transitions.next_obs, is_warm_up)
            episodic = intrinsic.episodic(rollout)
            extras = [{EPISODIC: row} for row in episodic]
            if not is_warm_up:
                self._run.log(intrinsic.fresh_rewards(rollout, episodic)[1])
        shapes = info_shapes(self.ring)
        for move, columns in zip(moves, extras, strict=True):
            info = {info_column(name): values for name, values in kept_info(move.after, shapes).items()}
            self.ring.add(move.before, move.decision.action, move.after, **columns, **info)
            self.sampler.admit(self.ring.stride)

    def learn(self, trainer: ReplayTrainer, updates: int, steps: int) -> None:
        """Makes and counts so many updates. The bonus learns from the same draws."""
        for index in trainer.updates(updates, steps):
            if self.intrinsic:
                self._run.log(self.intrinsic.learn(self.ring.transitions(index)))
        self._run.count(updates=updates)

    def foresee(self, factor: float) -> tuple[float, float]:
        return self.ring.foresee(factor)

    def state_dict(self) -> dict[str, Any]:
        return {"ring": self.ring.state_dict(), "sampler": self.sampler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.ring.load_state_dict(state["ring"])
        self.sampler.load_state_dict(state["sampler"])

    def _bonus(self, index: np.ndarray) -> np.ndarray:
        assert self.intrinsic is not None
        return self.intrinsic.replayed_rewards(self.ring.transitions(index), self.ring.columns[EPISODIC][index])
