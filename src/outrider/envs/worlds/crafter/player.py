"""One step of the game, which starts with the player's turn; and what the player then sees."""

import math

import numpy as np

from outrider.envs.worlds.crafter import creatures
from outrider.envs.worlds.crafter import state as s
from outrider.envs.worlds.crafter.achievements import ACHIEVEMENTS
from outrider.envs.worlds.crafter.state import Beings, Game, compiled, ground_at, occupant_at

ACTIONS = (
    *("noop", "move_left", "move_right", "move_up", "move_down", "do", "sleep"),
    *("place_stone", "place_table", "place_furnace", "place_plant"),
    *(f"make_{item}" for item in s.ITEMS[6:]),
)
_DO = 5
_SLEEP = 6
_PLACE = 7
_MAKE = 11
_BEATEN = len(ACTIONS) - s.COW
_WAKE_UP = ACHIEVEMENTS.index("wake_up")
_SAPLING, _WOOD, _STONE, _COAL, _IRON, _DIAMOND, _PICKAXES = range(len(s.VITALS), len(s.VITALS) + 7)
_SWORDS = _PICKAXES + 3

# By material: what it gives, what that needs (0 for nothing), what it leaves, and the achievement.
_YIELDS = np.zeros((len(s.MATERIALS), 4), np.int64)
_YIELDS[s.WATER] = s.DRINK, 0, s.WATER, 0
_YIELDS[s.GRASS] = _SAPLING, 0, s.GRASS, 1
_YIELDS[s.TREE] = _WOOD, 0, s.GRASS, 2
_YIELDS[s.STONE] = _STONE, _PICKAXES, s.PATH, 3
_YIELDS[s.COAL] = _COAL, _PICKAXES, s.PATH, 4
_YIELDS[s.IRON] = _IRON, _PICKAXES + 1, s.PATH, 5
_YIELDS[s.DIAMOND] = _DIAMOND, _PICKAXES + 2, s.PATH, 6
# By action: what it uses, how many, the grounds that take it, and what they become.
_PLACINGS = np.array(
    [
        (_STONE, 1, s.WALKABLE | 1 << s.WATER | 1 << s.LAVA, s.STONE),
        (_WOOD, 2, s.WALKABLE, s.TABLE),
        (_STONE, 4, s.WALKABLE, s.FURNACE),
        (_SAPLING, 1, 1 << s.GRASS, s.GRASS),
    ]
)
# By grade of pickaxe or sword: the wood, stone, coal and iron that it uses.
_COSTS = np.array([(1, 0, 0, 0), (1, 1, 0, 0), (1, 0, 1, 1)])

COLUMNS = 9
ROWS = 7
_CHANNELS = len(s.MATERIALS) - 1 + len(s.KINDS) - s.COW
_CELLS = COLUMNS * ROWS * _CHANNELS
VIEW_SIZE = _CELLS + len(s.VITALS) + 6


def daylight(step: int) -> float:
    return 1 - abs(math.cos(math.pi * (step / 300 % 1 + 0.3))) ** 3


@compiled
def advance(games: np.ndarray, beings: Beings, action: int, light: float) -> tuple[float, bool]:
    """The game's reward, and whether the player is dead."""
    game = games[0]
    player = beings[s.ME]
    health = game.held[s.HEALTH]
    achieved = game.achieved
    present = game.beings
    game.step += 1
    game.daylight = light
    _act(game, beings, action)
    _live(game)
    for index in range(s.ME + 1, present):
        if creatures.distance(beings[index], player) < 18:
            creatures.take_turn(game, beings, index)
    if game.step % 10 == 0:
        creatures.balance(game, beings)
    return (game.held[s.HEALTH] - health) / 10 + (game.achieved != achieved), game.held[s.HEALTH] <= 0


@compiled
def observe(games: np.ndarray, beings: Beings, view: np.ndarray, inventory: np.ndarray) -> None:
    """Fills blank arrays. The view is the cells of the picture, one-hot, then vitals, facing, daylight and sleep."""
    game = games[0]
    player = beings[s.ME]
    for row in range(ROWS):
        for column in range(COLUMNS):
            x, y = player.x + column - COLUMNS // 2, player.y + row - ROWS // 2
            cell = (row * COLUMNS + column) * _CHANNELS
            ground = ground_at(game, x, y)
            kind = beings[occupant_at(game, x, y)].kind
            if ground:
                view[cell + ground - 1] = 1
            if kind >= s.COW:
                view[cell + s.FURNACE + kind - s.COW] = 1
    for i in range(4):
        view[_CELLS + i] = game.held[i] / s.MOST
        view[_CELLS + 4 + i] = player.dx == s.DIRECTIONS[i, 0] and player.dy == s.DIRECTIONS[i, 1]
    view[-2] = game.daylight
    view[-1] = game.asleep
    for i in range(len(inventory) - 2):
        inventory[i] = game.held[_SAPLING + i]
    inventory[-2], inventory[-1] = _benches(game, beings)


@compiled
def _benches(game: Game, beings: Beings) -> tuple[int, int]:
    """The tables and furnaces in reach. As in the package, none is from the map's first row or column."""
    player = beings[s.ME]
    tables = 0
    furnaces = 0
    for cell in range(9 if player.x and player.y else 0):
        ground = ground_at(game, player.x + cell // 3 - 1, player.y + cell % 3 - 1)
        tables += ground == s.TABLE
        furnaces += ground == s.FURNACE
    return tables, furnaces


@compiled
def _act(game: Game, beings: Beings, action: int) -> None:
    player = beings[s.ME]
    held = game.held
    x, y = player.x + player.dx, player.y + player.dy
    ground = ground_at(game, x, y)
    faced = occupant_at(game, x, y)
    if game.asleep:
        if held[s.ENERGY] < s.MOST:
            return
        game.asleep = 0
        game.achieved |= 1 << _WAKE_UP
    if 0 < action < _DO:
        player.dx = s.DIRECTIONS[action - 1, 0]
        player.dy = s.DIRECTIONS[action - 1, 1]
        creatures.move(game, player, (player.dx, player.dy))
        if game.ground[player.x, player.y] == s.LAVA:
            held[s.HEALTH] = 0
    elif action == _DO and faced:
        _strike(game, beings, faced)
    elif action == _DO and _YIELDS[ground, 0] and (not _YIELDS[ground, 1] or held[_YIELDS[ground, 1]]):
        game.ground[x, y] = _YIELDS[ground, 2]
        if ground == s.WATER:
            game.thirst = 0
        if s.uniform(game) <= (0.1 if ground == s.GRASS else 1.0):
            held[_YIELDS[ground, 0]] += 1
            game.achieved |= 1 << _YIELDS[ground, 3]
    elif action == _SLEEP:
        game.asleep = held[s.ENERGY] < s.MOST
    elif _PLACE <= action < _MAKE:
        row = action - _PLACE
        if not faced and _PLACINGS[row, 2] >> ground & 1 and held[_PLACINGS[row, 0]] >= _PLACINGS[row, 1]:
            held[_PLACINGS[row, 0]] -= _PLACINGS[row, 1]
            game.ground[x, y] = _PLACINGS[row, 3]
            game.achieved |= 1 << action
            if _PLACINGS[row, 0] == _SAPLING:
                s.spawn(game, beings, s.PLANT, x, y)
    elif action >= _MAKE:
        _make(game, beings, action)


@compiled
def _strike(game: Game, beings: Beings, index: int) -> None:
    being = beings[index]
    held = game.held
    if being.kind == s.PLANT and being.timer > creatures.RIPE_AFTER:
        being.timer = 0
        held[s.FOOD] += 4
        game.achieved |= 1 << _BEATEN + s.PLANT
    elif being.kind <= s.SKELETON:
        being.health -= 5 if held[_SWORDS + 2] else 3 if held[_SWORDS + 1] else 2 if held[_SWORDS] else 1
        if being.health <= 0:
            game.achieved |= 1 << _BEATEN + being.kind
            if being.kind == s.COW:
                held[s.FOOD] += 6
                game.hunger = 0


@compiled
def _make(game: Game, beings: Beings, action: int) -> None:
    grade = (action - _MAKE) % 3
    tables, furnaces = _benches(game, beings)
    if not tables or (grade == 2 and not furnaces):
        return
    for i in range(4):
        if game.held[_WOOD + i] < _COSTS[grade, i]:
            return
    for i in range(4):
        game.held[_WOOD + i] -= _COSTS[grade, i]
    game.held[_PICKAXES + action - _MAKE] += 1
    game.achieved |= 1 << action


@compiled
def _live(game: Game) -> None:
    """Needs grow, and health follows them."""
    held = game.held
    pace = 0.5 if game.asleep else 1.0
    game.hunger += pace
    game.thirst += pace
    game.fatigue = min(game.fatigue - 1, 0) if game.asleep else game.fatigue + 1
    if game.hunger > 25:
        game.hunger = 0
        held[s.FOOD] = held[s.FOOD] - 1
    if game.thirst > 20:
        game.thirst = 0
        held[s.DRINK] = held[s.DRINK] - 1
    if not -10 <= game.fatigue <= 30:
        held[s.ENERGY] += 1 if game.fatigue < 0 else -1
        game.fatigue = 0
    is_well = held[s.FOOD] > 0 and held[s.DRINK] > 0 and (held[s.ENERGY] > 0 or game.asleep > 0)
    game.recovery += 1 / pace if is_well else -pace
    if not -15 <= game.recovery <= 25:
        held[s.HEALTH] += 1 if game.recovery > 0 else -1
        game.recovery = 0
    for i in range(len(held)):
        held[i] = max(0, min(held[i], s.MOST))
    if held[s.HEALTH] < game.felt_health:
        game.asleep = 0
    game.felt_health = held[s.HEALTH]
