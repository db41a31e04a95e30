"""Putting a batch of environments together from its settings."""

from dataclasses import replace

from outrider.core.errors import InputError
from outrider.core.imports import names_code
from outrider.core.protocols import Envs, Split
from outrider.core.seeds import derive
from outrider.envs import atari
from outrider.envs.catalogue import gymnasium_factory
from outrider.envs.gym_envs import GymEnvs
from outrider.envs.pool_envs import PoolEnvs
from outrider.envs.settings import EnvSettings
from outrider.envs.spaces import Translator, gymnasium_spaces
from outrider.envs.workers import WorkerEnvs
from outrider.envs.wrappers import Finite, FrameStack, LifeEndsEpisode, SignedReward, innermost


def make_envs(settings: EnvSettings, seed: int, split: Split = "train", render: bool = False) -> Envs:
    """Each split is a random stream of its own. With `render`, Gymnasium simulates, in this process."""
    if not settings.id:
        raise InputError("Name an environment with --env, or choose a --preset (`outrider list presets`).")
    if render:
        settings = replace(settings, backend="gymnasium", workers=0)
    envs: Envs = Finite(_simulate(settings, derive(seed, "envs", split), render))
    if settings.atari.life_ends_episode and atari.game_of(settings.id):
        envs = LifeEndsEpisode(envs)
    if settings.reward == "sign":
        envs = SignedReward(envs)
    return with_history(envs, settings)


def with_history(envs: Envs, settings: EnvSettings) -> Envs:
    """The wrappers that put the past into an observation. A loaded policy applies them for itself."""
    frames = stacked_frames(settings)
    return FrameStack(envs, frames, settings.padding) if frames > 1 else envs


def translator_of(envs: Envs) -> Translator:
    """How the simulator's own observations and actions relate to ours."""
    simulator = innermost(envs)
    if hasattr(simulator, "translator"):
        return simulator.translator
    return Translator.of(*gymnasium_spaces(simulator.spec), simulator.spec.masked)


def stacked_frames(settings: EnvSettings) -> int:
    return settings.atari.frames if atari.game_of(settings.id) else settings.frames


def frames_per_step(settings: EnvSettings) -> int:
    """Simulator frames for each of the agent's steps."""
    return settings.atari.repeat if atari.game_of(settings.id) else 1


def _simulate(settings: EnvSettings, seed: int, render: bool) -> Envs:
    if settings.backend == "envpool":
        if names_code(settings.id):
            raise InputError("EnvPool runs only its own environments. Add --env.backend gymnasium.")
        return PoolEnvs(settings, seed)
    make = gymnasium_factory(settings, render)
    if settings.workers:
        return WorkerEnvs(make, settings, seed)
    return GymEnvs(make, settings, seed, range(settings.count))
