"""Scoring and filming a policy, on environments and random streams that training never touches."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from outrider.collection.collector import Collector
from outrider.collection.episodes import Episode, summarise
from outrider.config import TrainConfig
from outrider.core import seeds
from outrider.core.protocols import Policy, Split
from outrider.core.spec import Spec, check_fit
from outrider.envs import tasks
from outrider.envs.make import make_envs
from outrider.evaluation import watching
from outrider.runtime import process
from outrider.viz.video import check_encoder, write_video
from outrider.viz.window import Window


def quotas(episodes: int, slots: int) -> np.ndarray:
    """Each slot's share is fixed beforehand: taking the first episodes to end would favour short ones."""
    return episodes // slots + (np.arange(slots) < episodes % slots)


def play(collector: Collector, episodes: int, max_steps: int) -> list[Episode]:
    quota = quotas(episodes, collector.envs.count)
    played = []
    while quota.any():
        ended = collector.move().episodes
        endless = np.flatnonzero((collector.tally.lengths >= max_steps) & (quota > 0))
        if len(endless):
            ended = [*ended, *map(collector.tally.close, endless.tolist())]
            collector.restart()
        for episode in ended:
            if quota[episode["slot"]]:
                quota[episode["slot"]] -= 1
                played.append(episode)
    return played


def score(policy: Policy, spec: Spec, config: TrainConfig, split: Split, episodes: int) -> dict[str, Any]:
    """The same call plays the same tasks, so that checkpoints can be compared."""
    with _collecting(policy, spec, config, split, min(config.eval.count, episodes)) as collector:
        summary = summarise(play(collector, episodes, config.eval.max_steps))
    return summary | {"actions": "greedy" if config.eval.greedy else "sampled"}


def film(policy: Policy, spec: Spec, config: TrainConfig, split: Split, episodes: int, path: Path) -> None:
    """One video of several episodes."""
    check_encoder()
    with _collecting(policy, spec, config, split, count=1, render=True) as collector:
        write_video(path, watching.frames(collector, episodes, config.eval), _frame_rate(config.env.id))


def watch(policy: Policy, spec: Spec, config: TrainConfig, split: Split, episodes: int) -> None:
    """The frames of `film` in a window, until they end or it is closed."""
    with (
        closing(Window(f"Outrider: {config.env.id}", _frame_rate(config.env.id))) as window,
        _collecting(policy, spec, config, split, count=1, render=True) as collector,
    ):
        for frame in watching.frames(collector, episodes, config.eval):
            if not window.show(frame):
                break


def _frame_rate(env_id: str) -> float:
    """Short episodes are shown slowly enough to follow."""
    task = tasks.find(env_id)
    return task.fps if task else 8 if env_id.startswith(("MiniGrid-", "BabyAI-", "outrider/Crafter-")) else 30


@contextmanager
def _collecting(
    policy: Policy, spec: Spec, config: TrainConfig, split: Split, count: int, render: bool = False
) -> Iterator[Collector]:
    settings = replace(config.env, count=count, atari=replace(config.env.atari, life_ends_episode=False))
    rng = None if config.eval.greedy else seeds.stream(config.seed, "evaluation", split)
    device = getattr(policy, "device", torch.device("cpu"))
    with (
        process.isolated(seeds.derive(config.seed, "global", split), device, config.threads),
        closing(make_envs(settings, config.seed, split, render)) as envs,
        _acting_mode(policy),
    ):
        check_fit(spec, envs.spec, "policy", settings.id)
        yield Collector(envs, policy, rng, gamma=config.eval.gamma)


@contextmanager
def _acting_mode(policy: Policy) -> Iterator[None]:
    """Dropout and batch statistics are off, and each layer gets its own mode back."""
    modes = {layer: layer.training for layer in policy.modules()} if isinstance(policy, torch.nn.Module) else {}
    for layer in modes:
        layer.training = False
    try:
        yield
    finally:
        for layer, training in modes.items():
            layer.training = training
