"""Seeing jobs through: a run that loses its process goes on from its checkpoint, and a failed one stops no other."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, wait

from outrider.core.errors import Interrupted
from outrider.runtime import signals
from outrider.runtime.folder import RunFolder
from outrider.study.folder import Member
from outrider.study.pool import Job, Outcome, Pool

ATTEMPTS = 3
"""How often a run may lose its process at one and the same checkpoint before it counts as failed."""


def outcomes(
    pool: Pool, jobs: Mapping[Member, Job], refresh: Callable[[], None], say: Callable[[Member, str], None]
) -> Iterator[tuple[Member, Outcome]]:
    """Each job's last outcome as it comes. On a signal, waits until the running ones have saved, and raises."""
    pending = {pool.submit(job): member for member, job in jobs.items()}
    losses: Counter[tuple[Member, str]] = Counter()
    stopped_by = None
    while pending:
        done, _ = wait(pending, timeout=0.5, return_when=FIRST_COMPLETED)
        if not stopped_by and (stopped_by := signals.received()):
            pool.interrupt()
        for future in done:
            member = pending.pop(future)
            outcome = future.result()
            if outcome.status in ("interrupted", "lost"):
                if stopped_by:
                    continue
                place = member, _newest_checkpoint(RunFolder(jobs[member].folder))
                losses[place] += 1
                if losses[place] < ATTEMPTS:
                    say(member, f"{outcome.reason} It continues from its checkpoint.")
                    pending[pool.submit(jobs[member])] = member
                    continue
                outcome = Outcome("failed", f"{outcome.reason} That happened {ATTEMPTS} times at the same point.")
            yield member, outcome
        refresh()
    if stopped_by:
        raise Interrupted(f"Stopped by {stopped_by}; the runs have saved.", signals.REPEAT)


def _newest_checkpoint(folder: RunFolder) -> str:
    """Of the run and its stages together."""
    return " ".join(sorted(str(path) for path in folder.path.glob("**/checkpoints/step-*")))
