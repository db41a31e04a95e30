"""The last two checkpoints of a run, and those that it keeps for good."""

import contextlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from outrider.core import archive
from outrider.core.errors import DamagedFile
from outrider.runtime import entries

_NAME = re.compile(r"step-(\d+)-(\d+)\.safetensors")
_KEPT = re.compile(r"kept-(\d+)\.safetensors")


class Checkpoints:
    """Files are named by step and iteration, since a phase such as a warm-up takes iterations but no steps."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def newest_first(self) -> list[tuple[int, Path]]:
        """Each checkpoint with its step."""
        matches = [(match, path) for path in self._folder.glob("step-*") if (match := _NAME.fullmatch(path.name))]
        return [(int(match[1]), path) for match, path in sorted(matches, key=lambda found: -int(found[0][2]))]

    def kept(self) -> dict[int, Path]:
        """Those that are kept for good, by step."""
        matches = ((_KEPT.fullmatch(path.name), path) for path in self._folder.glob("kept-*"))
        return {int(match[1]): path for match, path in matches if match}

    def keep(self, steps: int, state: dict[str, Any]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        archive.write(self._folder / f"kept-{steps}.safetensors", state)

    def save(self, steps: int, iteration: int, state: dict[str, Any], kept: int) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        archive.write(self._folder / f"step-{steps:010d}-{iteration}.safetensors", state)
        paths = [path for _, path in self.newest_first()]
        for path in paths[kept:]:
            path.unlink()
        if chunks := list(self._folder.glob("chunks/*.safetensors")):
            with contextlib.suppress(DamagedFile):  # then nothing is known to be unused
                used = set().union(*map(archive.chunk_names, [*paths[:kept], *self.kept().values()]))
                for chunk in chunks:
                    if chunk.name not in used and entries.is_ours(f"checkpoints/chunks/{chunk.name}"):
                        chunk.unlink()

    def load(self, say: Callable[[str], None]) -> dict[str, Any] | None:
        """The newest whole checkpoint, or None if there never was one. Damaged ones are named and set aside."""
        faults: dict[Path, DamagedFile] = {}
        for _, path in self.newest_first():
            try:
                state = archive.read(path)
                for name in archive.chunk_names(path):
                    archive.read(self._folder / "chunks" / Path(name).name)
            except DamagedFile as fault:
                faults[path] = fault
                continue
            for damaged, reason in faults.items():
                say(f"{reason} Falling back to {path.name}.")
                damaged.replace(damaged.with_suffix(".damaged"))
            return state
        if faults:
            raise DamagedFile(
                f"{next(iter(faults.values()))} No whole checkpoint is left. To start again, choose another --out."
            )
        return None
