"""Scores of whole episodes, from a stream of steps.

These entries of `Step.info` are read where an environment gives them:

- `raw_reward`: the game's own reward, where the learner is paid something else.
- `game_over`: the true end, where `last` also marks lesser ones such as a lost life.
- `success`: an episode succeeds if any of its steps does.
- `room`: a byte that names where the agent is.
"""

from collections import deque
from typing import Any

import numpy as np

from outrider.core.protocols import Metrics
from outrider.core.step import Step

Episode = dict[str, Any]
"""`slot`, `return`, `discounted_return`, `length`, and where they apply `success` and `rooms`."""


class Tally:
    """Adds up the episodes in progress."""

    def __init__(self, count: int, gamma: float) -> None:
        self._gamma = gamma
        self._open = {name: np.zeros(count) for name in ("return", "discounted_return", "length")}

    @property
    def lengths(self) -> np.ndarray:
        return self._open["length"]

    def add(self, step: Step) -> list[Episode]:
        """The episodes that this step ends."""
        info, totals = step.info, self._open
        reward = info.get("raw_reward", step.reward)
        totals["return"] += reward
        totals["discounted_return"] += reward * self._gamma ** totals["length"]
        totals["length"] += 1
        if "success" in info:
            totals["success"] = np.logical_or(totals.get("success", False), info["success"])
        if "room" in info:
            if "rooms" not in totals:
                totals["rooms"] = np.zeros((len(reward), 256), bool)
            totals["rooms"][np.arange(len(reward)), info["room"].astype(np.uint8)] = True
        over = info.get("game_over", step.last)
        return [self.close(slot) for slot in np.flatnonzero(over).tolist()] if over.any() else []

    def close(self, slot: int) -> Episode:
        episode: Episode = {"slot": slot}
        for name, totals in self._open.items():
            episode[name] = np.flatnonzero(totals[slot]).tolist() if name == "rooms" else float(totals[slot])
            totals[slot] = 0
        return episode

    def clear(self) -> None:
        for totals in self._open.values():
            totals[:] = 0

    def state_dict(self) -> dict[str, np.ndarray]:
        return self._open

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        self._open = {name: totals.copy() for name, totals in state.items()}


class Scoreboard:
    """The last hundred training episodes, and a few facts about all of them."""

    def __init__(self) -> None:
        self._recent: deque[Episode] = deque(maxlen=100)
        self._totals: Metrics = {}
        self._rooms: set[int] = set()

    def add(self, episode: Episode) -> None:
        self._recent.append(episode)
        totals, score = self._totals, float(episode["return"])
        totals["count"] = totals.get("count", 0) + 1
        totals["total_return"] = totals.get("total_return", 0) + score
        totals["best_return"] = max(totals.get("best_return", score), score)
        self._rooms.update(episode.get("rooms", ()))

    @property
    def rooms(self) -> list[int]:
        return sorted(self._rooms)

    def metrics(self) -> Metrics:
        if not self._recent:
            return {}
        recent, metrics = self._recent, dict(self._totals)
        for name in ("return", "length", "success"):
            if name in recent[-1]:
                metrics[name] = sum(episode.get(name, 0) for episode in recent) / len(recent)
        if self._rooms:
            metrics["rooms"] = sum(len(episode.get("rooms", ())) for episode in recent) / len(recent)
            metrics["rooms_ever"] = len(self._rooms)
        return {f"episode/{name}": value for name, value in metrics.items()}

    def state_dict(self) -> dict[str, Any]:
        return {"recent": list(self._recent), "totals": self._totals, "rooms": self.rooms}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._recent, self._totals = deque(state["recent"], maxlen=100), dict(state["totals"])
        self._rooms = set(state["rooms"])


def summarise(episodes: list[Episode]) -> dict[str, Any]:
    """What result.json says of one split."""

    def column(name: str) -> np.ndarray:
        return np.array([episode.get(name, 0) for episode in episodes])

    summary = {
        "episodes": len(episodes),
        "return_mean": float(column("return").mean()),
        "return_std": float(column("return").std()),
        "discounted_return_mean": float(column("discounted_return").mean()),
        "length_mean": float(column("length").mean()),
    }
    if any("success" in episode for episode in episodes):
        summary["success_rate"] = float(column("success").mean())
    if any("rooms" in episode for episode in episodes):
        summary["rooms_mean"] = float(np.mean([len(episode["rooms"]) for episode in episodes]))
    return summary
