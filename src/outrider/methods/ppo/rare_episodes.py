"""An archive of the training episodes worth a look, with enough in each to play it again."""

import math
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from outrider.collection.episodes import Episode
from outrider.collection.rollout import Rollout
from outrider.core import archive
from outrider.core.protocols import Metrics
from outrider.core.step import Arrays, concatenate, select

_TREASURE_ROOM = 15  # where the first level of Montezuma's Revenge ends


class RareEpisodes:
    """Keeps an episode if the number of earlier ones with its score, or with its rooms, is a perfect square."""

    def __init__(self, folder: Path, count: int) -> None:
        self._folder = folder
        self._open: list[list[Arrays]] = [[] for _ in range(count)]
        self._scores: Counter[str] = Counter()
        self._rooms: Counter[str] = Counter()

    def add(self, rollout: Rollout, trace: Arrays) -> Metrics:
        pairs = zip(rollout.facts, rollout.reward, strict=True)
        reward = np.array([facts.get("raw_reward", paid) for facts, paid in pairs])
        columns = {"action": rollout.action, "reward": reward, **trace}
        begins = [0] * len(self._open)
        for t, episode in rollout.episodes:
            slot = episode["slot"]
            steps = concatenate([*self._open[slot], select(columns, (slice(begins[slot], t + 1), slot))])
            self._open[slot] = []
            begins[slot] = t + 1
            seeds = rollout.facts[t].get("episode_seed")
            self._keep_if_rare(episode | {"seed": None if seeds is None else int(seeds[slot])}, steps)
        for slot, begin in enumerate(begins):
            self._open[slot].append(select(columns, (slice(begin, None), slot)))
        return {"episode/distinct_scores": len(self._scores)}

    def state_dict(self) -> dict[str, Any]:
        pieces = [[concatenate(pieces)] if pieces else [] for pieces in self._open]
        return {"open": pieces, "scores": dict(self._scores), "rooms": dict(self._rooms)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._open = state["open"]
        self._scores = Counter(state["scores"])
        self._rooms = Counter(state["rooms"])

    def _keep_if_rare(self, episode: Episode, steps: Arrays) -> None:
        rooms = episode.get("rooms", [])
        length = int(episode["length"])
        earlier = self._scores[str(episode["return"])], self._rooms[str(rooms)]
        if any(math.isqrt(count) ** 2 == count for count in earlier) or _TREASURE_ROOM in rooms:
            self._folder.mkdir(exist_ok=True)
            # After an inexact resume, the steps of an abandoned episode may still lie in front.
            own_steps = select(steps, slice(-length, None))
            archive.write(self._folder / f"episode-{self._scores.total():08d}.safetensors", episode | own_steps)
        self._scores[str(episode["return"])] += 1
        self._rooms[str(rooms)] += 1
