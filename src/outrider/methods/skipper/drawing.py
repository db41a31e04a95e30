"""A plan, drawn over the picture of its grid."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from outrider.envs.states.space import StateSpace

_EDGE = (150, 165, 190)
_WAY = (40, 90, 200)
_CHECKPOINT = (45, 55, 75)
_TARGET = (170, 40, 190)


class Sketch(NamedTuple):
    vertices: np.ndarray
    """States; negative where absent."""
    edges: np.ndarray
    """[E, 2], as indices into them."""
    way: list[int]
    """The vertices that the plan passes; the second is the target."""
    facts: dict[str, float]


def draw(picture: np.ndarray, space: StateSpace, sketch: Sketch) -> np.ndarray:
    """Thin edges, the way thick, a dot on each checkpoint and a ring round the target."""
    size = np.array(picture.shape[:2])
    side = (size / space.shape).min()
    centres = space.centres(sketch.vertices.clip(0)) * size
    rows, columns = np.ogrid[: picture.shape[0], : picture.shape[1]]

    def line(start: np.ndarray, end: np.ndarray, width: int, colour: tuple[int, int, int]) -> None:
        points = np.linspace(start, end, int(np.abs(end - start).max()) + 2).astype(int)
        for offset in np.ndindex(width, width):
            picture[*(points + offset - width // 2).clip(0, size - 1).T] = colour

    def radius(centre: np.ndarray) -> np.ndarray:
        return np.hypot(rows - centre[0], columns - centre[1]) / side

    for source, target in np.unique(np.sort(sketch.edges), axis=0):
        line(centres[source], centres[target], 1, _EDGE)
    for source, target in pairwise(sketch.way):
        line(centres[source], centres[target], 3, _WAY)
    for centre in centres[1:][sketch.vertices[1:] >= 0]:
        picture[radius(centre) < 0.12] = _CHECKPOINT
    picture[np.abs(radius(centres[sketch.way[1]]) - 0.36) < 0.06] = _TARGET
    return picture
