"""One game of Crafter as one record, and the ways to look at it and change it."""

from typing import Any, TypeAlias

import numba
import numpy as np

from outrider.core.jit import kernel

SIDE = 64
CHUNK = 12
CHUNKS = 6
MATERIALS = (
    *("", "water", "grass", "stone", "path", "sand", "tree", "lava"),
    *("coal", "iron", "diamond", "table", "furnace"),
)
OUTSIDE, WATER, GRASS, STONE, PATH, SAND, TREE, LAVA, COAL, IRON, DIAMOND, TABLE, FURNACE = range(len(MATERIALS))
KINDS = ("", "player", "cow", "zombie", "skeleton", "arrow", "plant")
GONE, PLAYER, COW, ZOMBIE, SKELETON, ARROW, PLANT = range(len(KINDS))
VITALS = ("health", "food", "drink", "energy")
HEALTH, FOOD, DRINK, ENERGY = range(len(VITALS))
ITEMS = (
    *("sapling", "wood", "stone", "coal", "iron", "diamond"),
    *("wood_pickaxe", "stone_pickaxe", "iron_pickaxe", "wood_sword", "stone_sword", "iron_sword"),
)
MOST = 9
DIRECTIONS = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
ME = 1
"""The player's place among the beings. Place 0 stands for nobody."""

WALKABLE = 1 << GRASS | 1 << PATH | 1 << SAND
_FULL_HEALTH = np.array([0, 0, 3, 5, 3, 0, 1])

_BEING = np.dtype([(name, np.int64) for name in ("kind", "x", "y", "health", "timer", "dx", "dy")])
GAME = np.dtype(
    [
        ("ground", np.uint8, (SIDE, SIDE)),
        ("occupant", np.int16, (SIDE, SIDE)),
        ("beings", np.int64),  # rows in use, in the order of their creation, which is that of their turns
        ("chunks", np.int64, (CHUNKS * CHUNKS,)),  # those that anyone has entered, in that order
        ("entered", np.int64),
        ("held", np.int64, (len(VITALS) + len(ITEMS),)),
        ("achieved", np.int64),  # a bit for each achievement
        *((name, np.float64) for name in ("hunger", "thirst", "fatigue", "recovery", "daylight")),
        *((name, np.int64) for name in ("step", "asleep", "felt_health", "drawn")),
        ("twister", np.int64, (624,)),
    ]
)
Game: TypeAlias = Any
Beings: TypeAlias = Any
GAME_TYPE = numba.from_dtype(GAME)
BEINGS_TYPE = numba.from_dtype(_BEING)[::1]
"""For signatures, without which Numba compiles a function anew for each constant that it is called with."""

compiled = kernel()


def blank() -> tuple[np.ndarray, np.ndarray]:
    """A game, as an array of one, and room for its beings."""
    return np.zeros(1, GAME), np.zeros(SIDE * SIDE, _BEING)


@compiled
def _word(game: Game) -> int:
    """The Mersenne Twister behind NumPy's RandomState, which Numba cannot keep apart for each game."""
    words = game.twister
    if game.drawn == 624:
        for i in range(624):
            joined = words[i] & 0x80000000 | words[(i + 1) % 624] & 0x7FFFFFFF
            words[i] = words[(i + 397) % 624] ^ joined >> 1 ^ (joined & 1) * 0x9908B0DF
        game.drawn = 0
    word = words[game.drawn]
    game.drawn += 1
    word ^= word >> 11
    word ^= word << 7 & 0x9D2C5680
    word ^= word << 15 & 0xEFC60000
    return word ^ word >> 18


@compiled
def uniform(game: Game) -> float:
    high = _word(game) >> 5
    return (high * 2**26 + (_word(game) >> 6)) / 2.0**53


@kernel(numba.int64(GAME_TYPE, numba.int64))
def below(game: Game, count: int) -> int:
    """A whole number from 0, drawn by rejection as RandomState does."""
    mask = 0
    while mask < count - 1:
        mask = 2 * mask + 1
    drawn = count if mask else 0
    while drawn >= count:
        drawn = _word(game) & mask
    return drawn


@compiled
def ground_at(game: Game, x: int, y: int) -> int:
    return int(game.ground[x, y]) if 0 <= x < SIDE and 0 <= y < SIDE else OUTSIDE


@compiled
def occupant_at(game: Game, x: int, y: int) -> int:
    return int(game.occupant[x, y]) if 0 <= x < SIDE and 0 <= y < SIDE else 0


@compiled
def occupy(game: Game, x: int, y: int, index: int) -> None:
    game.occupant[x, y] = index
    chunk = x // CHUNK * CHUNKS + y // CHUNK
    for i in range(game.entered):
        if game.chunks[i] == chunk:
            return
    game.chunks[game.entered] = chunk
    game.entered += 1


@kernel(numba.void(GAME_TYPE, BEINGS_TYPE, *[numba.int64] * 3))
def spawn(game: Game, beings: Beings, kind: int, x: int, y: int) -> None:
    being = beings[game.beings]
    being.kind = kind
    being.x = x
    being.y = y
    being.health = _FULL_HEALTH[kind]
    being.timer = 0
    occupy(game, x, y, game.beings)
    game.beings += 1


@compiled
def remove(game: Game, being: Any) -> None:
    game.occupant[being.x, being.y] = 0
    being.kind = GONE
