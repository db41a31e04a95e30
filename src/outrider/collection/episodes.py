"""Scores of whole episodes, from a stream of steps.

An episode or an attempt succeeds if `info["success"]` is true at any of its steps, and a trial if its last attempt
does. Nothing else in an environment's own info is read. These entries of `Step.facts` are:

- `raw_reward`: the game's own reward, where the learner is paid something else.
- `game_over`: the true end, where `last` also marks lesser ones such as a lost life.
- `waiting`: the step did nothing but wait for a vector environment to reset, and adds no length.
- `room`: a byte that names where the agent is.
- `crafter_achieved`: Crafter's achievements so far.
- `attempt`: which attempt of a trial the step belongs to, from 0. The episode is then the whole trial.
- `attempt_over`: whether the step ended its attempt.
- `task/NAME`: 1 where the task of that name is being played.
- `info/KEY`: a quantity of the user's own, which `log.info` has asked for.
"""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from outrider.collection.attempts import add_to_attempts, attempt_figures, is_of_attempts, of_attempts
from outrider.core.protocols import Metrics
from outrider.core.step import Arrays, Step
from outrider.envs.backends.vector_steps import WAITING
from outrider.envs.trials import TASK
from outrider.envs.worlds.crafter.achievements import ACHIEVED, achievement_rates, crafter_score
from outrider.envs.wrappers.logged_info import INFO

Episode = dict[str, Any]
"""`slot`, `return`, `discounted_return`, `length`, and where they apply `success`, `rooms`, `task`, `cut`,
`crafter_achieved`, `info/KEY/last`, `info/KEY/sum`, and what `of_attempts` gives."""


def task_of(facts: Arrays, slot: int) -> str | None:
    """The name of the task that a slot is playing, if it has one."""
    return next(
        (key.removeprefix(TASK) for key, played in facts.items() if key.startswith(TASK) and played[slot]), None
    )


class OngoingEpisodes:
    """Adds up the episodes in progress."""

    def __init__(self, count: int, gamma: float) -> None:
        self._gamma = gamma
        self._open = {name: np.zeros(count) for name in ("return", "discounted_return", "length")}
        self._facts: Arrays = {}

    @property
    def lengths(self) -> np.ndarray:
        return self._open["length"]

    def add(self, step: Step) -> list[Episode]:
        """The episodes that this step ends."""
        facts = self._facts = step.facts
        totals = self._open
        reward = facts.get("raw_reward", step.reward)
        totals["return"] += reward
        totals["discounted_return"] += reward if self._gamma == 1 else reward * self._gamma ** totals["length"]
        totals["length"] += ~facts[WAITING] if WAITING in facts else 1
        if "success" in step.info:
            totals["success"] = np.logical_or(totals.get("success", False), step.info["success"])
        if "room" in facts:
            if "rooms" not in totals:
                totals["rooms"] = np.zeros((len(reward), 256), bool)
            totals["rooms"][np.arange(len(reward)), facts["room"].astype(np.uint8)] = True
        if ACHIEVED in facts:
            totals[ACHIEVED] = facts[ACHIEVED].copy()
        if "attempt" in facts:
            add_to_attempts(totals, step, reward)
        for name in facts:
            if name.startswith(INFO):
                totals[f"{name}/last"] = facts[name].copy()
                totals[f"{name}/sum"] = totals.get(f"{name}/sum", 0) + facts[name]
        return [self.close(slot) for slot in facts.get("game_over", step.last).nonzero()[0].tolist()]

    def close(self, slot: int) -> Episode:
        episode: Episode = {"slot": slot}
        for name, totals in self._open.items():
            if name == "rooms":
                episode[name] = np.flatnonzero(totals[slot]).tolist()
            elif not is_of_attempts(name):
                episode[name] = float(totals[slot])
        if "attempt" in self._facts:
            episode |= of_attempts(self._open, slot, begun=int(self._facts["attempt"][slot]) + 1)
        for totals in self._open.values():
            totals[slot] = 0
        if (task := task_of(self._facts, slot)) is not None:
            episode["task"] = task
        return episode

    def clear(self) -> None:
        for totals in self._open.values():
            totals[:] = 0

    def state_dict(self) -> dict[str, np.ndarray]:
        return self._open

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        self._open = {name: totals.copy() for name, totals in state.items()}


class EpisodeStatistics:
    """The last hundred training episodes, and a few facts about all of them."""

    def __init__(self) -> None:
        self._recent: deque[Episode] = deque(maxlen=100)
        self._totals: Metrics = {}
        self._rooms: set[int] = set()

    def add(self, episode: Episode) -> None:
        self._recent.append(episode)
        totals = self._totals
        score = float(episode["return"])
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
        recent = self._recent
        metrics = dict(self._totals)
        for name in ("return", "length", "success"):
            if name in recent[-1]:
                metrics[name] = sum(episode.get(name, 0) for episode in recent) / len(recent)
        if self._rooms:
            metrics["rooms"] = sum(len(episode.get("rooms", ())) for episode in recent) / len(recent)
            metrics["rooms_ever"] = len(self._rooms)
        if achieved := [episode[ACHIEVED] for episode in recent if ACHIEVED in episode]:
            metrics["crafter_score"] = crafter_score(achievement_rates(achieved))
        metrics |= info_metrics(info_figures(recent))
        return {f"episode/{name}": value for name, value in metrics.items()}

    def state_dict(self) -> dict[str, Any]:
        return {"recent": list(self._recent), "totals": self._totals, "rooms": self.rooms}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._recent = deque(state["recent"], maxlen=100)
        self._totals = dict(state["totals"])
        self._rooms = set(state["rooms"])


SUMMARY_ENTRIES = (
    *("episodes", "return_mean", "return_std", "discounted_return_mean", "length_mean", "success_rate"),
    *("rooms_mean", "return_by_attempt", "tasks", "return_mean_over_tasks", "info", "crafter_score", "achievements"),
    *("episodes_cut", "success_by_attempt", "success_in_any_attempt", "attempt_gain_mean", "attempt_gain_std"),
)
"""All that `summarise` may give."""


def summarise(episodes: list[Episode]) -> dict[str, Any]:
    """What result.json says of one split."""
    summary = _figures(episodes)
    if names := sorted({episode["task"] for episode in episodes if "task" in episode}):
        tasks = {name: [episode for episode in episodes if episode.get("task") == name] for name in names}
        summary["tasks"] = {
            name: _figures(played) | {"return_p20": float(np.percentile([one["return"] for one in played], 20))}
            for name, played in tasks.items()
        }
        summary["return_mean_over_tasks"] = float(np.mean([task["return_mean"] for task in summary["tasks"].values()]))
    return summary


def info_figures(episodes: Sequence[Episode]) -> dict[str, Metrics]:
    """For each of the user's quantities, the mean over episodes of its last value, its mean and its sum."""
    names = [name.removesuffix("/sum") for name in episodes[-1] if name.startswith(INFO) and name.endswith("/sum")]
    figures = {}
    for name in names:
        lengths = np.array([episode["length"] for episode in episodes])
        lasts, sums = (np.array([one.get(f"{name}/{part}", 0) for one in episodes]) for part in ("last", "sum"))
        means = {"last": lasts.mean(), "mean": (sums / lengths).mean(), "sum": sums.mean()}
        figures[name.removeprefix(INFO)] = {part: float(value) for part, value in means.items()}
    return figures


def info_metrics(figures: dict[str, Metrics]) -> Metrics:
    return {f"{INFO}{key}/{part}": value for key, parts in figures.items() for part, value in parts.items()}


def _figures(episodes: list[Episode]) -> dict[str, Any]:
    def column(name: str) -> np.ndarray:
        return np.array([episode.get(name, 0) for episode in episodes])

    summary: dict[str, Any] = {
        "episodes": len(episodes),
        "episodes_cut": int(column("cut").sum()),
        "return_mean": float(column("return").mean()),
        "return_std": float(column("return").std()),
        "discounted_return_mean": float(column("discounted_return").mean()),
        "length_mean": float(column("length").mean()),
    }
    if any("success" in episode for episode in episodes):
        summary["success_rate"] = float(column("success").mean())
    if any("rooms" in episode for episode in episodes):
        summary["rooms_mean"] = float(np.mean([len(episode["rooms"]) for episode in episodes]))
    if any(ACHIEVED in episode for episode in episodes):
        summary["achievements"] = achievement_rates(column(ACHIEVED).tolist())
        summary["crafter_score"] = crafter_score(summary["achievements"])
    if info := info_figures(episodes):
        summary["info"] = info
    return summary | attempt_figures(episodes)
