"""From planned runs to jobs in a pool, for a study or a search."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from outrider.core import secrets
from outrider.core.errors import InputError
from outrider.core.settings import as_table, per_process
from outrider.runtime import parallel, signals
from outrider.study import schedule, shipping
from outrider.study.design import Options
from outrider.study.folder import StudyFolder
from outrider.study.plan import PlannedRun
from outrider.study.pool import Job, LocalPool, Pool


class Placement(NamedTuple):
    ray: str | None
    workers: int | None

    def check(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise InputError(f"--workers must be at least 1, not {self.workers}.")
        if self.workers and self.ray not in (None, "local"):
            raise InputError("A Ray cluster decides how many runs it holds, so --workers does not go with its address.")
        if parallel.is_launched():
            raise InputError("torchrun shares one run between processes. Start a study without it.")


@contextmanager
def open_pool(
    placement: Placement, options: Options, threads: int, jobs: int, say: Callable[[str], None]
) -> Iterator[Pool]:
    """For so many jobs at once, at most. Within it a signal waits until the runs have saved."""
    cpus = options.cpus or threads
    pool: Pool
    if placement.ray is None:
        pool = LocalPool(placement.workers, cpus, options.gpus, jobs)
    else:
        from outrider.study.cluster import RayPool

        pool = RayPool(placement.ray, placement.workers, cpus, options.gpus)
    with closing(pool), signals.deferred(announce=False):  # after Ray has set handlers of its own
        say(pool.description)
        yield pool


def job_of(study: StudyFolder, planned: PlannedRun, splits: Sequence[str] = ()) -> Job:
    member = planned.member
    return Job(
        method=member.method,
        settings=secrets.unconcealed(as_table(planned.config)) | per_process(planned.config),
        folder=str(study.run(member).path.absolute()),
        output=str(study.output(member).absolute()),
        study_lock=str(study.lock.absolute()),
        directory=str(Path.cwd()),
        command=sys.argv,
        splits=list(splits),
        group=study.name,
        objects=shipping.packed(member.method, planned.config),
    )


def set_up(pool: Pool, study: StudyFolder, waiting: list[PlannedRun]) -> None:
    """Sets one run of each kind up where it will train, so that a wrong environment or dataset is known at once."""
    kinds = {(planned.member.arm, planned.member.task): planned for planned in reversed(waiting)}
    jobs = {
        planned.member: replace(job_of(study, planned), purpose="set up", output=os.devnull)
        for planned in reversed(kinds.values())
        if not study.run(planned.member).is_created()
    }
    for member, outcome in schedule.outcomes(pool, jobs, refresh=lambda: None, say=lambda *_: None):
        if outcome.status == "refused":
            raise InputError(f"{member.arm} on {member.task}: {outcome.reason}")
