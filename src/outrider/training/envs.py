"""The environments that a run trains on."""

from contextlib import closing
from dataclasses import replace
from typing import cast

from outrider.config import TrainConfig
from outrider.core import ranks
from outrider.core.errors import InputError
from outrider.core.imports import names_code
from outrider.core.protocols import Envs
from outrider.core.spec import check_fit
from outrider.data.dataset_writer import DatasetWriter
from outrider.data.recording import Recorder, Recording, description
from outrider.envs.backends.catalogue import takes_split
from outrider.envs.backends.gym_envs import GymEnvs
from outrider.envs.backends.vector_envs import VectorEnvs
from outrider.envs.calibration import Simulator
from outrider.envs.make import make_envs, translator_of
from outrider.envs.spaces import Translator
from outrider.envs.wrappers.common import innermost
from outrider.runtime import process
from outrider.runtime.run import Run
from outrider.training.readings import parents_translator, resumed_translator


def training_envs(config: TrainConfig, run: Run, seed: int | None = None, base: Translator | None = None) -> Envs:
    """They close before the test. With `record`, all that they play goes into the run's `dataset/`.

    `base` is the translator of a frozen policy that will play in them.
    """
    seed = config.seed if seed is None else seed
    resumed = resumed_translator(run)
    like = resumed or base or parents_translator(run)
    # A run goes on with the masks that it began with.
    settings = replace(config.env, action_masks=False) if resumed and not resumed.spec.masked else config.env
    learns = not (base and base.statistics.are_gathered)
    envs = run.closing_after_training(make_envs(settings, seed, logged=config.log.info, like=like, learns=learns))
    if isinstance(simulator := innermost(envs), VectorEnvs):
        simulator.describe()
    _agree_on_origins(envs)
    _check_second_copy(config, run, envs)
    _check_test_split(config, run, envs)
    if not config.record:
        return envs
    if ranks.world_size() > 1:
        raise InputError("A run on several devices cannot record. Use `outrider data record` on it afterwards.")
    writer = DatasetWriter(run.folder.path / "dataset", envs.spec, config.env.padding, description(envs, config.env))
    recorder = run.closing(Recorder(writer, envs))
    run.track(recorder=recorder)  # before the collector, whose inexact resume resets the environments
    return Recording(envs, recorder)


def _agree_on_origins(envs: Envs) -> None:
    """Ranks that read a real clock have each found others."""
    simulator = innermost(envs)
    if ranks.world_size() > 1 and isinstance(simulator, Simulator):
        first = ranks.exchange(simulator.translator.origins)[0]
        simulator.use_origins({key: tuple(origin) for key, origin in first.items()})


def _check_second_copy(config: TrainConfig, run: Run, envs: Envs) -> None:
    """A single copy shows nothing of whether the user's code can make another, which evaluation would find too late."""
    ours = innermost(envs)
    validates = 0 < config.eval.every <= config.steps
    tests_several = min(config.eval.count, config.eval.episodes) > 1
    if not (isinstance(ours, GymEnvs) and ours.count == 1 and names_code(config.env.id)):
        return
    if not (validates or tests_several):
        return
    remedy = "For an environment of which there is only one, add --eval.every 0 --eval.count 1."
    with process.isolated(0, run.device):
        try:
            with closing(make_envs(config.env, config.seed, "validation", like=ours.translator)) as second:
                ours.check_apart_from(cast(GymEnvs, innermost(second)))
        except InputError as error:
            raise InputError(f"{error} {remedy}") from None
        except Exception as error:
            error.add_note(f"Evaluation needs a second copy of the environment. {remedy}")
            raise


def _check_test_split(config: TrainConfig, run: Run, envs: Envs) -> None:
    """A factory that is told the split may fail on the test's, or give it other spaces. No episode of it is played."""
    if envs.count > 1 and takes_split(config.env.id):
        single = replace(config.env, count=1)
        with process.isolated(0, run.device), closing(make_envs(single, 0, "test", like=translator_of(envs))) as test:
            check_fit(envs.spec, test.spec, "policy", f"the test split of {config.env.id}")
