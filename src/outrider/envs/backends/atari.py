"""Atari games on the emulator itself, preprocessed only as `AtariSettings` says."""

import math
import re
from typing import Any

import gymnasium
import numpy as np

from outrider.core.errors import InputError, suggest
from outrider.core.imports import require
from outrider.core.step import Arrays
from outrider.envs.infos import with_facts
from outrider.envs.settings import AtariSettings
from outrider.ops.pixels import grey_resized

SCREEN = (210, 160, 3)
MONTEZUMA_PLACE = (3, 42, 43)
"""Where its RAM holds the room, x and y."""
ROOM_BYTE = {"montezuma_revenge": MONTEZUMA_PLACE[0], "pitfall": 1}
_PLACE_BYTES = {"montezuma_revenge": np.array(MONTEZUMA_PLACE)}
FIRST_ROOM = ("MontezumaRoom", "outrider/MontezumaRoom-v0")
"""The ids of `envs.backends.montezuma`."""

_CERTAIN = re.compile(r"ALE/(\w+)-v5|(\w+?)(?:NoFrameskip|Deterministic)-v[04]")
_POSSIBLE = re.compile(r"([A-Z]\w+)-v[045]")


def game_of(env_id: str) -> str | None:
    """The ROM that an id stands for, or None if it is no Atari game."""
    if env_id in FIRST_ROOM:
        return "montezuma_revenge"
    if match := _CERTAIN.fullmatch(env_id):
        return _snake_case(match[1] or match[2])
    if (match := _POSSIBLE.fullmatch(env_id)) and _snake_case(match[1]) in _installed_games():
        return _snake_case(match[1])
    return None


def facts(game: str, ram: np.ndarray) -> Arrays:
    """What the RAM [..., 128] says of the game's progress."""
    room = {"room": ram[..., ROOM_BYTE[game]]} if game in ROOM_BYTE else {}
    return room | ({"place": ram[..., _PLACE_BYTES[game]]} if game in _PLACE_BYTES else {})


def pool_task(game: str, settings: AtariSettings) -> tuple[str, dict[str, Any]]:
    """The same task as EnvPool names it, with none of its own defaults left in force."""
    return f"{_camel_case(game)}-v5", {
        "repeat_action_probability": settings.sticky,
        "frame_skip": settings.repeat,
        "img_height": settings.size,
        "img_width": settings.size,
        "noop_max": max(settings.max_noops, 1),  # it cannot do without one
        "use_fire_reset": settings.fire_on_reset,
        "full_action_space": settings.all_actions,
        "max_episode_steps": settings.max_steps,
        "stack_num": 1,
        "gray_scale": True,
        "use_inter_area_resize": True,
        "episodic_life": False,
        "reward_clip": False,
    }


class AtariEnv(gymnasium.Env):
    """One grey frame for each action. Stickiness is ours, since the emulator's cannot be replayed exactly."""

    def __init__(self, game: str, settings: AtariSettings, render_mode: str | None = None) -> None:
        ale_py = require("ale_py", "atari")
        if game not in (games := _installed_games()):
            raise InputError(f"There is no Atari game {_camel_case(game)!r}. {suggest(game, games)}")
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self.ale = ale_py.ALEInterface()
        self.ale.setInt("random_seed", 0)
        self.ale.setFloat("repeat_action_probability", 0.0)
        self.ale.loadROM(str(ale_py.roms.get_rom_path(game)))
        self.ale.reset_game()
        # A game must depend on its seed alone, not on what the last one left in the console.
        self._opening = self.ale.cloneState(include_rng=True)
        self._opening_screen = self.ale.getScreenRGB()
        self._actions = self.ale.getLegalActionSet() if settings.all_actions else self.ale.getMinimalActionSet()
        self._noop = ale_py.Action.NOOP
        self._fire = ale_py.Action.FIRE
        self._parse_state = ale_py.ALEState
        self._game = game
        self._settings = settings
        self.render_mode = render_mode
        self._screens = np.zeros((2, *self.ale.getScreenDims(), 3), np.uint8)
        self._needs_screens = True
        self._chosen = 0
        self.action_space = gymnasium.spaces.Discrete(len(self._actions))
        self.observation_space = gymnasium.spaces.Box(0, 255, (settings.size, settings.size, 1), np.uint8)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._steps = 0
        if options and "state" in options:
            return self._restore(options["state"])
        self.ale.restoreState(self._opening)
        noops = self.np_random.integers(1, self._settings.max_noops + 1) if self._settings.max_noops else 0
        presses = [self._noop] * noops + [self._fire] * (self._settings.fire_on_reset and self._fire in self._actions)
        for press in presses:
            self.ale.act(press)
        self._held = self._noop
        self._chosen = 0
        self._screens[:] = self.ale.getScreenRGB() if presses else self._opening_screen
        return self._observe()

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        settings = self._settings
        reward = 0.0
        self._chosen = action
        for frame, draw in enumerate(self.np_random.random(settings.repeat).tolist()):
            if draw >= settings.sticky:
                self._held = self._actions[action]
            reward += self.ale.act(self._held)
            if self._needs_screens and frame >= settings.repeat - 2:
                self.ale.getScreenRGB(self._screens[frame - settings.repeat])
        if settings.repeat == 1:
            self._screens[0] = self._screens[1]
        self._steps += 1
        observation, info = self._observe()
        over = self.ale.game_over(with_truncation=False)
        return observation, reward, over, self._steps >= settings.max_steps, info

    def save_state(self) -> np.ndarray:
        """For `reset(options={"state": ...})`. The emulator's own state lacks the joystick and the screen."""
        view = self._view(self.ale.getRAM()).tobytes()
        joystick = bytes([self._actions.index(self._held), self._chosen])
        return np.frombuffer(joystick + view + self.ale.cloneState(include_rng=True).serialize(), np.uint8)

    def render(self) -> Any:
        return self._screens[1].copy()

    def get_action_meanings(self) -> list[str]:
        return [action.name for action in self._actions]

    def _restore(self, state: np.ndarray) -> tuple[np.ndarray, dict]:
        space: Any = self.observation_space
        joystick, view, console = np.split(state, [2, 2 + math.prod(space.shape) * space.dtype.itemsize])
        self._held = self._actions[joystick[0]]
        self._chosen = int(joystick[1])
        self.ale.restoreState(self._parse_state(console.tobytes()))
        return view.copy().view(space.dtype).reshape(space.shape), self._info(self.ale.getRAM())

    def _observe(self) -> tuple[np.ndarray, dict]:
        ram = self.ale.getRAM()
        return self._view(ram), self._info(ram)

    def _view(self, ram: np.ndarray) -> np.ndarray:
        return grey_resized(self._screens[0], self._screens[1], self._settings.size)

    def _info(self, ram: np.ndarray) -> dict:
        return with_facts({"ram": ram, "lives": self.ale.lives()}, facts(self._game, ram))


def _installed_games() -> list[str]:
    try:
        return require("ale_py.roms", "atari").get_all_rom_ids()
    except InputError:
        return []


def _snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])|(?<=Toe)(?=3)", "_", name).lower().replace("3_d", "3d")


def _camel_case(game: str) -> str:
    return game.title().replace("_", "")
