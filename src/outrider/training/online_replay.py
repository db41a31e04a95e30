"""An online run's ring, with the sampler and the bonus that must hear of every step put into it."""

from collections.abc import Sequence
from typing import Any

from outrider.collection.rollout import Move, Rollout
from outrider.core.spec import Spec
from outrider.envs.goal_functions import kept_info
from outrider.envs.settings import EnvSettings
from outrider.exploration.distillation import Epochs
from outrider.exploration.intrinsic import IntrinsicReward, make_bonus
from outrider.exploration.replayed import PAID, ReplayedBonus
from outrider.exploration.settings import BonusSettings
from outrider.replay.hindsight import info_column
from outrider.replay.ring import Ring
from outrider.replay.samplers import ReplaySettings, make_sampler
from outrider.runtime.run import Run


class Replay:
    """Its state is the ring's and the sampler's. Track `intrinsic` apart, since it outlives a discarded ring.

    `info` names the entries of the steps' info that the ring keeps.
    """

    def __init__(
        self,
        run: Run,
        spec: Spec,
        env: EnvSettings,
        settings: ReplaySettings,
        bonus: BonusSettings,
        info: Sequence[str] = (),
    ) -> None:
        self._run = run
        self._info = info
        count = env.count
        has_bonus = bonus.kind != "none"
        extras = (PAID,) * has_bonus + tuple(map(info_column, info))
        self.ring = Ring(spec, count, settings.capacity, env.padding, extras)
        self.sampler = make_sampler(self.ring, settings, run.rng("replay"))
        self.bonus: ReplayedBonus | None = None
        self.intrinsic: IntrinsicReward | None = None
        if has_bonus:
            novelty = make_bonus(spec, bonus, Epochs(), run.device, run.rng("bonus"))
            self.intrinsic = IntrinsicReward(novelty, spec, count, bonus)
            self.bonus = ReplayedBonus(self.intrinsic, self.ring, bonus)

    def add(self, moves: list[Move], is_warm_up: bool) -> None:
        extras: list[dict] = [{}] * len(moves)
        if self.bonus:
            paid, metrics = self.bonus.observe_experience(Rollout.of({}, moves), is_warm_up)
            extras = [{PAID: row} for row in paid]
            self._run.log(metrics)
        for move, columns in zip(moves, extras, strict=True):
            info = {info_column(name): values for name, values in kept_info(move.after, self._info).items()}
            self.ring.add(move.before, move.decision.action, move.after, **columns, **info)
            self.sampler.admit(self.ring.stride)

    def state_dict(self) -> dict[str, Any]:
        return {"ring": self.ring.state_dict(), "sampler": self.sampler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.ring.load_state_dict(state["ring"])
        self.sampler.load_state_dict(state["sampler"])
