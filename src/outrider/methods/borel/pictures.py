"""A picture of one trial: the path, where the belief expects reward, and the belief itself."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from outrider.core import files
from outrider.core.imports import require
from outrider.envs.spaces import PLAIN
from outrider.envs.tasks import grid_navi, locomotion, point_robots
from outrider.envs.tasks.family import TaskFamily
from outrider.methods.borel.trial_logs import TrialLogs
from outrider.methods.borel.vae import VAE
from outrider.nets.layers import array

_PATH, _TASK = "#d55e00", "#009e73"


@torch.no_grad()
def draw_trial(path: Path, logs: TrialLogs, family: TaskFamily | None, vae: VAE) -> None:
    """`logs` holds one trial."""
    beliefs = vae.encoder(vae.steps(logs))
    title = "A test task"
    is_planar = False
    if family:
        numbers = ", ".join(f"{number:.2g}" for number in family.tasks[logs.task[0]])
        title = f"{type(family).__name__}, test task ({numbers})"
        is_planar = family.width == 2 or isinstance(family, locomotion.AntSemiCircle)
    figure = require("matplotlib.figure", "plot").Figure(figsize=(11, 6.2 if is_planar else 3.6), layout="constrained")
    figure.suptitle(f"{title}: return {logs.reward.sum():.1f}")
    lower = figure
    if is_planar and family:
        upper, lower = figure.subfigures(2, 1, height_ratios=(5, 6))
        _draw_maps(upper, logs, beliefs, family, vae)
    _draw_curves(lower, logs, array(beliefs[:, 0]))
    path.parent.mkdir(exist_ok=True)
    with files.replacing(path) as aside:
        figure.savefig(aside, format="png", dpi=90)


def _draw_maps(figure: Any, logs: TrialLogs, beliefs: torch.Tensor, family: TaskFamily, vae: VAE) -> None:
    obs = logs.obs[0]
    task = family.tasks[logs.task[0]]
    ends = np.flatnonzero(logs.episode_end[0]) + 1
    side = np.linspace(-1.6, 1.6, 65) if family.axes else np.arange(min(obs[:, :2].min(), 0), obs[:, :2].max() + 1)
    if isinstance(family, grid_navi.GridNavi):
        side = np.arange(float(grid_navi.SIDE))
    places = np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)
    margin = (side[-1] - side[0]) / len(side) / 1.6
    limits = (side[0] - margin, side[-1] + margin)
    moments = sorted({0, ends[0] // 4, ends[0] // 2, ends[0], logs.length})
    maps = [_expected_rewards(beliefs[moment], places, task, family, vae) for moment in moments]
    for axes, moment, expected in zip(figure.subplots(1, len(moments), squeeze=False)[0], moments, maps, strict=True):
        if expected is not None:
            image = axes.pcolormesh(side, side, expected.reshape(len(side), -1), cmap="Blues")
            ends_of_bar = [expected.min(), expected.max()]
            bar = figure.colorbar(image, ax=axes, location="bottom", shrink=0.7)
            bar.set_ticks(ends_of_bar, labels=[f"{end:.2g}" for end in ends_of_bar])
        for start, end in zip([0, *ends], ends.clip(max=moment), strict=False):
            if start < end:  # a later attempt's first row is the end of the one before
                axes.plot(*obs[start + (start > 0) : end + 1, :2].T, color=_PATH, lw=1.5, ls=":" if start else "-")
        axes.plot(*obs[moment, :2], "o", color=_PATH)
        _draw_task(axes, family, task)
        axes.set(title=f"step {moment}", xlim=limits, ylim=limits, aspect="equal", xticks=[], yticks=[])
    shade = "Shade: the reward that the belief expects. " if maps[0] is not None else ""
    figure.supxlabel(f"{shade}Green: the true task. Dotted: later attempts.", fontsize=9)


def _draw_task(axes: Any, family: TaskFamily, task: np.ndarray) -> None:
    if isinstance(family, point_robots.EscapeRoom):
        wall = task[0] + np.linspace(point_robots.HALF_DOOR, 2 * np.pi - point_robots.HALF_DOOR, 100)
        axes.plot(*point_robots.on_circle(wall).T, color=_TASK)
    elif len(task) == 2:
        centre = family.goal if isinstance(family, point_robots.WindPointRobot) else task
        radius = point_robots.GOAL_RADIUS if family.axes else 0.4
        axes.plot(*(centre + radius * point_robots.on_circle(np.linspace(0, 2 * np.pi, 40))).T, color=_TASK)


def _expected_rewards(
    belief: torch.Tensor, places: np.ndarray, task: np.ndarray, family: TaskFamily, vae: VAE
) -> np.ndarray | None:
    """For standing still at each of the places, if an observation is no more than a place."""
    if family.width != 2 or "reward" not in vae.decoders:
        return None
    obs = np.zeros((1, len(places), family.spec.obs[PLAIN].size), np.float32)
    obs[..., :2] = places
    obs = family.retold(obs, task[None])
    action = np.zeros((1, len(places), family.spec.action.width), np.float32)
    steps = vae.as_steps(obs, action, action[..., 0], obs)
    return array(vae.expected_rewards(belief.expand(1, len(places), -1), steps, samples=20))[0]


def _draw_curves(figure: Any, logs: TrialLogs, beliefs: np.ndarray) -> None:
    mean, log_variance = np.split(beliefs, 2, axis=1)
    rewards, means, spreads = figure.subplots(3, 1, sharex=True)
    rewards.plot(np.arange(1, logs.length + 1), logs.reward[0], color=_PATH, drawstyle="steps-mid")
    means.plot(mean, lw=1)
    spreads.plot(np.exp(0.5 * log_variance), lw=1)
    for axes, label in ((rewards, "reward"), (means, "belief:\nmeans"), (spreads, "belief:\ndeviations")):
        axes.set_ylabel(label)
        for end in np.flatnonzero(logs.episode_end[0, :-1]) + 1.5:
            axes.axvline(end, color="0.7", lw=1)
    spreads.set(xlabel="step of the trial", xlim=(0, logs.length))
