"""Scoring and filming a policy, on environments and random streams that training never touches."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from outrider.collection.collector import Collector
from outrider.collection.episodes import summarise
from outrider.config import TrainConfig
from outrider.core import seeds
from outrider.core.notes import warn
from outrider.core.protocols import Envs, Policy, Split
from outrider.core.spec import Spec, check_fit
from outrider.envs import tasks
from outrider.envs.make import make_envs, task_names, translator_of
from outrider.envs.spaces import Translator
from outrider.evaluation import watching
from outrider.evaluation.episode_limit import EpisodeLimit
from outrider.evaluation.sharing import play
from outrider.policies.function import FunctionPolicy
from outrider.runtime import process
from outrider.viz.video import check_encoder, write_video
from outrider.viz.window import Window


def score(
    policy: Policy, spec: Spec, config: TrainConfig, split: Split, episodes: int, like: Translator | None = None
) -> dict[str, Any]:
    """The same call plays the same tasks, so that checkpoints can be compared. `like` is the policy's translator."""
    with _playing(policy, spec, config, split, min(config.eval.count, episodes), like=like) as envs:
        names = task_names(envs)
        if split != "validation" and episodes < len(names):
            warn(f"{episodes} episodes cannot cover all {len(names)} tasks. Raise eval.episodes.")
        limit = EpisodeLimit.of(config, envs, partial(alone, policy, spec, config, split, like))
        summary = summarise(play(_collector(envs, policy, config, split), episodes, limit, names))
    return summary | {"actions": "greedy" if config.eval.greedy else "sampled"}


@contextmanager
def alone(
    policy: Policy, spec: Spec, config: TrainConfig, split: Split, like: Translator | None = None
) -> Iterator[Collector]:
    """The policy in a single environment of its own."""
    with _playing(policy, spec, config, split, count=1, like=like) as envs:
        yield _collector(envs, policy, config, split)


def film(
    policy: Policy,
    spec: Spec,
    config: TrainConfig,
    split: Split,
    episodes: int,
    path: Path,
    like: Translator | None = None,
) -> Path:
    """One video of several episodes. Returns its file, which is `path` unless that holds another."""
    check_encoder()
    with _playing(policy, spec, config, split, count=1, render=True, like=like) as envs:
        collector = _collector(envs, policy, config, split)
        return write_video(path, watching.frames(collector, episodes, config.eval), _frame_rate(config.env.id))


def watch(
    policy: Policy, spec: Spec, config: TrainConfig, split: Split, episodes: int, like: Translator | None = None
) -> None:
    """The frames of `film` in a window, until they end or it is closed."""
    with (
        closing(Window(f"Outrider: {config.env.id}", _frame_rate(config.env.id))) as window,
        _playing(policy, spec, config, split, count=1, render=True, like=like) as envs,
    ):
        for frame in watching.frames(_collector(envs, policy, config, split), episodes, config.eval):
            if not window.show(frame):
                break


def _frame_rate(env_id: str) -> float:
    """Short episodes are shown slowly enough to follow."""
    task = tasks.find(env_id)
    return task.fps if task else 8 if env_id.startswith(("MiniGrid-", "BabyAI-", "outrider/Crafter-")) else 30


def _collector(envs: Envs, policy: Policy, config: TrainConfig, split: Split) -> Collector:
    rng = None if config.eval.greedy else seeds.stream(config.seed, "evaluation", split)
    return Collector(envs, policy, rng, gamma=config.eval.gamma)


@contextmanager
def _playing(
    policy: Policy,
    spec: Spec,
    config: TrainConfig,
    split: Split,
    count: int,
    render: bool = False,
    like: Translator | None = None,
) -> Iterator[Envs]:
    settings = replace(config.env, count=count, atari=replace(config.env.atari, life_ends_episode=False))
    device = getattr(policy, "device", torch.device("cpu"))
    with (
        process.isolated(seeds.derive(config.seed, "global", split), device, config.threads),
        process.arithmetic(device, config.deterministic, config.tf32),
        closing(make_envs(settings, config.seed, split, render, config.log.info, like)) as envs,
        _acting_mode(policy),
    ):
        check_fit(spec, envs.spec, "policy", settings.id)
        if like and not like.statistics.are_gathered and translator_of(envs).statistics.moments:
            warn("The policy has no statistics for NormalizeObservation. They start afresh, so it may score too low.")
        yield policy.seated_at(envs) if isinstance(policy, FunctionPolicy) else envs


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
