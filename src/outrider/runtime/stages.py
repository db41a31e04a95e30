"""The child runs of a pipeline: when one is redone, and what each adds to the counts and seconds of the whole."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from outrider.core import ranks
from outrider.core.errors import Interrupted
from outrider.runtime.folder import RunFolder
from outrider.runtime.journal import OnRow, asks_to_stop
from outrider.runtime.lifecycle import Lifecycle
from outrider.runtime.run_state import RunState
from outrider.runtime.settings import InitSettings, RunConfig

Execute = Callable[[Lifecycle, Callable, bool, OnRow | None], dict[str, Any]]
"""Takes a run to its result, given its work, whether it is quiet, and who sees its rows."""


class Stages:
    def __init__(self, whole: Lifecycle, own: RunState, execute: Execute, quiet: bool, on_row: OnRow | None) -> None:
        self._whole = whole
        self._own = own
        self._execute = execute
        self._quiet = quiet
        self._on_row = on_row
        self._totals: Counter[str] = Counter()
        self._peak = 0

    def run(self, name: str, config: RunConfig, work: Callable, parent: RunConfig) -> tuple[dict[str, Any], Path]:
        folder = RunFolder(self._whole.folder.path / "stages" / name)
        config = replace(config, init=InitSettings(), changed_inputs=parent.changed_inputs)
        as_begun = replace(config, compile="auto", cuda_graphs=False)  # a stage keeps its first choice
        if ranks.rank() == 0 and folder.is_created() and folder.differences(name, as_begun):
            folder.clear()
        if folder.is_created():
            config = as_begun
        elif parent.compile is False:
            config = replace(as_begun, compile=False)
        meter = self._own.meter
        before = {kind: meter.seconds(kind) for kind in self._own.seconds_in_stages}
        on_row = self._on_row and partial(_on_row_of_stage, self._on_row, name)
        result = self._execute(Lifecycle(folder, name, config, {}, self._whole), work, self._quiet, on_row)
        for kind, seconds in before.items():
            self._own.seconds_in_stages[kind] += meter.seconds(kind) - seconds
        self._totals.update({key: result[key] for key in (*meter.counts, "cpu_seconds", "wall_seconds")})
        self._peak = max(self._peak, result.get("peak_memory_bytes", 0))
        return result, folder.path

    def totals(self) -> dict[str, float]:
        """Of the whole run: its own counts, seconds and peak of memory, and those of its stages."""
        meter = self._own.meter
        cpu, wall = (meter.seconds(kind) - self._own.seconds_in_stages[kind] for kind in ("cpu", "wall"))
        own = {**meter.counts, "cpu_seconds": sum(ranks.exchange(cpu)), "wall_seconds": wall}
        totals = {name: round(value + self._totals[name], 2) for name, value in own.items()}
        return totals | {"peak_memory_bytes": max(self._peak, meter.peak.look())}


def _on_row_of_stage(on_row: OnRow, stage: str, row: dict[str, Any]) -> None:
    """A pipeline that stops within a stage has no policy to test."""
    if asks_to_stop(on_row, {"stage": stage} | row):
        raise Interrupted(f"Stopped by on_row in the stage {stage}.", "Repeat the call to go on.")
