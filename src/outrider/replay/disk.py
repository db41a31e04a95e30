"""A replay of trajectories on disk, limited in bytes, from which windows are drawn."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np

from outrider.core import archive
from outrider.core.errors import InputError
from outrider.core.settings import setting
from outrider.replay.shards import Shard
from outrider.replay.trajectories import Trajectory

Rewrite = Callable[[Trajectory, np.random.Generator], Trajectory]


@dataclass(frozen=True)
class DiskSettings:
    gigabytes: float = setting(20.0, "the replay's size on disk, beyond which the oldest experience goes", above=0)
    memory_gigabytes: float = setting(1.0, "so much of the newest experience is also kept in memory", least=0)
    piece: int = setting(0, "steps after which a long trial is cut into another piece; 0 is four windows", least=0)
    overhang: Literal["both", "left", "right", "none"] = setting(
        "both", "ends of a piece that a window may hang over; with both, every step is drawn equally often"
    )
    keep: bool = setting(True, "keep the replay when the run has finished, so that an extension can go on from it")
    demonstrations: tuple[str, ...] = setting((), "datasets that are drawn from too, and never dropped", file=True)
    demonstration_share: Literal["auto"] | float = setting(
        "auto", "the demonstrations' share of each batch; auto is their share of the steps", least=0, most=1
    )


class TrajectorySource(Protocol):
    """Trajectories to draw from."""

    lengths: np.ndarray

    def read(self, index: int, begin: int, end: int) -> Trajectory: ...


class DiskReplay:
    """Shards are a checkpoint's chunks: one that the replay drops is deleted when no kept checkpoint needs it."""

    def __init__(
        self, chunks: Path, settings: DiskSettings, window: int, protected: Sequence[TrajectorySource] = ()
    ) -> None:
        self._folder = chunks
        self._settings = settings
        self._window = window
        self._left, self._right = (settings.overhang in ("both", side) for side in ("left", "right"))
        self._protected = list(protected)
        self._written = 0
        self._shards: list[Shard] = []
        self._weights: dict[TrajectorySource, np.ndarray] = {}
        self._refresh()

    @property
    def steps(self) -> int:
        return sum(int(source.lengths.sum()) for source in self._weights)

    @property
    def size(self) -> int:
        """Bytes, without what is protected."""
        return sum(shard.size for shard in self._shards)

    @property
    def is_empty(self) -> bool:
        return not self._weights

    def check_room(self, steps: int, step_bytes: int) -> None:
        """Refuses at the start a run of this many steps that would fill the disk."""
        needed = min(steps * step_bytes, self._settings.gigabytes * 1e9)
        existing = next(folder for folder in self._folder.resolve().parents if folder.exists())
        room = shutil.disk_usage(existing).free + sum(path.stat().st_size for path in self._folder.glob("*"))
        if needed > room:
            raise InputError(
                f"The replay needs {needed / 1e9:,.1f} GB of disk, but {room / 1e9:,.1f} GB are free. "
                "Lower --replay.gigabytes, or choose an --out on a larger disk."
            )

    def foresee(self, factor: float) -> tuple[float, float]:
        on_disk = min(self.size * factor, self._settings.gigabytes * 1e9)
        in_memory = min(on_disk, self._settings.memory_gigabytes * 1e9)
        return max(in_memory - self.size, 0), max(on_disk - self.size, 0)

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
        sources = list(self._weights)
        windows = []
        for which, within, place in rng.random((count, 3)).tolist():
            source = sources[self._cumulative.searchsorted(which * self._cumulative[-1], "right")]
            weights = self._weights[source]
            index = int(weights.searchsorted(within * weights[-1], "right"))
            length = int(source.lengths[index])
            if rewrite:
                whole = rewrite(source.read(index, 0, length), rng)
                windows.append(whole.part(*self._span(len(whole), place)))
            else:
                windows.append(source.read(index, *self._span(length, place)))
        return windows

    def state_dict(self) -> dict[str, Any]:
        chunks = [archive.Chunk(partial(archive.read, shard.path), shard.path.name) for shard in self._shards]
        return {"shards": chunks, "written": self._written}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._written = state["written"]
        self._shards = []
        held = 0
        for chunk in reversed(state["shards"]):
            self._shards.insert(0, shard := Shard(self._folder / chunk.name, chunk.read()))
            if (held := held + shard.size) > self._settings.memory_gigabytes * 1e9:
                shard.release()  # at once, since all of them need not fit
        self._refresh()

    def _span(self, length: int, place: float) -> tuple[int, int]:
        window = self._window
        if length <= window:
            return 0, length
        earliest = (1 - window) * self._left
        latest = length - 1 if self._right else length - window
        begin = earliest + int(place * (latest - earliest + 1))
        return max(begin, 0), min(begin + window, length)

    def _window_counts(self, lengths: np.ndarray) -> np.ndarray:
        """A trajectory weighs as many windows as it takes to cover it, so that short ones are not favoured."""
        covered = lengths + (self._window - 1) * (self._left + self._right) / 2
        return np.where(lengths <= self._window, 1, covered / self._window)

    def _refresh(self) -> None:
        self._release_oldest()
        known = self._weights
        sources = [*self._protected, *self._shards]
        self._weights = {
            source: known[source] if source in known else self._window_counts(source.lengths).cumsum()
            for source in sources
        }
        totals = np.array([weights[-1] for weights in self._weights.values()])
        if (share := self._settings.demonstration_share) != "auto" and self._protected and self._shards:
            protected, own = np.split(totals, [len(self._protected)])
            totals = np.concatenate([share * protected / protected.sum(), (1 - share) * own / own.sum()])
        self._cumulative = totals.cumsum()

    def _release_oldest(self) -> None:
        held = 0
        for shard in reversed(self._shards):
            if (held := held + shard.size) > self._settings.memory_gigabytes * 1e9:
                shard.release()
