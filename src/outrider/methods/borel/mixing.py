"""The remedies for MDP ambiguity (Dorfman et al. 2021, arXiv 2008.02598).

A collector visits only its own part of the space, so an encoder could read the task off the behaviour, which says
nothing when the behaviour is its own. Both remedies put other tasks' behaviour into the start of a trial.
"""

from dataclasses import replace

import numpy as np

from outrider.core import ram
from outrider.core.errors import InputError
from outrider.envs.tasks.family import TaskFamily
from outrider.methods.borel.settings import MixSettings
from outrider.methods.borel.trial_logs import TrialLogs


def relabelled(
    logs: TrialLogs, family: TaskFamily, tasks: np.ndarray, settings: MixSettings, rng: np.random.Generator
) -> TrialLogs:
    """Each replaced attempt comes from a trial of another task, and is paid as this trial's task would pay it.

    `until_found` is ours. Attempts come from any task, this one included, until one has reached the goal, and the
    rest stay. Behaviour then tells no more of the task than the rewards so far have told.
    """
    if len(tasks) < 2:
        raise InputError("Reward relabelling needs logs of at least two tasks. Use --mix none.")
    chosen = np.flatnonzero(rng.random(len(logs)) < settings.share)
    until_found = settings.attempts == "until_found"
    mixed = logs[np.arange(len(logs))]
    for span in _leading_attempts(logs, settings):
        if not len(chosen):
            break
        own = logs.task[chosen]
        others = (own + rng.integers(0 if until_found else 1, len(tasks), len(chosen))) % len(tasks)
        _copy(mixed, chosen, logs, trials_of(logs.task, others, rng), span)
        obs = mixed.obs[chosen, span.start : span.stop + 1]
        mixed.reward[chosen, span] = family.logged_rewards(obs, mixed.action[chosen, span], tasks[own])
        if until_found:
            chosen = chosen[~family.logged_terminals(obs, tasks[own]).any(axis=1)]
    return mixed


def replayed(logs: TrialLogs, replays: TrialLogs, settings: MixSettings, rng: np.random.Generator) -> TrialLogs:
    """Each replaced attempt is one that some collector played in this trial's own task."""
    chosen = np.flatnonzero(rng.random(len(logs)) < settings.share)
    mixed = logs[np.arange(len(logs))]
    for span in _leading_attempts(logs, settings):
        _copy(mixed, chosen, replays, trials_of(replays.task, logs.task[chosen], rng), span)
    return mixed


def trials_of(task_of_trial: np.ndarray, wanted: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One trial of each wanted task, drawn uniformly. Tasks may have unequal numbers of them."""
    narrow = np.min_scalar_type(task_of_trial.max())  # which NumPy sorts in linear time
    order = np.argsort(task_of_trial.astype(narrow), kind="stable")
    sizes = np.bincount(task_of_trial)
    return order[(sizes.cumsum() - sizes)[wanted] + rng.integers(sizes[wanted])]


def mixed_attempts(attempts: int, settings: MixSettings) -> int:
    named = {"auto": attempts // 2, "until_found": attempts}
    count = settings.attempts if isinstance(settings.attempts, int) else named[settings.attempts]
    if not 0 < count <= attempts:
        raise InputError(f"A trial has {attempts} attempts, so {count} cannot be mixed. Set mix.attempts.")
    return count


def _leading_attempts(logs: TrialLogs, settings: MixSettings) -> list[slice]:
    if (logs.episode_end != logs.episode_end[0]).any():
        raise InputError("Mixing needs attempts of one length, and in these logs they differ. Use --mix none.")
    edges = [0, *(np.flatnonzero(logs.episode_end[0]) + 1).tolist()]
    return [slice(edges[attempt], edges[attempt + 1]) for attempt in range(mixed_attempts(len(edges) - 1, settings))]


def _copy(mixed: TrialLogs, trials: np.ndarray, source: TrialLogs, donors: np.ndarray, span: slice) -> None:
    """A later attempt starts from the stale end of the one before, whosever that now is."""
    seen = slice(span.start + (span.start > 0), span.stop + 1)
    mixed.obs[trials, seen] = source.obs[donors, seen]
    mixed.action[trials, span] = source.action[donors, span]
    mixed.reward[trials, span] = source.reward[donors, span]


def earliest(logs: TrialLogs, count: int) -> TrialLogs:
    """The first `count` trials of each task."""
    places = [np.flatnonzero(logs.task == task)[:count] for task in np.unique(logs.task)]
    return logs[np.sort(np.concatenate(places))]


def repeated(logs: TrialLogs, copies: int) -> TrialLogs:
    if copies == 1:
        return logs
    needed = 2 * copies * sum(part.nbytes for part in vars(logs).values())  # mixing makes one more of each
    ram.check_memory(needed, f"Mixing {copies} copies of the logs", "Lower mix.copies.")
    return TrialLogs.joined([logs] * copies)


def with_task_rewards(logs: TrialLogs, family: TaskFamily, tasks: np.ndarray) -> TrialLogs:
    return replace(logs, reward=family.logged_rewards(logs.obs, logs.action, tasks[logs.task]))
