"""What a world is to pay for and when its episodes end, under the keys of DECKARD's task files."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from outrider.core.config_files import read_table
from outrider.core.errors import InputError, UnknownSetting, suggest
from outrider.core.locations import locate
from outrider.core.settings import group, overlay, setting
from outrider.envs.settings import TaskSettings
from outrider.envs.worlds.tech_tree import item_name

_WORLD_KEYS = ("task_id", "sim_specs", "fast_reset", "freeze_equipped")


@dataclass(frozen=True)
class ItemReward:
    reward: float = setting(1.0, "paid for each one gained, and taken back for each one lost")
    quantity: int = setting(0, "the most that are paid for; 0 for no limit", least=0)


@dataclass(frozen=True)
class Holding:
    type: str = setting("", "an item")
    quantity: int = setting(1, "how many of it are held, at least", least=1)


Condition = Holding | np.ndarray
"""An array is a pattern of block names [y, x, z], in which an empty name fits any block."""


def _conditions(table: dict[str, Any]) -> list[Condition]:
    conditions: list[Condition] = []
    for kind, value in table.items():
        if kind == "item":
            for entry in value if isinstance(value, list) else [value]:
                holding = overlay(Holding(), entry if isinstance(entry, dict) else {"type": entry})
                conditions.append(Holding(item_name(holding.type), holding.quantity))
        elif kind == "blocks":
            pattern = np.array(value, object)
            if pattern.ndim != 3 or not pattern.size or not all(isinstance(name, str) for name in pattern.flat):
                raise InputError('blocks must be a box of names by y, x and z, such as [[["table", "furnace"]]].')
            conditions.append(pattern.astype(str))
        else:
            raise InputError(f"There is no condition {kind!r}. {suggest(kind, ['item', 'blocks'])}")
    return conditions


@dataclass(frozen=True)
class Rule:
    all: dict[str, Any] = setting({}, "conditions that must all hold")
    any: dict[str, Any] = setting({}, "conditions of which one must hold")

    def __post_init__(self) -> None:
        self.conditions()

    def conditions(self) -> tuple[list[Condition], list[Condition]]:
        return _conditions(self.all), _conditions(self.any)


@dataclass(frozen=True)
class Rewards:
    item_rewards: dict[str, Any] = setting({}, "an `ItemReward` for each item")

    def __post_init__(self) -> None:
        self.items()

    def items(self) -> dict[str, ItemReward]:
        tables = {
            name: rule if isinstance(rule, dict) else {"reward": rule} for name, rule in self.item_rewards.items()
        }
        return {item_name(name): overlay(ItemReward(), table) for name, table in tables.items()}


@dataclass(frozen=True)
class Success(Rule):
    reward: float = setting(0.0, "paid on every successful step")
    terminal: bool = setting(True, "success ends the episode")


@dataclass(frozen=True)
class Ending(Rule):
    max_steps: int = setting(500, "time limit", least=1)
    stagger_max_steps: bool = setting(False, "draw each limit between 3/4 of max_steps and all of it")
    on_death: bool = setting(True, "death ends the episode")


@dataclass(frozen=True)
class Shaping:
    prompt: str = setting("", "what the scorer compares the video with; empty for no shaping")
    dense_reward: float = setting(0.01, "what a new best score is multiplied by")
    clip_min: float = setting(21.0, "the mean logit that scores 0")
    clip_target: float = setting(23.0, "the mean logit that scores 1")
    smoothing: int = setting(50, "logits in the mean", least=1)

    def __post_init__(self) -> None:
        if self.clip_target <= self.clip_min:
            raise InputError("clip_specs.clip_target must be above clip_min.")


@dataclass(frozen=True)
class TaskSpec:
    reward_specs: Rewards = group(Rewards(), "rewards for items")
    success_specs: Success = group(Success(), "what counts as success")
    terminal_specs: Ending = group(Ending(), "what else ends an episode")
    clip_specs: Shaping = group(Shaping(), "shaping by a video-text scorer")
    world: dict[str, Any] = setting({}, "arguments for MineDojo")

    def reads_blocks(self) -> bool:
        return any(
            "blocks" in part for rule in (self.success_specs, self.terminal_specs) for part in (rule.all, rule.any)
        )


def task_spec(settings: TaskSettings) -> TaskSpec:
    """From a file, or for an item the original's base task: 1 for each, and success for the first."""
    if not is_file(settings.spec):
        item = item_name(settings.spec)
        enough = {"item": {"type": item, "quantity": settings.enough}} if settings.enough else {}
        return TaskSpec(
            Rewards({item: {}}),
            Success(all={"item": {"type": item}}, terminal=False),
            Ending(any=enough, max_steps=settings.steps),
            Shaping(prompt=f"collect {item.replace('_', ' ')}" if settings.scorer else ""),
        )
    path = locate(settings.spec)
    table = {key: value for key, value in read_table(path).items() if value is not None}
    try:
        return _from_table(table, settings)
    except InputError as error:
        raise InputError(f"{path}: {error.problem if isinstance(error, UnknownSetting) else error}") from None


def is_file(spec: str) -> bool:
    return any(mark in spec for mark in "./\\")


def _from_table(table: dict[str, Any], settings: TaskSettings) -> TaskSpec:
    if (settings.enough, settings.steps) != (TaskSettings.enough, TaskSettings.steps):
        raise InputError("env.task.enough and env.task.steps are for an item. A file has its terminal_specs.")
    if "techtree_specs" in table:
        raise InputError("techtree_specs are settings of `deckard` here, such as --guide and --target.")
    if (simulator := table.pop("sim", "minedojo")) != "minedojo":
        raise InputError(f"sim is {simulator!r}, but the only one is minedojo. The world is chosen by --env.")
    table["world"] = {key: table.pop(key) for key in _WORLD_KEYS if key in table}
    shaping = table.get("clip_specs")
    if isinstance(shaping, dict) and "prompts" in shaping:  # only the first counts, as in the original
        prompts = shaping.pop("prompts")
        shaping["prompt"] = prompts[0] if isinstance(prompts, list) and prompts else prompts
    spec = overlay(TaskSpec(), table)
    if not spec.reward_specs.item_rewards and not any(spec.success_specs.conditions()) and not spec.clip_specs.prompt:
        raise InputError("it has no item_rewards, no condition of success and no prompt, so it is no task.")
    if bool(spec.clip_specs.prompt) != bool(settings.scorer):
        raise InputError("shaping needs both clip_specs.prompts and --env.task.scorer. Give both, or neither.")
    return spec
