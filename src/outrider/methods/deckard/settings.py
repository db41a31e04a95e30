"""Settings of `finetune` and of `deckard`. The defaults are those of DECKARD's code, where it has one."""

from dataclasses import dataclass
from typing import Any

from outrider.config import TrainConfig
from outrider.core.errors import InputError
from outrider.core.settings import group, setting
from outrider.envs.settings import EnvSettings
from outrider.learners.ppo import PPOSettings


@dataclass(frozen=True)
class BaseSettings:
    path: str = setting("", "a run folder, a policy file, or VPT's .model or .json file")
    weights: str = setting("", "for VPT: its .weights or .safetensors file")
    preset: str = setting("", "without a path: a preset of ppo, which is first trained on this environment")
    steps: int = setting(0, "the budget of that training; 0 keeps the preset's", least=0)
    trust: str = setting("", "your own network or method, if the base names one", code=True)
    temperature: float = setting(0.05, "a DQN base acts by the softmax of its values over this", above=0)
    doubt: float = setting(0.1, "how far a base that can only advise is departed from at first", above=0, most=1)


@dataclass(frozen=True)
class TuneSettings:
    adapters: bool = setting(True, "add adapters and train them; the value head is always new and trained")
    norms: bool = setting(False, "also train every LayerNorm")
    final_layer: bool = setting(False, "also train the layer before the heads")
    policy_head: bool = setting(False, "also train the action heads")
    transformer: bool = setting(False, "also train the memory and all that follows it")
    full: bool = setting(False, "train everything")
    factor: int = setting(16, "an adapter's bottleneck is its width over this", least=1)


@dataclass(frozen=True)
class KLSettings:
    coef: float = setting(0.1, "weight of the divergence from the base in the loss", least=0)
    decay: float = setting(0.999, "the weight is multiplied by this after every rollout", above=0, most=1)


_PUBLISHED = PPOSettings(rollout_steps=500, epochs=5, lr=1e-4, gamma=0.999, value_coef=1.0)


@dataclass(frozen=True)
class TuningConfig(TrainConfig):
    env: EnvSettings = group(EnvSettings(count=4), "the environment")
    base: BaseSettings = group(BaseSettings(), "the frozen policy")
    tune: TuneSettings = group(TuneSettings(), "what is trained")
    kl: KLSettings = group(KLSettings(), "the pull towards the base")
    ppo: PPOSettings = group(_PUBLISHED, "the update")


@dataclass(frozen=True)
class FinetuneConfig(TuningConfig):
    adapter: str = setting("", "start from this adapter file, or from that of this run folder")


@dataclass(frozen=True)
class GuideSettings:
    path: str = setting("", "a tech tree in JSON, or crafter or workshop; with no model either, there is no guide")
    model: str = setting("", "instead of a path: a causal language model for transformers, by its name or folder")
    game: str = setting("Minecraft", "what the model is told that the game is called")

    def __post_init__(self) -> None:
        if self.path and self.model:
            raise InputError("A guide is a file or a model, not both. To drop a preset's file, add --guide ''.")


@dataclass(frozen=True)
class ExploreSettings:
    item_steps: int = setting(1_000, "steps for which one thing is sought", least=1)
    goal_steps: int = setting(5_000, "steps after which a goal is given up", least=1)
    collect_steps: int = setting(32, "steps of each environment before new sub-policies are trained", least=1)
    known: str = setting("", "a tech tree to start from, as if verified, such as another run's verified.json")


@dataclass(frozen=True)
class SkillSettings:
    steps: int = setting(2_000_000, "the budget of each sub-policy", least=1)
    count: int = setting(4, "environments that it trains on", least=1)
    episode_steps: int = setting(1_000, "time limit of its episodes", least=1)
    enough: int = setting(0, "holding this many ends its episode; 0 for never", least=0)
    kwargs: dict[str, Any] = setting({}, "changes to env.kwargs while it trains")
    most: int = setting(16, "sub-policies to train at most; the base seeks anything further", least=0)
    ready: dict[str, Any] = setting({}, "adapter files, or runs of finetune, by item: --skills.ready.ITEM PATH")


@dataclass(frozen=True)
class DeckardConfig(TuningConfig):
    steps: int = setting(2_000_000, "the budget of exploration; sub-policies have their own", least=1)
    target: str = setting("", "the item to reach; without one, all is explored")
    guide: GuideSettings = group(GuideSettings(), "the guessed tech tree")
    explore: ExploreSettings = group(ExploreSettings(), "pursuing goals")
    skills: SkillSettings = group(SkillSettings(), "the sub-policies, which gather")
    pictures: bool = setting(True, "draw the graph at the end, if matplotlib is installed")
