"""Steps that wait for their turn in a replay."""

from typing import Any

import numpy as np

from outrider.collection.rollout import Move
from outrider.core.protocols import Decision
from outrider.core.step import Arrays, Step, concatenate, select


class HeldSteps:
    """A controller plays in whichever environments need it, but its ring must hold consecutive steps.

    So each environment's steps are held back until they come to an end, and go in together. With one environment,
    nothing can come between them, and none is held.
    """

    def __init__(self, count: int) -> None:
        self._held: list[list[Move]] = [[] for _ in range(count)]

    def add(self, slot: int, move: Move) -> list[Move]:
        """Takes one step of one environment, and returns the consecutive steps that are now due."""
        held = self._held[slot]
        if held and move.before.first[0]:  # they were left without an end
            self._held[slot] = [move]
            return held
        held.append(move)
        if move.after.last[0] or len(self._held) == 1:
            self._held[slot] = []
            return held
        return []

    def state_dict(self) -> list[Any]:
        return [_packed(moves) if moves else None for moves in self._held]

    def load_state_dict(self, state: list[Any]) -> None:
        self._held = [_unpacked(packed) if packed else [] for packed in state]


def transition(
    obs: Arrays,
    first: np.ndarray,
    action: np.ndarray,
    reward: np.ndarray,
    led_to: Arrays,
    last: np.ndarray,
    terminal: np.ndarray,
) -> Move:
    """One step of one environment, as a level of the hierarchy sees it."""
    before = Step(obs, np.zeros(1, np.float32), first, first, np.zeros(1, bool))
    after = Step(led_to, reward.astype(np.float32), last, last, terminal, {}, led_to if last[0] else {})
    return Move(before, Decision(action, {}, {}), after, [])


def _packed(moves: list[Move]) -> dict[str, Any]:
    """A few long arrays, which are saved much faster than many short ones."""
    columns = [
        {
            "first": before.first,
            "action": decision.action,
            "reward": after.reward,
            "last": after.last,
            "terminal": after.terminal,
        }
        for before, decision, after, _ in moves
    ]
    return {
        "obs": concatenate([move.before.obs for move in moves]),
        "led_to": concatenate([move.after.obs for move in moves]),
        "columns": concatenate(columns),
    }


def _unpacked(packed: dict[str, Any]) -> list[Move]:
    rows = [slice(row, row + 1) for row in range(len(packed["columns"]["first"]))]
    return [
        transition(select(packed["obs"], row), led_to=select(packed["led_to"], row), **select(packed["columns"], row))
        for row in rows
    ]
