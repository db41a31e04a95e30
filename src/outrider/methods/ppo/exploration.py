"""The state bonus and action balance as PPO's loop meets them. With neither, every call does nothing extra."""

from outrider.agents.actor_critic import ActorCritic
from outrider.agents.bonuses.action_balance import ActionBalance
from outrider.agents.bonuses.distillation import Distiller, Passes
from outrider.agents.bonuses.intrinsic import Bonus, IntrinsicReward, make_bonus
from outrider.agents.bonuses.warmup import WarmUp
from outrider.agents.collector import Collector
from outrider.agents.ppo import Stream
from outrider.agents.rollout import Rollout
from outrider.core.protocols import Metrics
from outrider.core.step import Arrays
from outrider.methods.ppo.settings import PPOConfig
from outrider.runtime.run import Run


class Exploration:
    def __init__(self, config: PPOConfig, run: Run, policy: ActorCritic, collector: Collector) -> None:
        settings, envs = config.bonus, collector.envs
        self._settings, self._run, self._collector = settings, run, collector
        passes = Passes(config.ppo.epochs, config.ppo.minibatches)
        self._bonuses: dict[str, Bonus] = {}
        self._intrinsic: IntrinsicReward | None = None
        self._balance = policy.shift if isinstance(policy.shift, ActionBalance) else None
        if settings.kind != "none":
            self._bonuses["bonus"] = make_bonus(envs.spec, settings, passes, run.device, run.rng("bonus"))
            self._intrinsic = IntrinsicReward(self._bonuses["bonus"], envs.spec, envs.count, settings)
            run.track(intrinsic=self._intrinsic)
        if self._balance:
            self._bonuses["balance"] = distiller = Distiller(self._balance, settings, passes, run.rng("balance"))
            run.track(balance_optimiser=distiller.optimiser)  # its networks are saved with the policy
        self._warm_up = WarmUp(collector, settings.warmup_steps if self._bonuses else 0)

    def warm_up(self, iteration: int) -> bool:
        """Spends this iteration on the warm-up, if that is not over."""
        if iteration >= self._warm_up.iterations:
            return False
        if iteration == 0 and self._warm_up.iterations > 4:
            self._run.say(f"Warming up on {self._settings.warmup_steps:,} random steps of each environment.")
        self._observe(self._warm_up.observations(iteration))
        return True

    def collect(self, steps: int) -> Rollout:
        carry, moves = self._collector.carry, []
        for move in self._collector.moves(steps):
            moves.append(move)
            if self._settings.whiten == "step":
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
