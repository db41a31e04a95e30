"""The sub-goals that ship, and finding a set by its name."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from outrider.core.errors import InputError, suggest
from outrider.core.imports import names_code, resolve
from outrider.core.step import Step
from outrider.envs.backends import montezuma as game
from outrider.methods.subgoals.goals import SubGoal, SymbolicMove, chain

# MiniGrid's codes
_KEY = 5
_DOOR = 4
_OPEN = 0
# Places in its 7x7 view
_HELD = (3, 6)
_AHEAD = (3, 5)

_MONTEZUMA = ("right ladder", "past the skull", "key", "left ladder", "right ladder again", "platform", "right door")
_PLACES = ("platform", "right ladder", "past the skull", "key", "left ladder", "door")
_ROUTE = (*_PLACES[:5], "right ladder", "platform", "door")


def doorkey() -> list[SubGoal]:
    """Key and door are read from the agent's own view."""
    return [
        SubGoal("key", lambda step: step.obs["image"][:, *_HELD, 0] == _KEY),
        SubGoal("door", lambda step: (step.obs["image"][:, *_AHEAD, ::2] == (_DOOR, _OPEN)).all(axis=1)),
        SubGoal("goal", lambda step: step.reward > 0),
    ]


def montezuma() -> list[SubGoal]:
    """Read from the RAM. The first room's two doors pay the same, so the last test is of the door itself."""

    def standing(y: int, left: int, right: int, key: int = 0) -> Callable[[list[int]], bool]:
        return lambda ram: ram[game.Y] == y and left <= ram[game.X] <= right and ram[game.INVENTORY] & key == key

    def test(rule: Callable[[list[int]], Any]) -> Callable[[Step], np.ndarray]:
        return lambda step: np.array(
            [ram[game.ROOM] == 1 and not ram[game.DEATH_TIMER] and rule(ram) for ram in step.info["ram"].tolist()], bool
        )

    rules = [
        standing(game.FLOOR, 128, 138),
        standing(game.FLOOR, 16, 26),
        lambda ram: ram[game.INVENTORY] & game.KEY,
        standing(game.FLOOR, 16, 26, game.KEY),
        standing(game.FLOOR, 128, 138, game.KEY),
        standing(game.PLATFORM, 72, 82, game.KEY),
        lambda ram: not ram[game.OBJECTS] & game.RIGHT_DOOR,
    ]
    return [SubGoal(name, test(rule)) for name, rule in zip(_MONTEZUMA, rules, strict=True)]


def montezuma_key() -> list[SubGoal]:
    return montezuma()[: _MONTEZUMA.index("key") + 1]


def montezuma_boxes() -> list[SubGoal]:
    """The originals' pixel detectors, which `MontezumaRoom` runs if it is made with `boxes`."""

    def test(box: str) -> Callable[[Step], np.ndarray]:
        return lambda step: step.info[f"box/{box}"]

    boxes = ("right_ladder", "left_ladder", "key", "left_ladder", "right_ladder", "platform", "right_door")
    return [SubGoal(name, test(box)) for name, box in zip(_MONTEZUMA, boxes, strict=True)]


def montezuma_moves() -> list[SymbolicMove]:
    """SDRL's model: a state is (place, has the key). Only the seven moves of the route have controllers."""
    route = {(_ROUTE[i], i > 2, _ROUTE[i + 1]): name for i, name in enumerate(_MONTEZUMA)}
    moves = []
    for source, has_key, target in product(_PLACES, (False, True), _PLACES):
        is_forbidden = (
            source == target
            or (source == "door" and has_key)
            or (source, target) == ("past the skull", "platform")
            or (source, has_key, target) in (("right ladder", True, "past the skull"), ("platform", False, "door"))
        )
        if not is_forbidden:
            subgoal = route.get((source, has_key, target))
            reward = {"key": 100.0, "right door": 300.0}.get(subgoal or "", 0.0)
            moves.append(SymbolicMove((source, has_key), (target, has_key or target == "key"), subgoal, reward))
    return moves


SETS = {"doorkey": doorkey, "montezuma": montezuma, "montezuma-key": montezuma_key, "montezuma-boxes": montezuma_boxes}


def find_goals(name: str) -> list[SubGoal]:
    if not name:
        raise InputError(f"Name the sub-goals with --goals: {', '.join(SETS)} or file.py:name. Or choose a --preset.")
    if not names_code(name) and name not in SETS:
        raise InputError(f"There are no sub-goals {name!r}. {suggest(name, SETS)} Your own are file.py:name.")
    goals = _listed(name, SubGoal) if names_code(name) else SETS[name]()
    names = [goal.name for goal in goals]
    for goal in goals:
        if not (isinstance(goal.name, str) and goal.name and names.count(goal.name) == 1 and callable(goal.test)):
            raise InputError(f"Each sub-goal of {name} needs a name of its own and a function; see {goal.name!r}.")
    return goals


def find_moves(name: str, goals_name: str) -> list[SymbolicMove]:
    goals = find_goals(goals_name)
    if name == "auto":
        return montezuma_moves() if goals_name in ("montezuma", "montezuma-boxes") else chain(goals)
    if not names_code(name):
        raise InputError(f"planner.moves must be auto or file.py:name, not {name!r}.")
    moves = _listed(name, SymbolicMove)
    known = [goal.name for goal in goals]
    for move in moves:
        if move.subgoal is not None and move.subgoal not in known:
            raise InputError(f"A move of {name} needs the sub-goal {move.subgoal!r}. {suggest(move.subgoal, known)}")
    return moves


def _listed(name: str, kind: type) -> list:
    found = resolve(name)
    found = found() if callable(found) else found
    if not (isinstance(found, list | tuple) and found and all(isinstance(entry, kind) for entry in found)):
        raise InputError(f"{name} must be a list of one or more outrider.{kind.__name__}, or a function giving one.")
    return list(found)
