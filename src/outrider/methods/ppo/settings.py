"""Settings of `ppo`, and of `rnd`, which is the same loop with the defaults of the RND paper."""

from dataclasses import dataclass

from outrider.core.errors import InputError
from outrider.core.settings import group, setting
from outrider.envs.settings import EnvSettings
from outrider.exploration.settings import BalanceSettings, BonusSettings
from outrider.learners.ppo import PPOSettings, check_minibatches
from outrider.policies.actor_critic import ActorCriticSettings
from outrider.training.on_policy import OnPolicyConfig


@dataclass(frozen=True)
class PPOConfig(OnPolicyConfig):
    net: ActorCriticSettings = group(ActorCriticSettings(), "the policy's network")
    balance: BalanceSettings = group(BalanceSettings(), "action balance")
    overlap: bool = setting(False, "play the next rollout during the update, with the policy from before it")
    keep_episodes: bool = setting(False, "keep episodes with a rare score or rare rooms in episodes/")
    count_places: bool = setting(False, "count the distinct values of the info's place or position in training")
    plane: tuple[str, ...] = setting(
        (), "draw visits and the bonus over two numbers of the info or the observation, such as position or obs.0,obs.1"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_minibatches(self.ppo, self.env.count, self.net.memory.kind != "none")
        if self.overlap and self.record:
            raise InputError("A run with overlap cannot record. Use `outrider data record` on it afterwards.")
        if self.overlap and self.bonus.whiten == "step":
            raise InputError(
                "With overlap, the bonus's statistics cannot move at every step. Use --bonus.whiten rollout."
            )

    def ignored_settings(self) -> dict[str, str]:
        ignored = super().ignored_settings()
        if self.balance.coef:  # its networks have the bonus's sizes
            return {name: reason for name, reason in ignored.items() if not name.startswith("bonus")}
        return ignored


_PUBLISHED = PPOSettings(
    shuffle=False,
    lr=1e-4,
    adam_eps=1e-8,
    max_grad_norm=0.0,
    gamma=0.999,
    clip=0.1,
    entropy_coef=0.001,
    reward_weight=2.0,
    normalise_advantage=False,
)


@dataclass(frozen=True)
class RNDConfig(PPOConfig):
    env: EnvSettings = group(EnvSettings(count=32), "the environment")
    ppo: PPOSettings = group(_PUBLISHED, "the update")
    bonus: BonusSettings = group(BonusSettings(kind="rnd", warmup_steps=128), "a reward for novel states")
