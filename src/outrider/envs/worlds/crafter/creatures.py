"""The turns of everyone but the player, and their coming and going."""

from typing import Any

import numba

from outrider.core.jit import kernel
from outrider.envs.worlds.crafter import state as s
from outrider.envs.worlds.crafter.state import Beings, Game, below, compiled, ground_at, occupant_at, remove, uniform

RIPE_AFTER = 300
_FLYABLE = s.WALKABLE | 1 << s.WATER | 1 << s.LAVA


@compiled
def distance(one: Any, other: Any) -> int:
    return abs(one.x - other.x) + abs(one.y - other.y)


@compiled
def move(game: Game, being: Any, way: tuple[int, int]) -> bool:
    """Whether the way was free. One who has just died still takes its turn, but stays where it fell."""
    allowed = _FLYABLE if being.kind == s.ARROW else s.WALKABLE | (being.kind == s.PLAYER) << s.LAVA
    x, y = being.x + way[0], being.y + way[1]
    if occupant_at(game, x, y) or not allowed >> ground_at(game, x, y) & 1:
        return False
    if being.kind != s.GONE:
        s.occupy(game, x, y, occupant_at(game, being.x, being.y))
        game.occupant[being.x, being.y] = 0
        being.x = x
        being.y = y
    return True


@compiled
def take_turn(game: Game, beings: Beings, index: int) -> None:
    being = beings[index]
    player = beings[s.ME]
    kind = being.kind
    if s.COW <= kind <= s.SKELETON and being.health <= 0:
        remove(game, being)
    if kind == s.COW and uniform(game) < 0.5:
        move(game, being, _anywhere(game))
    elif kind == s.ZOMBIE:
        _hunt(game, being, player)
    elif kind == s.SKELETON:
        _snipe(game, beings, being)
    elif kind == s.ARROW:
        _fly(game, beings, being)
    elif kind == s.PLANT:
        being.timer += 1
        is_trampled = False
        for way in range(4):
            neighbour = occupant_at(game, being.x + s.DIRECTIONS[way, 0], being.y + s.DIRECTIONS[way, 1])
            is_trampled |= s.COW <= beings[neighbour].kind <= s.SKELETON
        if is_trampled or being.health <= 0:
            remove(game, being)


@compiled
def balance(game: Game, beings: Beings) -> None:
    """Brings each chunk's creatures toward their usual numbers, then closes the gaps among the beings."""
    dark = 3.5 - 3 * game.daylight
    # Kind, home ground, room needed, fewest, most, least distance to come and to go, chance to come and to go.
    habits = (
        (s.ZOMBIE, s.GRASS, 50, int(dark), int(dark), 6, 0, 0.3, 0.4),
        (s.SKELETON, s.PATH, 6, 1, 2, 7, 7, 0.1, 0.1),
        (s.COW, s.GRASS, 30, 1, int(1.5 + game.daylight), 5, 5, 0.01, 0.1),
    )
    player = beings[s.ME]
    for turn in range(game.entered):
        chunk = game.chunks[turn]
        for kind, home, room, fewest, most, come_from, go_from, comes, goes in habits:
            count = _search(game, beings, chunk, -kind, -1)
            space = _search(game, beings, chunk, home, -1) if count < fewest else 0
            if space >= room:
                if uniform(game) < comes:
                    x, y = divmod(_search(game, beings, chunk, home, below(game, space)), s.SIDE)
                    if not game.occupant[x, y] and abs(x - player.x) + abs(y - player.y) >= come_from:
                        s.spawn(game, beings, kind, x, y)
            elif count > most and uniform(game) < goes:
                # The package draws from a set, in the order of memory addresses. Here the order is that of places.
                x, y = divmod(_search(game, beings, chunk, -kind, below(game, count)), s.SIDE)
                if abs(x - player.x) + abs(y - player.y) >= go_from:
                    remove(game, beings[game.occupant[x, y]])
    kept = s.ME
    for index in range(s.ME, game.beings):
        if beings[index].kind != s.GONE:
            beings[kept] = beings[index]
            game.occupant[beings[kept].x, beings[kept].y] = kept
            kept += 1
    game.beings = kept


@kernel(numba.int64(s.GAME_TYPE, s.BEINGS_TYPE, *[numba.int64] * 3))
def _search(game: Game, beings: Beings, chunk: int, sought: int, nth: int) -> int:
    """The place of a chunk's nth cell of a material, or of minus a kind. If there is no nth, their number."""
    left = chunk // s.CHUNKS * s.CHUNK
    top = chunk % s.CHUNKS * s.CHUNK
    count = 0
    ground = game.ground
    occupant = game.occupant
    for x in range(left, min(left + s.CHUNK, s.SIDE)):
        for y in range(top, min(top + s.CHUNK, s.SIDE)):
            if ground[x, y] == sought if sought > 0 else beings[occupant[x, y]].kind == -sought:
                if count == nth:
                    return x * s.SIDE + y
                count += 1
    return count


@compiled
def _anywhere(game: Game) -> tuple[int, int]:
    way = below(game, 4)
    return s.DIRECTIONS[way, 0], s.DIRECTIONS[way, 1]


@compiled
def _toward(being: Any, player: Any, by_long_side: bool) -> tuple[int, int]:
    dx, dy = player.x - being.x, player.y - being.y
    is_sideways = (abs(dx) > abs(dy)) == by_long_side
    return is_sideways * max(-1, min(dx, 1)), (not is_sideways) * max(-1, min(dy, 1))


@compiled
def _hunt(game: Game, zombie: Any, player: Any) -> None:
    has_scent = distance(zombie, player) <= 8 and uniform(game) < 0.9
    move(game, zombie, _toward(zombie, player, uniform(game) < 0.8) if has_scent else _anywhere(game))
    if distance(zombie, player) <= 1:
        if not zombie.timer:
            game.held[s.HEALTH] = max(game.held[s.HEALTH] - (7 if game.asleep else 2), 0)
        zombie.timer = (zombie.timer - 1) % 6


@compiled
def _snipe(game: Game, beings: Beings, skeleton: Any) -> None:
    player = beings[s.ME]
    skeleton.timer, gap = max(skeleton.timer - 1, 0), distance(skeleton, player)
    if gap <= 3:
        dx, dy = _toward(skeleton, player, uniform(game) < 0.6)
        if move(game, skeleton, (-dx, -dy)):
            return
    if gap <= 5 and uniform(game) < 0.5:
        dx, dy = _toward(skeleton, player, True)
        x, y = skeleton.x + dx, skeleton.y + dy
        if not skeleton.timer and (dx or dy) and not occupant_at(game, x, y) and _FLYABLE >> ground_at(game, x, y) & 1:
            s.spawn(game, beings, s.ARROW, x, y)
            arrow = beings[game.beings - 1]
            arrow.dx = dx
            arrow.dy = dy
            skeleton.timer = 4
    elif gap <= 8 and uniform(game) < 0.3:
        move(game, skeleton, _toward(skeleton, player, uniform(game) < 0.6))
    elif uniform(game) < 0.2:
        move(game, skeleton, _anywhere(game))


@compiled
def _fly(game: Game, beings: Beings, arrow: Any) -> None:
    if move(game, arrow, (arrow.dx, arrow.dy)):
        return
    remove(game, arrow)
    x, y = arrow.x + arrow.dx, arrow.y + arrow.dy
    hit = occupant_at(game, x, y)
    if hit == s.ME:
        game.held[s.HEALTH] = max(game.held[s.HEALTH] - 2, 0)
    elif hit:
        beings[hit].health -= 2
    elif ground_at(game, x, y) >= s.TABLE:
        game.ground[x, y] = s.PATH
