"""Which environment, how many of it, and every preprocessing choice."""

import math
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from outrider.core.errors import InputError, UnknownSetting
from outrider.core.settings import group, overlay, setting

T = TypeVar("T")
Boundary = Literal["restart", "stale", "idle"]
LAST_PROCGEN_LEVEL = 10_000_000


@dataclass(frozen=True)
class AtariSettings:
    """These alone define the task. The id names only the game, since back ends disagree on what it implies."""

    sticky: float = setting(0.25, "chance that a frame repeats the previous action", least=0, most=1)
    repeat: int = setting(4, "emulator frames for each action; the last two are max-pooled", least=1)
    size: int = setting(84, "side of the grey, area-resized frame", least=8, most=160)
    frames: int = setting(4, "frames in an observation", least=1)
    max_noops: int = setting(0, "a game starts with 1 to this many no-op frames; 0 for none", least=0)
    fire_on_reset: bool = setting(False, "press fire once when a game starts")
    life_ends_episode: bool = setting(False, "the learner sees a lost life as an end; scores cover whole games")
    all_actions: bool = setting(False, "all 18 actions, not the game's minimal set")
    max_steps: int = setting(27_000, "agent steps after which a game is cut", least=1)


@dataclass(frozen=True)
class TrialSettings:
    """`auto` is a built-in task's own choice; for any other environment, plain episodes."""

    attempts: Literal["auto"] | int = setting("auto", "attempts at one hidden task; 0 for as many as fit", least=0)
    steps: Literal["auto"] | int = setting("auto", "steps after which a trial ends; 0 for no limit", least=0)
    boundary: Literal["auto"] | Boundary = setting(
        "auto", "an attempt's last step shows the next start, or its own end, or its own end and then idles a step"
    )
    marks: Literal["auto"] | bool = setting(
        "auto", "show that an attempt has just ended, and the share done; auto is yes unless the task shows its own"
    )


@dataclass(frozen=True)
class ProcgenSettings:
    train_levels: int = setting(
        10_001, "training plays this many levels from 0; validation and test share the rest", least=1, most=9_000_000
    )


@dataclass(frozen=True)
class MiniGridSettings:
    navigation: bool = setting(False, "show the whole grid, and keep only the three actions that move the agent")
    layouts: int = setting(
        0, "layouts to train on, with others for validation and test; 0 plays all in every split", least=0, most=100_000
    )
    layout_seed: int = setting(0, "chooses the training layouts, whatever the run's seed", least=0)


@dataclass(frozen=True)
class TaskSettings:
    spec: str = setting("", "an item to collect, or a task file; empty keeps the world's own reward", file=True)
    enough: int = setting(0, "holding this many of the task's item ends the episode; 0 for never", least=0)
    steps: int = setting(1_000, "the time limit of an episode in which an item is sought", least=1)
    scorer: str = setting("", "a video-text model that shapes the reward: mineclip, or file.py:factory", code=True)
    scorer_weights: str = setting("", "MineCLIP's checkpoint, such as attn.pth, if it is the scorer", file=True)

    def __post_init__(self) -> None:
        if self.scorer not in ("", "mineclip") and ":" not in self.scorer:
            raise InputError(f"env.task.scorer must be mineclip or file.py:factory, not {self.scorer!r}.")
        if (self.scorer == "mineclip") != bool(self.scorer_weights):
            raise InputError("--env.task.scorer mineclip and --env.task.scorer_weights FILE go together.")


@dataclass(frozen=True)
class EnvSettings:
    id: str = setting("", "Gymnasium id, built-in task, module:factory or file.py:factory", code=True)
    count: int = setting(8, "environments stepped together", least=1, most=65_536)
    backend: Literal["auto", "gymnasium", "envpool", "batched"] = setting(
        "gymnasium",
        "the simulator; batched has classic control and MiniGrid's mazes, and auto takes it if it can",
    )
    workers: int = setting(0, "worker processes (EnvPool: threads); 0 steps in this process", least=0)
    kwargs: dict[str, Any] = setting({}, "arguments for the environment: --env.kwargs.NAME VALUE", file=True)
    max_episode_steps: int = setting(0, "time limit of an episode; 0 keeps the environment's own", least=0)
    reward: Literal["raw", "sign"] = setting("raw", "what the learner is paid; scores are always raw")
    reward_scales: dict[str, Any] = setting({}, "multiplies what a named task pays: --env.reward_scales.NAME 100")
    feedback: bool = setting(False, "show the previous reward and action with each observation")
    clock: int = setting(0, "also show the step of the episode divided by this; 0 for no clock", least=0)
    frames: int = setting(1, "steps whose observations are stacked; Atari has its own setting", least=1)
    padding: Literal["zeros", "repeat"] = setting(
        "zeros", "what fills the older frames of a stack when an episode starts"
    )
    action_masks: bool = setting(True, "obey the environment's action mask, if it has one")
    timeout: float = setting(300.0, "seconds after which a silent environment counts as hung", above=0)
    resume_seconds: float = setting(
        300.0, "most stepping time that a resume replays; beyond it, fresh episodes start", least=0
    )
    atari: AtariSettings = group(AtariSettings(), "Atari preprocessing")
    trial: TrialSettings = group(TrialSettings(), "several attempts at one hidden task")
    procgen: ProcgenSettings = group(ProcgenSettings(), "Procgen's levels")
    task: TaskSettings = group(TaskSettings(), "a task in a world of items")
    stack: Literal["auto", "images", "all"] = setting(
        "auto", "the entries that env.frames stacks; auto is the images, or all if there is none"
    )
    mission: Literal["auto", "read", "drop"] = setting(
        "auto", "MiniGrid's mission; auto reads one that is numbers, and leaves text out"
    )
    minigrid: MiniGridSettings = group(MiniGridSettings(), "MiniGrid's view and layouts")
    words: int = setting(32, "the most words that are read of a text", least=1, most=4096)
    text: Literal["hashed", "whole"] = setting(
        "hashed", "a text is read as hashes of its words; or your own encoder gets it whole, up to 8 bytes for a word"
    )
    drop: tuple[str, ...] = setting((), "entries of the observation to leave out")
    colour_stacks: Literal["image", "vector"] = setting(
        "image", "how a uint8 entry with four axes, such as a stack of colour frames, is read"
    )
    wrappers: tuple[str, ...] = setting(
        (), "Gymnasium's by name, or file.py:Wrapper, innermost first; with arguments, 'Name(size=4)'", code=True
    )

    def __post_init__(self) -> None:
        for name, scale in self.reward_scales.items():
            try:
                is_usable = 0 < float(scale) < math.inf
            except (TypeError, ValueError):
                is_usable = False
            if not is_usable:
                raise InputError(f"env.reward_scales.{name} must be a number above 0, not {scale!r}.")


def options_of(defaults: T, kwargs: dict[str, Any], name: str) -> T:
    """The `env.kwargs` of a built-in task or world, checked as settings are."""
    try:
        return overlay(defaults, kwargs)
    except InputError as error:
        known = ", ".join(vars(defaults)) or "nothing"
        reason = error.problem if isinstance(error, UnknownSetting) else error
        raise InputError(f"{name} takes {known} as env.kwargs. {reason}") from None
