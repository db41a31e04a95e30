"""Settings of the sub-goal hierarchy."""

from dataclasses import dataclass
from typing import Literal

from outrider.config import EvalSettings, LearnerConfig
from outrider.core.errors import InputError
from outrider.core.settings import group, setting
from outrider.envs.settings import EnvSettings
from outrider.exploration.epsilon_greedy import ExploreSettings
from outrider.exploration.settings import BonusSettings
from outrider.learners.dqn import DQNSettings
from outrider.learners.sac import SACSettings
from outrider.policies.q_network import QNetworkSettings
from outrider.policies.sac_networks import FeedForwardSACSettings
from outrider.replay.samplers import ReplaySettings
from outrider.runtime.settings import LogSettings


@dataclass(frozen=True)
class NetworkSettings(FeedForwardSACSettings, QNetworkSettings):
    """Of a Q-network, and for Box actions of an actor and its critics."""


@dataclass(frozen=True)
class MasterySettings:
    rate: float = setting(0.9, "a success rate above this freezes a controller; 1 never does", least=0, most=1)
    window: int = setting(100, "attempts over which the success rate is measured; there must have been more", least=1)
    relearn: float = setting(
        0.0,
        "a frozen controller whose success falls below this learns again, and is mastered only once it has held it "
        "over a window; 0 freezes for good",
        least=0,
        most=1,
    )


@dataclass(frozen=True)
class StartSettings:
    share: float = setting(0.0, "share of episodes that begin at a state the agent has saved", least=0, most=0.99)
    steps: int = setting(30, "steps of a practice attempt, which explores from a saved state", least=1)
    kept: int = setting(200, "hand-over states kept for a sub-goal, and states from its latest attempts", least=1)


@dataclass(frozen=True)
class MetaSettings:
    capacity: int = setting(50_000, "decisions that the high level's replay keeps", least=1)
    updates: int = setting(1, "updates after each decision", least=1)
    dqn: DQNSettings = group(DQNSettings(batch_size=32, lr=2.5e-4, max_grad_norm=10.0), "its update")
    explore: ExploreSettings = group(ExploreSettings(epsilon_steps=10_000), "random sub-goals; a step is a decision")
    arrival_reward: float = setting(0.0, "paid beside the task's reward for a sub-goal that is new in the episode")
    must_progress: bool = setting(False, "an attempt that reaches no new sub-goal ends the training episode")


@dataclass(frozen=True)
class DaggerSettings:
    lr: float = setting(2.5e-4, "Adam's step size", above=0)
    batch_size: int = setting(32, "labels in an update", least=1)
    dropout: float = setting(0.5, "dropout on the encoder's features", least=0, most=0.99)
    temperature: float = setting(0.1, "temperature of the high level's choice in training", above=0)
    capacity: int = setting(10_000, "labelled choices that the high level keeps", least=1)
    least_labels: int = setting(100, "labels before learning starts", least=1)
    every: int = setting(20, "episodes between passes over the labels", least=1)
    reset_every: int = setting(100, "wrong choices after which the weights start over; 0 for never", least=0)


@dataclass(frozen=True)
class PlannerSettings:
    moves: str = setting("auto", "the table of symbolic moves: auto, or your own file.py:name", code=True)
    horizon: int = setting(50, "most moves in a plan", least=1, most=1_000)
    optimism: int = setting(50, "worth of a move that has not been tried")
    value_lr: float = setting(0.1, "step size of the relative values R", above=0, most=1)
    gain_lr: float = setting(0.5, "step size of the gains rho", above=0, most=1)
    replan: float = setting(0.2, "chance of seeking a better plan once this one is mastered", above=0, most=1)
    ban_failures: int = setting(10_000, "an unmastered move is banned after more failures than this", least=0)


@dataclass(frozen=True)
class SubgoalsConfig(LearnerConfig):
    goals: str = setting(
        "", "the sub-goals: doorkey, montezuma, montezuma-key, montezuma-boxes, or your own file.py:name", code=True
    )
    high: Literal["fixed", "hdqn", "dagger", "planner"] = setting("fixed", "what names the next sub-goal")
    allowance: int = setting(500, "steps of one attempt at a sub-goal", least=1)
    in_turn: bool = setting(False, "only a mastered controller hands over, so sub-goals are learnt one at a time")
    death_reward: float = setting(-1.0, "what a controller is paid for a lost life; reaching its sub-goal pays 1")
    collect_steps: int = setting(4, "a controller's steps between its rounds of updates", least=1)
    updates: int = setting(1, "updates after each collect_steps steps", least=1)
    log: LogSettings = group(LogSettings(every=2_000), "logs")
    env: EnvSettings = group(EnvSettings(count=1), "the environment")
    eval: EvalSettings = group(EvalSettings(every=20_000, greedy=True), "validation and test")
    net: NetworkSettings = group(NetworkSettings(activation="relu"), "each controller's, and a learned high level's")
    dqn: DQNSettings = group(
        DQNSettings(batch_size=64, lr=5e-4, max_grad_norm=10.0, tau=0.01), "a controller's update, for Discrete actions"
    )
    replay: ReplaySettings = group(ReplaySettings(prioritised=True), "each controller's replay")
    explore: ExploreSettings = group(
        ExploreSettings(epsilon_steps=10_000), "random actions, by a controller's own steps"
    )
    bonus: BonusSettings = group(BonusSettings(), "a reward for novel states, apart for each controller")
    mastery: MasterySettings = group(MasterySettings(), "when a controller is frozen")
    starts: StartSettings = group(StartSettings(), "saved start states")
    hdqn: MetaSettings = group(MetaSettings(), "h-DQN's meta-controller")
    dagger: DaggerSettings = group(DaggerSettings(), "hg-DAgger's classifier")
    planner: PlannerSettings = group(PlannerSettings(), "the symbolic planner")
    # A sub-goal pays only 1 and ends the attempt, so at SAC's usual temperature, entropy would pay more than arriving.
    sac: SACSettings = group(SACSettings(temperature=0.003), "a controller's update, for Box actions")
    wait_for_success: bool = setting(False, "a controller's random warm-up lasts until it first reaches its sub-goal")
    failure_epsilon: float = setting(
        0.0, "a controller's epsilon is at least this times its rate of failure", least=0, most=1
    )
    loop_epsilon: float = setting(
        0.0, "the least epsilon at an observation that the attempt has already seen", least=0, most=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.env.workers < self.env.count:
            raise InputError(
                "subgoals restarts each environment by itself, so they cannot share a worker. "
                f"Use --env.workers {self.env.count} or 0, or --env.count {self.env.workers}."
            )
        if self.record and self.env.count > 1:
            raise InputError(
                "subgoals records only one environment. Use --env.count 1, or `outrider data record` later."
            )
        if self.env.atari.life_ends_episode:
            raise InputError(
                "subgoals ends an episode at a lost life by itself. Leave env.atari.life_ends_episode off."
            )
        self.bonus.check_for_replay()

    def settings_for_other_actions(self, kind: str) -> dict[str, str]:
        """Those that cannot act on a task with this kind of action, each with the reason."""
        if kind != "box":
            names = ["sac", "net.critics", "net.critic_hidden", "net.reach"]
            return dict.fromkeys(names, "the controllers of Discrete actions are DQNs")
        names = ["dqn"]
        if self.high != "hdqn":
            names += ["net.dueling", "net.atoms", "net.value_min", "net.value_max", "net.epsilon"]
        if self.high not in ("hdqn", "dagger"):
            names += ["net.streams", "net.init"]
        return dict.fromkeys(names, "the controllers of Box actions learn by SAC")
