"""The settings that `dqn` and `sac` share."""

from dataclasses import dataclass

from outrider.config import EvalSettings
from outrider.core.errors import InputError
from outrider.core.settings import group, setting
from outrider.envs.settings import EnvSettings
from outrider.exploration.epsilon_greedy import ExploreSettings
from outrider.exploration.settings import BonusSettings
from outrider.replay.hindsight import HindsightSettings
from outrider.replay.samplers import ReplaySettings
from outrider.runtime.settings import LogSettings
from outrider.training.offline import OfflineConfig


@dataclass(frozen=True)
class OffPolicyConfig(OfflineConfig):
    steps: int = setting(100_000, "the budget: environment steps, or with a dataset, updates", least=1)
    collect_steps: int = setting(1, "steps of each environment between rounds of updates", least=1)
    updates: int = setting(1, "updates after each collect_steps steps", least=1)
    log: LogSettings = group(LogSettings(every=2_000), "logs")
    env: EnvSettings = group(EnvSettings(count=1), "the environment")
    eval: EvalSettings = group(EvalSettings(every=10_000, greedy=True), "validation and test")
    replay: ReplaySettings = group(ReplaySettings(), "what is kept, and how it is drawn")
    explore: ExploreSettings = group(ExploreSettings(), "random actions")
    bonus: BonusSettings = group(BonusSettings(), "a reward for novel states")
    hindsight: HindsightSettings = group(HindsightSettings(), "replay steps as if what they led to had been the goal")
    replay_on_device: bool = setting(False, "on a GPU, keep a copy of the replay's observations there")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dataset and self.bonus.kind != "none":
            raise InputError("A bonus rewards exploring, and a run on a dataset cannot explore. Use --bonus none.")
        if self.dataset and self.hindsight.kind != "none" and self.hindsight.info:
            raise InputError("A dataset keeps no info for hindsight.info to read. Leave that empty, or train online.")
        self.bonus.check_for_replay()

    def ignored_settings(self) -> dict[str, str]:
        of_playing = (
            ("collect_steps", "updates", "explore", "replay.capacity", "replay_on_device") if self.dataset else ()
        )
        ignored = super().ignored_settings() | dict.fromkeys(of_playing, "a run on a dataset plays no steps")
        return ignored | ({"hindsight": "hindsight.kind is none"} if self.hindsight.kind == "none" else {})

    @property
    def planned_updates(self) -> int:
        if self.dataset:
            return self.steps
        rounds = (self.steps - self.explore.random_steps) // (self.collect_steps * self.env.count)
        return rounds * self.updates
