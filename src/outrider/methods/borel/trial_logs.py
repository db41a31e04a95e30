"""Whole trials of one length, in memory: what a belief is learnt from, and what relabelling cuts and joins."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from outrider.collection.collector import Collector
from outrider.core.errors import InputError
from outrider.core.spec import Spec
from outrider.core.step import Arrays, select
from outrider.data.dataset import Dataset
from outrider.data.dataset_writer import DatasetWriter, Trial
from outrider.envs.spaces import PLAIN
from outrider.replay.store import Store


@dataclass(frozen=True)
class TrialLogs:
    """N trials of T steps, trial first. Step t leads from `obs[:, t]` to `obs[:, t + 1]`."""

    obs: np.ndarray
    """[N, T + 1, D]."""
    action: np.ndarray
    reward: np.ndarray
    terminal: np.ndarray
    """Where values stop counting. That may be many times in a trial, and never cuts it."""
    episode_end: np.ndarray
    task: np.ndarray
    """[N]: an index into a list of tasks."""

    def __len__(self) -> int:
        return len(self.task)

    def __getitem__(self, trials: np.ndarray | slice) -> "TrialLogs":
        return TrialLogs(**select(vars(self), trials))

    @property
    def length(self) -> int:
        return self.reward.shape[1]

    @staticmethod
    def joined(parts: Sequence["TrialLogs"]) -> "TrialLogs":
        return TrialLogs(*(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(TrialLogs)))

    @staticmethod
    def played(collector: Collector, length: int, task: np.ndarray) -> "TrialLogs":
        """One trial in every slot, all of which must stand at the start of one."""
        task = task.copy()
        rollout = collector.collect(length)
        obs = np.concatenate([rollout.obs[PLAIN][:-1], rollout.final_obs[PLAIN][None]])
        ends = (
            np.array([facts.get("attempt_over", np.zeros(len(task), bool)) for facts in rollout.facts]) | rollout.last
        )
        parts = (obs, rollout.action, rollout.reward, np.zeros_like(ends), ends)
        obs, action, reward, terminal, ends = (np.ascontiguousarray(part.swapaxes(0, 1)) for part in parts)
        return TrialLogs(obs, action, reward, terminal, ends, task)

    @staticmethod
    def read(dataset: Dataset) -> "TrialLogs":
        """Where a step does not lead to the following row, the following step starts from where it led."""
        lengths = {trial.stop - trial.start for trial in dataset.trials()}
        if len(lengths) > 1:
            raise InputError(
                f"The trials of {dataset.path} must be equally long, and have {min(lengths)} to {max(lengths)} steps."
            )
        shape = (len(dataset.task), lengths.pop())

        def by_trial(array: np.ndarray) -> np.ndarray:
            return array.reshape(*shape, *array.shape[1:])

        seen = by_trial(dataset.obs[PLAIN])
        columns = dataset.columns
        chain = [seen, dataset.final_obs[PLAIN][:, None]]
        if dataset.next_obs:
            chain = [seen[:, :1], by_trial(dataset.next_obs[PLAIN])]
        return TrialLogs(
            np.concatenate(chain, axis=1, dtype=np.float32),
            by_trial(np.array(columns["action"], dataset.spec.action.dtype)),
            by_trial(np.array(columns["reward"], np.float32)),
            by_trial(np.array(columns["terminal"])),
            by_trial(np.array(columns["episode_end"])),
            np.array(dataset.task),
        )

    def write(self, writer: DatasetWriter, tasks: Sequence[Any]) -> None:
        rows = zip(self.obs, self.action, self.reward, self.terminal, self.episode_end, self.task, strict=True)
        for obs, action, reward, terminal, ends, task in rows:
            writer.add(Trial({PLAIN: obs}, action, reward, terminal, episode_end=ends, task=tasks[task]))


class TrialStore(Store):
    """Trials as the flat steps that samplers and batches read. `hold` puts others in their place."""

    padding = "zeros"
    stride = 1

    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    def hold(self, logs: TrialLogs) -> None:
        self._length = logs.length
        self._final_obs = logs.obs[:, -1]
        age = np.tile(np.arange(logs.length), len(logs))
        self.obs = {PLAIN: logs.obs[:, :-1].reshape(len(age), -1)}
        self.columns = {"age": age, "last": age == logs.length - 1}
        for name in ("action", "reward", "terminal"):
            self.columns[name] = getattr(logs, name).reshape(len(age), *getattr(logs, name).shape[2:])

    def _finals(self, index: np.ndarray) -> Arrays:
        return {PLAIN: self._final_obs[index // self._length]}
