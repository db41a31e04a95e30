"""Procgen (Cobbe et al. 2020, arXiv 1912.01588) through EnvPool, with the levels of each split apart."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from outrider.core.errors import InputError
from outrider.core.protocols import Envs, Split
from outrider.envs.backends.pool_envs import PoolEnvs
from outrider.envs.settings import LAST_PROCGEN_LEVEL, EnvSettings
from outrider.envs.trials import Rules

MEMORY_GAMES = ("caveflyer", "dodgeball", "heist", "jumper", "maze", "miner")
_OTHER_GAMES = "bigfish bossfight chaser climber coinrun fruitbot leaper ninja plunder starpilot"
GAMES = tuple(sorted([*MEMORY_GAMES, *_OTHER_GAMES.split()]))


def game_id(game: str, mode: str) -> str:
    return f"{game.title()}{mode.title()}-v0"


def game_ids() -> list[str]:
    modes = {"easy": GAMES, "hard": GAMES, "memory": MEMORY_GAMES}
    modes["extreme"] = ("chaser", "dodgeball", "leaper", "starpilot")
    return sorted(game_id(game, mode) for mode, games in modes.items() for game in games)


def is_game(env_id: str) -> bool:
    return env_id in game_ids()


def levels(settings: EnvSettings, split: Split) -> range:
    """No range is empty: EnvPool would take that for all levels."""
    held_out = settings.procgen.train_levels
    end = LAST_PROCGEN_LEVEL + 1
    middle = (held_out + end) // 2
    return {"train": range(held_out), "validation": range(held_out, middle), "test": range(middle, end)}[split]


def single_game(settings: EnvSettings, seed: int, split: Split) -> Envs:
    """Ordinary episodes of one game, each on a level of the split."""
    if chosen := settings.kwargs.keys() & {"num_levels", "start_level"}:
        raise InputError(f"env.kwargs.{min(chosen)} would mix the splits' levels. Set env.procgen.train_levels.")
    if Rules().changed(settings.trial).is_trial:
        raise InputError("For trials of a Procgen game use --env TwoShotProcgen --env.kwargs.games NAME.")
    if settings.max_episode_steps:
        raise InputError("A Procgen game keeps its own time limit. Leave env.max_episode_steps at 0.")
    span = levels(settings, split)
    kwargs = {"channel_first": False} | settings.kwargs | {"start_level": span.start, "num_levels": len(span)}
    with needing_qt():
        return PoolEnvs(replace(settings, kwargs=kwargs), seed)


@contextmanager
def needing_qt() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise InputError(
            "Procgen needs the system's Qt 5, which did not load. On Debian or Ubuntu: sudo apt-get install libqt5gui5"
        ) from error
