"""The process that trains a study's runs, one after another.

When the study hangs up, because it has stopped or been killed, the run in hand saves and the process ends.
"""

import json
import os
import queue
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from outrider import registry
from outrider.config import TrainConfig
from outrider.core import files, secrets
from outrider.core.errors import InputError, Interrupted, OutriderError
from outrider.core.ram import reuse_freed_memory
from outrider.core.settings import named_code, overlay
from outrider.evaluation import scoring
from outrider.policies import stored
from outrider.runtime import caller
from outrider.runtime.execution import execute, set_up
from outrider.runtime.folder import RunFolder
from outrider.runtime.locking import Busy
from outrider.runtime.run import Result, Run
from outrider.study import shipping
from outrider.study.pool import Job, Outcome
from outrider.training.cost import expected_cost

_PATIENCE_SECONDS = 120


@caller.undisturbed()
def perform(job: Job) -> Outcome:
    try:
        with secrets.kept_from_errors():
            _enter(job)
            method = registry.find(job.method)
            config = overlay(method.config(), job.settings)
            if job.purpose == "rehearse":
                return Outcome("finished", cost=expected_cost(job.method, config, method.train))
            if job.purpose == "set up":
                set_up(job.method, config, method.train)
            else:
                _train(job, config, method.train)
    except Interrupted as error:
        return Outcome("interrupted", str(error.args[0]))
    except OutriderError as error:
        print(error, file=sys.stderr)
        return Outcome("refused" if isinstance(error, InputError) else "failed", str(error))
    except Exception as error:
        traceback.print_exc()
        return Outcome("failed", f"{type(error).__name__}: {error}")
    finally:
        sys.stdout.flush()
        secrets.scrub_file(Path(job.output))  # an environment may print its URL
    return Outcome("finished")


def _enter(job: Job) -> None:
    """Takes on the study's working folder and command, and sends all that is printed to the job's file."""
    for path in (job.study_lock, job.directory):
        if not Path(path).exists():
            raise InputError(
                f"The node {socket.gethostname()} cannot see {path}. Every node needs the study's folder "
                "and the working folder on shared storage, under the same paths."
            )
    os.chdir(job.directory)
    sys.argv = job.command
    os.environ.setdefault("WANDB_RUN_GROUP", job.group)
    shipping.unpack(job.objects)
    Path(job.output).parent.mkdir(exist_ok=True)
    with Path(job.output).open("ab") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)


def _train(job: Job, config: TrainConfig, work: Callable[[Any, Run], Result]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            result = execute(job.folder, job.method, config, work, quiet=True)
            break
        except Busy:  # the worker of a study that was killed may still be saving
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)
    if missing := missing_scores(result, job.splits):
        file = stored.load_policy(Path(job.folder), "last", config.device, {job.method, *named_code(config).values()})
        for split in missing:
            result["eval"][split] = scoring.score(
                file.policy, file.spec, config, split, config.eval.episodes, file.translator
            )
        files.write_json(RunFolder(job.folder).result, result)


def missing_scores(result: Result, splits: list[str]) -> list[Any]:
    """A run that has no environment has none to miss."""
    return [split for split in splits if result.get("eval") and split not in result["eval"]]


def serve(pipe: Connection) -> None:
    reuse_freed_memory()
    jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()

    def listen() -> None:
        with suppress(EOFError, OSError):
            while True:
                jobs.put(Job(**json.loads(pipe.recv())))
        jobs.put(None)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=listen, daemon=True).start()
    while job := jobs.get():
        outcome = perform(job)
        with suppress(OSError):
            pipe.send(outcome)
