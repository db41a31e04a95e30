"""The first room of Montezuma's Revenge, on the real emulator and from the game's real start."""

from typing import Any

import gymnasium
import numpy as np

from outrider.core.errors import InputError
from outrider.core.settings import overlay
from outrider.envs.backends.atari import MONTEZUMA_PLACE, AtariEnv
from outrider.envs.settings import AtariSettings
from outrider.ops.pixels import bilinear

# Places in the RAM. Y grows upward. OBJECTS has a bit for each door that is still shut.
ROOM, X, Y = MONTEZUMA_PLACE
SKULL = 47
SKULL_HEADING = 51
HEADING = 52
POSE = 53
DEATH_TIMER = 55
INVENTORY = 65
OBJECTS = 66
ENEMIES = 67
JUMP = 86
FALL = 88
KEY = 2
RIGHT_DOOR = 4
LEFT_DOOR = 8
HAS_SKULL = 2
NO_JUMP = 255
FLOOR = 148
PLATFORM = 235

BOXES = {
    "right_ladder": np.s_[68:71, 69:73],
    "left_ladder": np.s_[68:71, 11:15],
    "key": np.s_[41:45, 7:11],
    "right_door": np.s_[20:35, 70:73],
}
"""Rows and columns of the 84x84 screen, from Le et al. 2018, arXiv 1803.00590."""
_CHANGED_PIXELS = 10
_PLAYER_COLOUR = (200, 72, 72)
_PLATFORM_PIXEL = (33, 42)

_ACTIONS = (0, 1, 2, 3, 4, 5, 11, 12)
_SKULL_OFFSET = 33
_SKULL_REACH = 24
_KNOTS = {
    "x": np.arange(0, 156, 4),
    "y": np.arange(FLOOR, 256, 4),
    "skull": np.arange(-32, 33, 4),
    "jump": np.arange(0, 17, 4),
}


class MontezumaRoom(AtariEnv):
    """Eight actions: no-op, jump, up, right, left, down, jump right, jump left. Opening a door ends an episode.

    `view` is `pixels`, or `ram` for `features`. With `boxes`, the info has `box/NAME` for each pixel detector.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(
        self, atari: Any = None, render_mode: str | None = None, view: str = "pixels", boxes: bool = False
    ) -> None:
        if view not in ("pixels", "ram"):
            raise InputError(f"MontezumaRoom's view must be pixels or ram, not {view!r}.")
        settings = atari if isinstance(atari, AtariSettings) else overlay(AtariSettings(), atari or {})
        super().__init__("montezuma_revenge", settings, render_mode)
        if not settings.all_actions:
            self._actions = [self._actions[index] for index in _ACTIONS]
        self.action_space = gymnasium.spaces.Discrete(len(self._actions))
        self._sees_pixels = view == "pixels"
        self._has_boxes = boxes
        self._needs_screens = self._sees_pixels or render_mode is not None
        if not self._sees_pixels:
            self.observation_space = gymnasium.spaces.Box(0, 1, self._observe()[0].shape, np.float32)
        self._first_screen = self._grey()
        self._centroid = np.zeros(2)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        self._centroid = np.zeros(2)
        self._was_open = False
        return super().reset(seed=seed, options=options)

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        observation, reward, over, truncated, info = super().step(action)
        ram = info["ram"]
        is_open = ram[ROOM] == 1 and ram[OBJECTS] & (RIGHT_DOOR | LEFT_DOOR) != RIGHT_DOOR | LEFT_DOOR
        if self._has_boxes:  # the screen shows the door open only a step later
            is_open, self._was_open = self._was_open, is_open
        info |= {"success": is_open, "cell": cell(ram)} | (self._boxes() if self._has_boxes else {})
        return observation, reward, bool(over or is_open), truncated, info

    def _view(self, ram: np.ndarray) -> np.ndarray:
        if self._sees_pixels:
            return super()._view(ram)
        return np.concatenate([features(ram), np.arange(len(self._actions)) == self._chosen], dtype=np.float32)

    def _grey(self) -> np.ndarray:
        return bilinear(self.ale.getScreenGrayscale(), 84)

    def _boxes(self) -> dict[str, bool]:
        changed = self._grey() != self._first_screen
        fired = {f"box/{name}": bool(changed[box].sum() >= _CHANGED_PIXELS) for name, box in BOXES.items()}
        if len(player := np.argwhere(bilinear(self.ale.getScreenRGB(), 84) == _PLAYER_COLOUR)):
            self._centroid = player[:, :2].mean(axis=0)
        return fired | {"box/platform": bool((np.abs(self._centroid - _PLATFORM_PIXEL) <= 2).all())}


def features(ram: np.ndarray) -> np.ndarray:
    """The player's place and motion, and the skull's distance by its heading while it is near. Nothing of the key."""
    byte = ram.tolist()
    skull = _soft_one_hot("skull", distance) if (distance := _skull_distance(byte)) is not None else _NO_SKULL
    return np.concatenate(
        [
            _soft_one_hot("x", byte[X]),
            _soft_one_hot("y", byte[Y]),
            *((skull, _NO_SKULL) if byte[SKULL_HEADING] else (_NO_SKULL, skull)),
            _soft_one_hot("jump", byte[JUMP]),
            [byte[FALL] > 0, *(byte[HEADING] >> bit & 1 for bit in (6, 7))],
            np.arange(2, 20, 2) == byte[POSE],
        ]
    )


def cell(ram: np.ndarray) -> int:
    """A square of 8 pixels and the skull's side of it. In the air it is -1: no place to start from."""
    byte = ram.tolist()
    if byte[JUMP] != NO_JUMP or byte[FALL] or byte[DEATH_TIMER]:
        return -1
    distance = _skull_distance(byte)
    return (byte[X] // 8 * 32 + byte[Y] // 8) * 3 + (0 if distance is None else 1 + (distance > 0))


_NO_SKULL = np.zeros(len(_KNOTS["skull"]))


def _skull_distance(byte: list[int]) -> int | None:
    distance = byte[SKULL] + _SKULL_OFFSET - byte[X]
    is_near = byte[Y] < FLOOR + _SKULL_REACH and abs(distance) < _KNOTS["skull"][-1] + 4
    return distance if byte[ENEMIES] & HAS_SKULL and is_near else None


def _soft_one_hot(name: str, value: int) -> np.ndarray:
    """Shared between the two nearest knots; all zeros far outside them."""
    return np.maximum(1 - np.abs(_KNOTS[name] - value) / 4, 0)
