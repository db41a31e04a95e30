"""The environments that a run trains on."""

from outrider.agents.settings import TrainConfig
from outrider.core.protocols import Envs
from outrider.envs.make import make_envs
from outrider.runtime.run import Run


def training_envs(config: TrainConfig, run: Run, seed: int | None = None) -> Envs:
    """They close with the run."""
    return run.closing(make_envs(config.env, config.seed if seed is None else seed))
