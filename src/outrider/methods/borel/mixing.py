"""The remedies for MDP ambiguity (Dorfman et al. 2021, arXiv 2008.02598).

A collector visits only its own part of the space, so an encoder could read the task off the behaviour, which says
nothing when the behaviour is its own. Both remedies put other tasks' behaviour into the start of a trial.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from outrider.core import ram
from outrider.core.errors import InputError
from outrider.envs.tasks.family import TaskFamily
from outrider.methods.borel.families import Family
from outrider.methods.borel.settings import MixSettings
from outrider.methods.borel.splicing import attempt_counts, attempt_of, put_attempt
from outrider.methods.borel.trial_logs import TrialLogs

_REMEDY = "Set mix.attempts or env.trial.attempts, or use --mix none."


def relabelled(
    logs: TrialLogs, family: Family, tasks: np.ndarray, settings: MixSettings, rng: np.random.Generator
) -> TrialLogs:
    """Each replaced attempt comes from a trial of another task, and is paid as this trial's task would pay it."""
    if len(tasks) < 2:
        raise InputError("Reward relabelling needs logs of at least two tasks. Use --mix none.")

    def donors_for(own: np.ndarray) -> np.ndarray:
        shift = rng.integers(0 if settings.attempts == "until_found" else 1, len(tasks), len(own))
        return trials_of(logs.task, (own + shift) % len(tasks), rng)

    return _mixed(logs, logs, donors_for, family, tasks, settings, rng)


def replayed(
    logs: TrialLogs,
    replays: TrialLogs,
    family: Family,
    tasks: np.ndarray,
    settings: MixSettings,
    rng: np.random.Generator,
) -> TrialLogs:
    """Each replaced attempt is one that some collector played in this trial's own task."""
    return _mixed(logs, replays, lambda own: trials_of(replays.task, own, rng), family, tasks, settings, rng)


def _mixed(
    logs: TrialLogs,
    source: TrialLogs,
    donors_for: Callable[[np.ndarray], np.ndarray],
    family: Family,
    tasks: np.ndarray,
    settings: MixSettings,
    rng: np.random.Generator,
) -> TrialLogs:
    """The logs with leading attempts from the `source`. If that is the logs themselves, those are paid anew.

    `until_found` is ours. Attempts come from any task's collector, this one's included, until one has reached the goal,
    and the rest stay. Behaviour then tells no more of the task than the rewards so far have told.
    """
    chosen = np.flatnonzero(rng.random(len(logs)) < settings.share)
    mixed = logs[np.arange(len(logs))]
    source_counts = attempt_counts(source)
    is_stale = isinstance(family, TaskFamily)
    paid = logs.reward[logs.is_real]
    high_reward = (paid.min() + paid.max()) / 2
    for attempt in range(mixed_attempts(int(attempt_counts(logs).max()), settings)):
        donors = donors_for(logs.task[chosen])
        # An attempt that ends its trial can stand only for another that does.
        to_come = attempt_counts(mixed)[chosen] - attempt - 1
        fits = (to_come >= 0) & (np.sign(to_come) == np.sign(source_counts[donors] - attempt - 1))
        chosen = chosen[fits]
        if not len(chosen):
            break
        own_tasks = tasks[logs.task[chosen]]
        piece = attempt_of(source, donors[fits], attempt)
        if is_stale and attempt:  # it starts from the stale end of the one before, whosever that now is
            piece.obs[:, 0] = attempt_of(mixed, chosen, attempt).obs[:, 0]
        if source is logs:
            piece = replace(piece, reward=_rewards(piece, family, own_tasks, is_continued=to_come[fits] > 0))
        if isinstance(family, TaskFamily):
            piece = replace(piece, obs=family.retold(piece.obs, own_tasks))
        put_attempt(mixed, chosen, attempt, piece, shows_end=is_stale)
        if settings.attempts == "until_found":
            chosen = chosen[~_has_found(piece, family, own_tasks, high_reward)]
    return mixed


def _rewards(attempts: TrialLogs, family: Family, tasks: np.ndarray, is_continued: np.ndarray) -> np.ndarray:
    if isinstance(family, TaskFamily):
        return family.logged_rewards(attempts.obs, attempts.action, tasks)
    is_idle = attempts.episode_end & is_continued[:, None]
    return family.logged_rewards(attempts.obs, attempts.action, tasks, attempts.is_real & ~is_idle)


def _has_found(attempts: TrialLogs, family: Family, tasks: np.ndarray, high_reward: float) -> np.ndarray:
    """Only a `TaskFamily` says where its goal is. Elsewhere a high reward stands for it."""
    if isinstance(family, TaskFamily):
        return np.asarray(family.logged_terminals(attempts.obs, tasks).any(axis=1))
    return np.asarray(((attempts.reward > high_reward) & attempts.is_real).any(axis=1))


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
        raise InputError(f"A trial has {attempts} attempts, so {count} cannot be mixed. {_REMEDY}")
    return count


def earliest(logs: TrialLogs, count: int) -> TrialLogs:
    """The first `count` trials of each task."""
    places = [np.flatnonzero(logs.task == task)[:count] for task in np.unique(logs.task)]
    return logs[np.sort(np.concatenate(places))]


def chosen_tasks(count: int, settings: MixSettings) -> np.ndarray:
    """Their places in a list of so many."""
    if settings.first_tasks > count or max(settings.tasks, default=0) >= count:
        name = "first_tasks" if settings.first_tasks else "tasks"
        raise InputError(f"The logs have {count} tasks, at places 0 to {count - 1}. Change mix.{name}.")
    return np.unique(settings.tasks) if settings.tasks else np.arange(settings.first_tasks or count)


def repeated(logs: TrialLogs, copies: int) -> TrialLogs:
    if copies == 1:
        return logs
    needed = 2 * copies * sum(part.nbytes for part in vars(logs).values())  # mixing makes one more of each
    ram.check_memory(needed, f"Mixing {copies} copies of the logs", "Lower mix.copies.")
    return TrialLogs.joined([logs] * copies)


def with_task_rewards(logs: TrialLogs, family: TaskFamily, tasks: np.ndarray) -> TrialLogs:
    return replace(logs, reward=family.logged_rewards(logs.obs, logs.action, tasks[logs.task]))
