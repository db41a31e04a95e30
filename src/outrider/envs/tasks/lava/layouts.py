"""Where layouts come from: the benchmark's generator, or the user's file."""

import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from outrider.core.config_files import read_text
from outrider.core.errors import InputError
from outrider.envs.states.oracle import Oracle
from outrider.envs.tasks.lava.board import AGENT, FLOOR, GOAL, KEY, LAVA, Board

Place = tuple[int, int]
_MAX_CARVINGS = 2_000
_SIGNS = {".": FLOOR, "#": LAVA, "L": LAVA, "G": GOAL, "S": AGENT, "K": KEY}


class Layout(NamedTuple):
    cells: np.ndarray
    start: int
    """The fixed start, as a state."""


def generate(board: Board, low: float, high: float, rng: np.random.Generator) -> Layout:
    """A layout whose share of lava, between the outer columns, is from `low` to `high`.

    The draws are in the original's order, so that its layouts can be rebuilt from their seeds.
    """
    size = board.size
    budget = int((size * size - 2 * size) * rng.uniform(low, high))
    heading = int(rng.integers(0, 4))
    column = 0 if rng.random() <= 0.5 else size - 1
    start = (column, int(rng.integers(0, size)))
    goal = (size - 1 - column, int(rng.integers(0, size)))
    keys = [(int(rng.integers(1, size - 1)), int(rng.integers(1, size - 1)))] if board.has_key else []
    for _ in range(_MAX_CARVINGS):
        cells = np.full((size, size), FLOOR, np.uint8)
        cells[1:-1] = LAVA
        for end in (*keys, goal):
            _carve(cells, start, end, rng)
        lava = np.flatnonzero(cells == LAVA)
        if len(lava) > budget:
            cells.flat[rng.permutation(lava)[: len(lava) - budget]] = FLOOR
            cells[goal] = GOAL
            for key in keys:
                cells[key] = KEY
            return Layout(cells.ravel(), (start[0] * size + start[1]) * board.headings + heading % board.headings)
    raise InputError(f"No way across a grid of size {size} leaves room for {budget} lava cells. Lower the difficulty.")


def _carve(cells: np.ndarray, start: Place, end: Place, rng: np.random.Generator) -> None:
    """Clears a wandering route. With no sign to oppose, a stray move is always negative: that defines the benchmark."""
    x, y = start
    last = len(cells) - 1
    while True:
        dx, dy = (end[0] > x) - (end[0] < x), (end[1] > y) - (end[1] < y)
        toward = [move for move in ((dx, 0), (0, dy)) if any(move)]
        stray = [(-1, 0)] if not dx else [(0, -1)] if not dy else [(-dx, 0), (0, -dy)]
        for _ in range(rng.integers(1, 4)):
            moves = toward if rng.random() > 0.35 else stray
            move = moves[rng.integers(0, 2) if len(moves) == 2 else 0]
            x, y = min(max(x + move[0], 0), last), min(max(y + move[1], 0), last)
            cells[x, y] = FLOOR
            if (x, y) == end:
                return


def read_layouts(path: Path, board: Board) -> list[Layout]:
    """Grids of `.`, `#`, `S`, `G` and `K` as the picture shows them, with blank lines between."""
    lines = enumerate(("".join(line.split()).upper() for line in read_text(path).split("\n")), start=1)
    blocks = [list(block) for is_filled, block in itertools.groupby(lines, lambda line: bool(line[1])) if is_filled]
    if not blocks:
        raise InputError(f"{path} holds no layout.")
    return [_parse(block, board, path) for block in blocks]


def _parse(block: list[tuple[int, str]], board: Board, path: Path) -> Layout:
    size = board.size
    where = f"{path}, the layout at line {block[0][0]}"
    for number, line in block:
        if unknown := [sign for sign in line if sign not in _SIGNS]:
            raise InputError(
                f"{path}, line {number}: {unknown[0]!r} is none of . (floor), # (lava), S (start), G (goal), K (key)."
            )
        if len(line) != size:
            raise InputError(f"{path}, line {number}: {len(line)} cells, but env.kwargs.size is {size}.")
    if len(block) != size:
        raise InputError(f"{where}: {len(block)} rows, but env.kwargs.size is {size}. A blank line ends a layout.")
    cells = np.rot90(np.array([[_SIGNS[sign] for sign in line] for _, line in block], np.uint8), -1).flatten()
    for sign, wanted in (("S", 1), ("G", 1), ("K", int(board.has_key))):
        if (found := (cells == _SIGNS[sign]).sum()) != wanted:
            raise InputError(f"{where}: version {board.version} needs {wanted} of {sign}, and there are {found}.")
    start = int((cells == AGENT).argmax()) * board.headings
    cells[cells == AGENT] = FLOOR
    if not Oracle(board, cells, canonical=True).reachable(start)[board.goal(cells)]:
        raise InputError(f"{where}: lava cuts the start off from the {'key or the ' * board.has_key}goal.")
    return Layout(cells, start)
