"""What the gridworlds share. Grids are indexed [x, y]."""

from collections.abc import Iterable, Sequence

import numpy as np

from outrider.core.spec import ActionSpec, ObsSpec, Spec
from outrider.envs.spaces import PLAIN

Colour = tuple[int, int, int]
FLOOR = (225, 235, 242)
WALL = (45, 55, 75)
GOAL = (60, 170, 95)
KEY = (240, 190, 50)
AGENT = (215, 60, 60)
_CELL = 32


def vector_spec(width: int, actions: int) -> Spec:
    return Spec({PLAIN: ObsSpec("vector", (width,))}, ActionSpec("discrete", (actions,)))


def columns(*parts: np.ndarray) -> np.ndarray:
    return np.column_stack(parts).astype(np.float32)


def is_connected(blocked: np.ndarray, start: tuple[int, int], end: tuple[int, int]) -> bool:
    unseen = {(x, y) for x, y in np.argwhere(~blocked).tolist()} - {start}
    frontier = [start]
    while frontier:
        x, y = frontier.pop()
        if (x, y) == end:
            return True
        reached = unseen & {(x + 1, y), (x - 1, y), (x, y + 1), (x, y - 1)}
        unseen -= reached
        frontier += reached
    return False


def picture(
    blocked: np.ndarray,
    places: Iterable[tuple[Sequence[int], Colour]],
    agent: Sequence[int],
    facing: np.ndarray | None = None,
) -> np.ndarray:
    """x runs to the right and y upwards. An agent that is `facing` some (dx, dy) gets an eye on that side."""
    cells = np.where(blocked[..., None], WALL, FLOOR).astype(np.uint8)
    for (x, y), colour in places:
        cells[x, y] = colour
    pixels = cells.repeat(_CELL, axis=0).repeat(_CELL, axis=1)
    pixels[::_CELL] = pixels[:, ::_CELL] = 160
    across, up = np.ogrid[: pixels.shape[0], : pixels.shape[1]]
    distance = np.hypot(across - (agent[0] + 0.5) * _CELL, up - (agent[1] + 0.5) * _CELL)
    pixels[distance < 0.3 * _CELL] = AGENT
    if facing is not None:
        eye = (np.array(agent) + 0.5 + 0.17 * facing) * _CELL
        pixels[np.hypot(across - eye[0], up - eye[1]) < 0.1 * _CELL] = 255
    return np.ascontiguousarray(np.rot90(pixels))
