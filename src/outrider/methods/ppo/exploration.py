"""The state bonus and action balance as PPO's loop meets them. With neither, every call does nothing extra."""

from outrider.collection.rollout import Rollout
from outrider.core.protocols import Metrics
from outrider.core.spec import Spec
from outrider.core.step import Arrays
from outrider.exploration.action_balance import ActionBalance
from outrider.exploration.distillation import Distiller, Passes
from outrider.exploration.intrinsic import Bonus, IntrinsicReward, make_bonus
from outrider.learners.ppo import Stream
from outrider.methods.ppo.overlap import Overlap
from outrider.methods.ppo.player import Player
from outrider.methods.ppo.settings import PPOConfig
from outrider.policies.actor_critic import ActorCritic
from outrider.runtime.run import Run

_WARM_UP_STEPS = 128  # of each environment in one iteration, so that a kill loses little of a long warm-up


class Exploration:
    def __init__(self, config: PPOConfig, run: Run, spec: Spec, policy: ActorCritic, player: Player | Overlap) -> None:
        settings = config.bonus
        self._settings, self._run, self._player = settings, run, player
        passes = Passes(config.ppo.epochs, config.ppo.minibatches)
        self._bonuses: dict[str, Bonus] = {}
        self._intrinsic: IntrinsicReward | None = None
        self._balance = policy.shift if isinstance(policy.shift, ActionBalance) else None
        if settings.kind != "none":
            self._bonuses["bonus"] = make_bonus(spec, settings, passes, run.device, run.rng("bonus"))
            self._intrinsic = IntrinsicReward(self._bonuses["bonus"], spec, config.env.count, settings)
            run.track(intrinsic=self._intrinsic)
        if self._balance:
            self._bonuses["balance"] = distiller = Distiller(self._balance, settings, passes, run.rng("balance"))
            run.track(balance_optimiser=distiller.optimiser)  # its networks are saved with the policy

    def warm_up(self, iteration: int) -> bool:
        """Spends this iteration on random play that gives the bonuses' statistics a start, if that is not over."""
        left = self._settings.warmup_steps - iteration * _WARM_UP_STEPS
        if left <= 0 or not self._bonuses:
            return False
        if iteration == 0 and left > 4 * _WARM_UP_STEPS:
            self._run.say(f"Warming up on {self._settings.warmup_steps:,} random steps of each environment.")
        self._observe(self._player.random_observations(min(left, _WARM_UP_STEPS), is_last=left <= _WARM_UP_STEPS))
        return True

    def collect(self, steps: int) -> Rollout:
        if self._settings.whiten != "step":
            return self._player.collect(steps)
        assert isinstance(self._player, Player)
        carry, moves = self._player.carry, []
        for move in self._player.moves(steps):
            moves.append(move)
            self._observe(move.after.next_obs())
        return Rollout.of(carry, moves)

    def streams(self, rollout: Rollout) -> list[Stream]:
        if not self._intrinsic:
            return []
        reward, metrics = self._intrinsic(rollout, self._intrinsic.paid(rollout))
        self._log("bonus", metrics)
        return [Stream("bonus", reward, self._settings.gamma, self._settings.weight, self._settings.episodic)]

    def learn(self, rollout: Rollout) -> None:
        for name, bonus in self._bonuses.items():
            if self._settings.whiten == "rollout":
                bonus.observe(rollout.transitions.next_obs)
            self._log(name, bonus.update(rollout.transitions))
        if self._balance:
            self._log("balance", self._balance.describe(rollout.extras["shift"], rollout.extras["distribution"]))

    def _observe(self, obs: Arrays) -> None:
        for bonus in self._bonuses.values():
            bonus.observe(obs)

    def _log(self, name: str, metrics: Metrics) -> None:
        self._run.log({f"{name}/{key}": value for key, value in metrics.items()})
