"""Hindsight for instructions: goals that a trial failed at are replaced by things that it did achieve.

An instruction is the observation entry `goals` [k, D], in which finished goals are -1. Each pays 1 in its turn and
the last ends the trial. `info["achieved"]` [D] says what each step achieved.
"""

from dataclasses import replace

import numpy as np

from outrider.core.errors import InputError
from outrider.core.spec import Spec
from outrider.core.step import Arrays
from outrider.envs.wrappers.history import FEEDBACK
from outrider.replay.trajectories import Trajectory

GOALS = "goals"
ACHIEVED = "achieved"


def check_instructions(spec: Spec, info: Arrays) -> None:
    goals = spec.obs.get(GOALS)
    if not (goals and goals.kind == "vector" and ACHIEVED in info and info[ACHIEVED].shape[1:] == goals.shape[1:]):
        raise InputError(
            "Relabelling needs an observation entry 'goals' [k, D] and an array info['achieved'] [D] at every step, "
            "as InstructionMaze has. Otherwise use --relabel none."
        )


def relabel(trial: Trajectory, rng: np.random.Generator, strategy: str) -> Trajectory:
    """Pieces of a trial are left as they are."""
    if trial.start or not trial.last or ACHIEVED not in trial.steps:
        return trial
    goals = trial.obs[GOALS][0]
    achieved = trial.steps[ACHIEVED].astype(goals.dtype)
    real = finishing_steps(goals, achieved)
    missing = len(goals) - len(real)
    count = min(missing if strategy == "all" else int(rng.integers(missing + 1)), len(trial) - len(real))
    if not count:
        return trial
    invented = rng.choice(np.delete(np.arange(len(trial)), real), count, replace=False)
    met = achieved[np.sort(np.concatenate([real, invented]))]
    return with_instruction(trial, np.concatenate([met, goals[len(real) : len(goals) - count]]))


def with_instruction(trial: Trajectory, goals: np.ndarray) -> Trajectory:
    """The trial as it would have gone, with the same actions, under other goals."""
    paid = finishing_steps(goals, trial.steps[ACHIEVED].astype(goals.dtype))
    if len(paid) == len(goals):
        trial = replace(trial.part(0, paid[-1] + 1), last=True, terminal=True)
    reward = np.zeros(len(trial) + 1, np.float32)  # as each observation reports it
    reward[paid + 1] = 1
    is_done = np.arange(len(goals)) < reward.cumsum()[:, None]
    obs = trial.obs | {GOALS: np.where(is_done[..., None], -1, goals)}
    if FEEDBACK in obs:
        obs[FEEDBACK] = np.column_stack([reward, obs[FEEDBACK][:, 1:]])
    return replace(trial, obs=obs, steps=trial.steps | {"reward": reward[1:]})


def finishing_steps(goals: np.ndarray, achieved: np.ndarray) -> np.ndarray:
    """The step at which each goal is met in its turn, for as many as are."""
    steps = []
    begin = 0
    for matches in (goals[:, None] == achieved).all(axis=2):
        if not matches[begin:].any():
            break
        steps.append(begin + matches[begin:].argmax())
        begin = steps[-1] + 1
    return np.array(steps, np.int64)
