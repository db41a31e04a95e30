"""What a study would cost, from a rehearsal of one run of each kind."""

import heapq
import os
import tempfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from outrider.core.errors import InputError
from outrider.study import schedule
from outrider.study.folder import StudyFolder
from outrider.study.jobs import job_of
from outrider.study.plan import PlannedRun
from outrider.study.pool import Pool


def makespan(seconds: Iterable[float], workers: int) -> float:
    """Each job in turn goes to the first worker that is free."""
    busy_until = [0.0] * max(workers, 1)
    for job in seconds:
        heapq.heapreplace(busy_until, busy_until[0] + job)
    return max(busy_until)


def expected_cost(pool: Pool, waiting: list[PlannedRun]) -> dict[str, Any]:
    order = [(planned.member.arm, planned.member.task) for planned in waiting]
    samples = dict(zip(order, waiting, strict=True))
    costs: dict[tuple[str, str], Any] = {}
    # In the working folder, since the nodes of a cluster must see it.
    with tempfile.TemporaryDirectory(prefix=".outrider-dry-run-", dir=".") as folder:
        study = StudyFolder(folder)
        study.lock.touch()
        jobs = {
            one.member: replace(job_of(study, one), purpose="rehearse", output=os.devnull) for one in samples.values()
        }
        for member, outcome in schedule.outcomes(pool, jobs, refresh=lambda: None, say=lambda *_: None):
            if not outcome.cost:
                raise InputError(f"{member.arm} on {member.task}: {outcome.reason}")
            costs[member.arm, member.task] = outcome.cost
    workers = min(pool.size, len(waiting))
    runs = Counter(order)
    return {
        "wall_seconds": round(makespan((costs[kind]["wall_seconds"] for kind in order), workers), 1),
        "cpu_seconds": round(sum(costs[kind]["cpu_seconds"] for kind in order), 1),
        "peak_memory_bytes": sum(heapq.nlargest(workers, (costs[kind]["peak_memory_bytes"] for kind in order))),
        "disk_bytes": sum(costs[kind]["disk_bytes"] for kind in order),
        "workers": workers,
        "kinds": [{"method": arm, "task": task, "runs": runs[arm, task]} | costs[arm, task] for arm, task in runs],
        "remarks": list(dict.fromkeys(remark for cost in costs.values() for remark in cost["remarks"])),
    }
