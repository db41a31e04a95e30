"""The settings that `dqn` and `sac` share."""

from dataclasses import dataclass

from outrider.config import EvalSettings
from outrider.core.errors import InputError
from outrider.core.settings import group, setting
from outrider.envs.settings import EnvSettings
from outrider.exploration.epsilon_greedy import ExploreSettings
from outrider.exploration.settings import BonusSettings
from outrider.replay.samplers import ReplaySettings
from outrider.runtime.settings import LogSettings
from outrider.training.offline import OfflineConfig


@dataclass(frozen=True)
class OffPolicyConfig(OfflineConfig):
    steps: int = setting(100_000, "the budget: environment steps, or with a dataset, updates", least=1)
    collect_steps: int = setting(1, "steps of each environment between rounds of updates", least=1)
    updates: int = setting(1, "updates in a round", least=1)
    log: LogSettings = group(LogSettings(every=2_000), "logs")
    env: EnvSettings = group(EnvSettings(count=1), "the environment")
    eval: EvalSettings = group(EvalSettings(every=10_000, greedy=True), "validation and test")
    replay: ReplaySettings = group(ReplaySettings(), "what is kept, and how it is drawn")
    explore: ExploreSettings = group(ExploreSettings(), "random actions")
    bonus: BonusSettings = group(BonusSettings(), "a reward for novel states")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dataset and self.bonus.kind != "none":
            raise InputError("A bonus rewards exploring, and a run on a dataset cannot explore. Use --bonus none.")
        self.bonus.check_for_replay()
