"""A new world: its ground from simplex noise, and its first creatures."""

import math

import numpy as np

from outrider.core.imports import require
from outrider.envs.worlds.crafter import state as s
from outrider.envs.worlds.crafter.state import Beings, Game, compiled, spawn, uniform

# The package's public functions cost a Python call for each point, or start threads.
_simplex = require("opensimplex.internals", "crafter")
_noise = _simplex._noise3
_CENTRE = s.SIDE // 2
_TUNNEL = 99  # a path on which skeletons may start


def generate(games: np.ndarray, beings: Beings, seed: int) -> None:
    random = np.random.RandomState(seed)
    tables = _simplex._init(random.randint(0, 2**31 - 1))
    games[:] = np.zeros(1, s.GAME)
    _, games["twister"], games["drawn"], *_ = random.get_state()
    games["held"][0, : len(s.VITALS)] = games["felt_health"] = s.MOST
    games["beings"] = s.ME
    _fill(games, beings, *tables)
    beings["dx"][s.ME] = 0
    beings["dy"][s.ME] = 1


@compiled
def _fill(games: np.ndarray, beings: Beings, order: np.ndarray, gradients: np.ndarray) -> None:
    game = games[0]
    for x in range(s.SIDE):
        for y in range(s.SIDE):
            game.ground[x, y] = _material(game, x, y, order, gradients)
    spawn(game, beings, s.PLAYER, _CENTRE, _CENTRE)
    for x in range(s.SIDE):
        for y in range(s.SIDE):
            is_tunnel = game.ground[x, y] == _TUNNEL
            if is_tunnel:
                game.ground[x, y] = s.PATH
            if not s.WALKABLE >> game.ground[x, y] & 1:
                continue
            squared = (x - _CENTRE) ** 2 + (y - _CENTRE) ** 2
            if squared > 9 and game.ground[x, y] == s.GRASS and uniform(game) > 0.985:
                spawn(game, beings, s.COW, x, y)
            elif squared > 100 and uniform(game) > 0.993:
                spawn(game, beings, s.ZOMBIE, x, y)
            elif is_tunnel and uniform(game) > 0.95:
                spawn(game, beings, s.SKELETON, x, y)


@compiled
def _material(game: Game, x: int, y: int, order: np.ndarray, gradients: np.ndarray) -> int:
    def field(layer: float, scale: float) -> float:
        return _noise(x / scale, y / scale, layer, order, gradients)

    distance = math.sqrt((x - _CENTRE) ** 2 + (y - _CENTRE) ** 2)
    clearing = 1 / (1 + math.exp(-(4 - distance + 2 * field(8.0, 3))))
    if clearing > 0.5:
        return s.GRASS
    wetness = field(3.0, 15) + 0.15 * field(3.0, 5) + 0.1 - 2 * clearing
    height = (field(0.0, 15) + 0.3 * field(0.0, 5)) / 1.3 - (4 * clearing + 0.3 * wetness)
    if height <= 0.15:
        if 0.25 < wetness <= 0.35 and field(4.0, 9) > -0.2:
            return s.SAND
        if wetness > 0.3:
            return s.WATER
        return s.TREE if field(5.0, 7) > 0 and uniform(game) > 0.8 else s.GRASS
    if height > 0.3 and field(6.0, 7) > 0.15:
        return s.PATH
    for along, across in ((2.0 * x, y / 5), (x / 5, 2.0 * y)):
        if _noise(along / 3, across / 3, 7.0, order, gradients) > 0.4:
            return _TUNNEL
    if field(1.0, 8) > 0 and uniform(game) > 0.85:
        return s.COAL
    if field(2.0, 6) > 0.4 and uniform(game) > 0.75:
        return s.IRON
    if height > 0.18 and uniform(game) > 0.994:
        return s.DIAMOND
    return s.LAVA if height > 0.3 and field(6.0, 5) > 0.35 else s.STONE
