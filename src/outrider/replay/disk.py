"""A replay of trajectories on disk, limited in bytes, from which windows are drawn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from outrider.core import archive
from outrider.core.settings import setting
from outrider.replay.shards import Shard
from outrider.replay.trajectories import Trajectory

Rewrite = Callable[[Trajectory, np.random.Generator], Trajectory]


@dataclass(frozen=True)
class DiskSettings:
    gigabytes: float = setting(20.0, "size on disk, beyond which the oldest experience goes", above=0)
    memory_gigabytes: float = setting(1.0, "this much of the newest is also kept in memory", least=0)
    piece: int = setting(0, "steps after which a long trial is cut into another piece; 0 is four windows", least=0)
    overhang: Literal["both", "left", "right", "none"] = setting(
        "both", "ends of a piece that a window may hang over; with both, every step is drawn equally often"
    )
    demonstrations: tuple[str, ...] = setting((), "datasets that are drawn from too, and never dropped")
    demonstration_share: Literal["auto"] | float = setting(
        "auto", "their share of each batch; auto is their share of the steps", least=0, most=1
    )


class DiskReplay:
    """Shards are a checkpoint's chunks: one that the replay drops is deleted when no kept checkpoint needs it."""

    def __init__(self, chunks: Path, settings: DiskSettings, window: int, protected: Sequence[Shard] = ()) -> None:
        self._folder, self._settings, self._window = chunks, settings, window
        self._left, self._right = (settings.overhang in ("both", side) for side in ("left", "right"))
        self._protected, self._written = list(protected), 0
        self._shards: list[Shard] = []
        self._weights: dict[Shard, np.ndarray] = {}
        self._refresh()

    @property
    def steps(self) -> int:
        return sum(int(shard.lengths.sum()) for shard in self._protected + self._shards)

    @property
    def size(self) -> int:
        """Bytes, without the protected shards."""
        return sum(shard.size for shard in self._shards)

    @property
    def is_empty(self) -> bool:
        return not self._weights

    def add(self, content: dict[str, Any]) -> None:
        """Takes trajectories as `shards.pack` lays them out."""
        if not len(content["index"]["length"]):
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        path = self._folder / f"trajectories-{self._written:08d}.safetensors"
        archive.write(path, content)
        self._written += 1
        self._shards.append(Shard(path, content))
        excess = self.size - self._settings.gigabytes * 1e9
        while excess > 0 and len(self._shards) > 1:
            excess -= self._shards.pop(0).size
        self._refresh()

    def sample(self, count: int, rng: np.random.Generator, rewrite: Rewrite | None = None) -> list[Trajectory]:
        """Windows of at most `window` steps. `rewrite` sees a whole trajectory before its window is chosen."""
        shards, windows = self._protected + self._shards, []
        for which, within, place in rng.random((count, 3)).tolist():
            shard = shards[self._cumulative.searchsorted(which * self._cumulative[-1], "right")]
            weights = self._weights[shard]
            index = int(weights.searchsorted(within * weights[-1], "right"))
            length = int(shard.lengths[index])
            if rewrite:
                whole = rewrite(shard.read(index, 0, length), rng)
                windows.append(whole.part(*self._span(len(whole), place)))
            else:
                windows.append(shard.read(index, *self._span(length, place)))
        return windows

    def state_dict(self) -> dict[str, Any]:
        chunks = [archive.Chunk(partial(archive.read, shard.path), shard.path.name) for shard in self._shards]
        return {"shards": chunks, "written": self._written}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._written, self._shards, held = state["written"], [], 0
        for chunk in reversed(state["shards"]):
            self._shards.insert(0, shard := Shard(self._folder / chunk.name, chunk.read()))
            if (held := held + shard.size) > self._settings.memory_gigabytes * 1e9:
                shard.release()
        self._refresh()

    def _span(self, length: int, place: float) -> tuple[int, int]:
        window = self._window
        if length <= window:
            return 0, length
        earliest, latest = (1 - window) * self._left, length - 1 if self._right else length - window
        begin = earliest + int(place * (latest - earliest + 1))
        return max(begin, 0), min(begin + window, length)

    def _refresh(self) -> None:
        """A trajectory weighs as many windows as it takes to cover it, so that short ones are not favoured."""
        window, known, held = self._window, self._weights, 0
        self._weights = {}
        for shard in reversed(self._protected + self._shards):
            if (weights := known.get(shard)) is None:
                covered = shard.lengths + (window - 1) * (self._left + self._right) / 2
                weights = np.where(shard.lengths <= window, 1, covered / window).cumsum()
            self._weights[shard] = weights
            if (held := held + shard.size) > self._settings.memory_gigabytes * 1e9:
                shard.release()
        totals = np.array([self._weights[shard][-1] for shard in self._protected + self._shards])
        if (share := self._settings.demonstration_share) != "auto" and self._protected and self._shards:
            protected, own = np.split(totals, [len(self._protected)])
            totals = np.concatenate([share * protected / protected.sum(), (1 - share) * own / own.sum()])
        self._cumulative = totals.cumsum()
