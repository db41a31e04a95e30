"""Giving new environments the origins and the statistics of a policy, or else those of a little random play."""

from collections.abc import Iterator

import numpy as np

from outrider.core.errors import InputError
from outrider.core.protocols import Envs
from outrider.core.step import Arrays, stack
from outrider.envs.backends.gym_envs import GymEnvs
from outrider.envs.backends.replayed import ReplayedEnvs
from outrider.envs.backends.workers import WorkerEnvs
from outrider.envs.origins import Origin, may_need_origins, origins_of
from outrider.envs.spaces import Translator, gymnasium_spaces
from outrider.envs.wrappers.common import Wrapper, innermost
from outrider.envs.wrappers.reading import FromOrigins, PooledStatistics
from outrider.envs.wrappers.watchdog import Watchdog

Simulator = GymEnvs | WorkerEnvs


def translator_of(envs: Envs) -> Translator:
    """How the simulator's own observations and actions relate to ours."""
    if hasattr(envs, "translator"):
        return envs.translator
    if isinstance(envs, Wrapper):
        return translator_of(envs.envs)
    return Translator.of(*gymnasium_spaces(envs.spec), envs.spec.masked)


def with_origins(envs: Envs, like: Translator | None) -> Envs:
    simulator = innermost(envs)
    if like is None and isinstance(simulator, Simulator):
        simulator.use_origins(_found_origins(envs, simulator))
    if like is None or not like.origins or isinstance(simulator, Simulator | ReplayedEnvs):
        return envs
    return FromOrigins(envs, translator_of(envs).like(like))


def with_statistics(envs: Envs, like: Translator | None, learns: bool, name: str) -> Envs:
    simulator = innermost(envs)
    are_given = like is not None and like.statistics.are_gathered
    if not (isinstance(simulator, Simulator) and simulator.translator.statistics.moments):
        if are_given:
            raise InputError(
                f"The policy reads what NormalizeObservation gives, and {name} has no such wrapper. "
                "Add --env.wrappers NormalizeObservation."
            )
        return envs
    translator = simulator.translator
    if like and like.statistics.shapes == translator.statistics.shapes and (learns or are_given):
        translator.statistics = like.statistics
    elif like and are_given:
        shapes = f"{like.statistics.shapes} in the policy, and {translator.statistics.shapes} in {name}"
        raise InputError(f"The statistics of NormalizeObservation have the shapes {shapes}.")
    elif like is None and not learns:
        for _ in _random_play(envs, simulator, episodes=10, steps=100):
            pass
        translator.statistics.add(simulator.seen_by_normalisers())
    if learns or not translator.statistics.are_gathered:
        return PooledStatistics(envs, translator.statistics)
    simulator.use_statistics(translator.statistics.moments, False)
    return envs


def _found_origins(envs: Envs, simulator: Simulator) -> dict[str, Origin]:
    if not (types := simulator.wide_entries):
        return {}
    rows = []
    for row in _random_play(envs, simulator, episodes=4, steps=16):
        rows.append({key: row[key].astype(np.result_type(row[key], dtype)) for key, dtype in types.items()})
        if not may_need_origins(stack(rows)):
            return {}
    return origins_of(stack(rows))


def _random_play(envs: Envs, simulator: Simulator, episodes: int, steps: int) -> Iterator[Arrays]:
    for episode in range(episodes):
        for step in range(steps + 1):
            call = simulator.play_at_random
            row, is_over = envs.watched(call, episode, step) if isinstance(envs, Watchdog) else call(episode, step)
            yield row
            if is_over:
                break
