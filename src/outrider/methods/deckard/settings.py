"""Settings of `deckard`. The defaults are those of DECKARD's code, where it has one."""

from dataclasses import dataclass
from typing import Any

from outrider.core.errors import InputError
from outrider.core.settings import group, setting
from outrider.training.finetuning import TuningConfig


@dataclass(frozen=True)
class GuideSettings:
    path: str = setting(
        "", "a tech tree in JSON, or crafter or workshop; with no model either, there is no guide", file=True
    )
    model: str = setting(
        "", "instead of a path: a causal language model for transformers, by its name or folder", file=True
    )
    game: str = setting("Minecraft", "what the model is told that the game is called")

    def __post_init__(self) -> None:
        if self.path and self.model:
            raise InputError("A guide is a file or a model, not both. To drop a preset's file, add --guide ''.")


@dataclass(frozen=True)
class ExploreSettings:
    item_steps: int = setting(1_000, "steps for which one thing is sought", least=1)
    goal_steps: int = setting(5_000, "steps after which a goal is given up", least=1)
    collect_steps: int = setting(32, "steps of each environment before new sub-policies are trained", least=1)
    known: str = setting(
        "", "a tech tree to start from, as if verified, such as another run's verified.json", file=True
    )


@dataclass(frozen=True)
class SkillSettings:
    steps: int = setting(2_000_000, "the budget of each sub-policy", least=1)
    growth: float = setting(
        1.0, "a sub-policy's budget is multiplied by this for each tool that must be made first", least=1
    )
    count: int = setting(4, "environments that a sub-policy trains on", least=1)
    episode_steps: int = setting(1_000, "time limit of a sub-policy's episodes", least=1)
    enough: int = setting(0, "holding this many of its item ends a sub-policy's episode; 0 for never", least=0)
    kwargs: dict[str, Any] = setting({}, "changes to env.kwargs while a sub-policy trains", file=True)
    most: int = setting(16, "sub-policies to train at most; the base seeks anything further", least=0)
    ready: dict[str, Any] = setting(
        {}, "adapter files, or runs of finetune, by item: --skills.ready.ITEM PATH", file=True
    )
    only_needed: bool = setting(
        False, "train no sub-policy for an item that the believed recipes of the target do not need"
    )


@dataclass(frozen=True)
class DeckardConfig(TuningConfig):
    steps: int = setting(2_000_000, "the budget of exploration; sub-policies have their own", least=1)
    target: str = setting("", "the item to reach; without one, all is explored")
    guide: GuideSettings = group(GuideSettings(), "the guessed tech tree")
    explore: ExploreSettings = group(ExploreSettings(), "pursuing goals")
    skills: SkillSettings = group(SkillSettings(), "the sub-policies, which gather")
    pictures: bool = setting(True, "draw the graph at the end, if matplotlib is installed")
    gather_ahead: bool = setting(
        False, "the final policy gathers what it can for the whole plan before it makes a tool"
    )
