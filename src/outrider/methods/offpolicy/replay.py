"""An online run's ring, with the sampler and the bonus that must hear of every step put into it."""

from typing import Any

from outrider.agents.bonuses.distillation import Passes
from outrider.agents.bonuses.intrinsic import IntrinsicReward, make_bonus
from outrider.agents.bonuses.replayed import PAID, ReplayedBonus
from outrider.agents.rollout import Move, Rollout
from outrider.core.spec import Spec
from outrider.methods.offpolicy.settings import OffPolicyConfig
from outrider.replay.ring import Ring
from outrider.replay.samplers import make_sampler
from outrider.runtime.run import Run


class Replay:
    def __init__(self, config: OffPolicyConfig, run: Run, spec: Spec) -> None:
        self._run, count, has_bonus = run, config.env.count, config.bonus.kind != "none"
        self.ring = Ring(spec, count, config.replay.capacity, config.env.padding, extras=(PAID,) * has_bonus)
        self.sampler = make_sampler(self.ring, config.replay, run.rng("replay"))
        self.bonus: ReplayedBonus | None = None
        if has_bonus:
            novelty = make_bonus(spec, config.bonus, Passes(), run.device, run.rng("bonus"))
            intrinsic = IntrinsicReward(novelty, spec, count, config.bonus)
            self.bonus = ReplayedBonus(intrinsic, self.ring, config.bonus)
            run.track(intrinsic=intrinsic)

    def add(self, moves: list[Move], is_warm_up: bool) -> None:
        extras: list[dict] = [{}] * len(moves)
        if self.bonus:
            paid, metrics = self.bonus.witness(Rollout.of({}, moves), is_warm_up)
            extras = [{PAID: row} for row in paid]
            self._run.log(metrics)
        for move, columns in zip(moves, extras, strict=True):
            self.ring.add(move.before, move.decision.action, move.after, **columns)
            self.sampler.admit(self.ring.stride)

    def state_dict(self) -> dict[str, Any]:
        return {"ring": self.ring.state_dict(), "sampler": self.sampler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.ring.load_state_dict(state["ring"])
        self.sampler.load_state_dict(state["sampler"])
