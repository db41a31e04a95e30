"""The environments that a run trains on."""

from outrider.config import TrainConfig
from outrider.core import ranks
from outrider.core.errors import InputError
from outrider.core.protocols import Envs
from outrider.data.dataset_writer import DatasetWriter
from outrider.data.recording import Recorder, Recording, description
from outrider.envs.make import make_envs
from outrider.runtime.run import Run


def training_envs(config: TrainConfig, run: Run, seed: int | None = None) -> Envs:
    """They close with the run. With `record`, all that they play goes into the run's `dataset/`."""
    envs = run.closing(make_envs(config.env, config.seed if seed is None else seed))
    if not config.record:
        return envs
    if ranks.world_size() > 1:
        raise InputError("A run on several devices cannot record. Use `outrider data record` on it afterwards.")
    writer = DatasetWriter(run.folder.path / "dataset", envs.spec, config.env.padding, description(envs, config.env))
    recorder = run.closing(Recorder(writer, envs))
    run.track(recorder=recorder)  # before the collector, whose inexact resume resets the environments
    return Recording(envs, recorder)
