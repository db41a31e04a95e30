"""What `outrider data` does, as functions. Each returns what `info` says of the dataset."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from outrider.collection.collector import Collector, RandomPolicy
from outrider.config import TrainConfig
from outrider.core import seeds
from outrider.core.errors import InputError
from outrider.core.imports import names_of
from outrider.core.protocols import Policy
from outrider.core.settings import overlay
from outrider.core.spec import check_fit
from outrider.data.dataset import HEADER, Dataset
from outrider.data.dataset_writer import new_dataset
from outrider.data.formats import borel_layout, minari_export, minari_import, pearl_import, table_import, tables
from outrider.data.formats.table_settings import TableSettings
from outrider.data.new_folders import folder_aside, new_folder
from outrider.data.recording import Recorder, Recording, description
from outrider.envs.make import make_envs, translator_of
from outrider.evaluation.episode_limit import EpisodeLimit
from outrider.evaluation.sharing import play, quotas
from outrider.exploration.epsilon_greedy import EpsilonGreedy, ExploreSettings
from outrider.methods.borel import original_vae, vae_file
from outrider.policies import stored
from outrider.policies.function import FunctionPolicy, names_function
from outrider.runtime import caller, process, signals

__all__ = ["export_borel", "export_minari", "import_data", "import_minari", "info", "record"]


def info(path: str | Path, **settings: Any) -> dict[str, Any]:
    """Checks every value, and describes the dataset. It may be a table, BOReL's or PEARL's, as for `import_data`."""
    if (found := format_of(path)) in ("outrider", "minari"):
        _refuse(settings)
        return Dataset(path).summary() | {"path": str(path)}
    with signals.immediate(), folder_aside(Path(tempfile.gettempdir(), "outrider-info")) as aside:
        summary = import_data(path, aside / "dataset", found, **settings)
    return summary | {"path": str(path), "format": found}


def format_of(path: str | Path) -> str:
    """Told by the names of the files. Whatever is not recognised may be a Minari folder or id."""
    path = Path(path).expanduser()
    if (path / HEADER).exists():
        return "outrider"
    signs = {"borel": borel_layout.task_folders, "pearl": pearl_import.buffer_files, "borel-vae": original_vae.epochs}
    if found := next((name for name, find in signs.items() if find(path)), None):
        return found
    return "minari" if minari_import.find_minari(path) else tables.format_of_table(path) or "minari"


@caller.undisturbed()
@signals.immediate()
def import_data(source: str | Path, out: str | Path, format: str = "auto", **settings: Any) -> dict[str, Any]:
    """From a table of steps, Minari, BOReL's folders or PEARL's buffers; or a VAE that BOReL's code trained.

    `settings` give what the files leave out. For a table they are `env` and the names of its columns, such as `obs` and
    `action`; for BOReL and PEARL, `env`, `attempts`, `attempt_steps`, `tasks` and `rows`.
    """
    format = format_of(source) if format == "auto" else format
    path = Path(source).expanduser()
    folder = Path(out)
    if format in tables.FORMATS:
        _refuse(settings, TableSettings())
        if settings.get("decimal_comma") and format != "csv":
            raise InputError(f"decimal_comma is a setting only for CSV files, and {source} is none.")
        read = table_import.import_table(path, folder.expanduser(), format, overlay(TableSettings(), settings))
        return info(out) | read
    if format in ("borel", "pearl"):
        _refuse(settings, borel_layout.ImportSettings())
        convert = borel_layout.import_borel if format == "borel" else pearl_import.import_pearl
        convert(path, folder.expanduser(), overlay(borel_layout.ImportSettings(), settings))
        return info(out)
    if format == "minari" and path.is_file():
        raise InputError(f"The name of {source} does not tell its format. Add --format {'|'.join(tables.FORMATS)}.")
    _refuse(settings)
    if format == "minari":
        return import_minari(source, out)
    if format != "borel-vae":
        raise InputError(f"{source} cannot be imported as {format}. Tables and Minari's, BOReL's and PEARL's data can.")
    model, weights, about = original_vae.read_original(path)
    with new_folder(folder.expanduser()) as aside:
        vae_file.write_vae(aside / vae_file.VAE_FILE, model, weights)
    return about | {"path": str(out)}


@signals.immediate()
def export_borel(path: str | Path, out: str | Path, time_first: bool = False) -> dict[str, Any]:
    """A folder for each task, as BOReL's collectors write them, or with `time_first` as its relabeller does."""
    dataset = Dataset(path)
    borel_layout.export_borel(dataset, Path(out).expanduser(), time_first)
    return dataset.summary() | {"path": str(out)}


@caller.undisturbed()
@signals.immediate()
def record(
    policy: str | Path | Policy | Callable[[Any], Any],
    out: str | Path,
    *,
    episodes: int = 100,
    epsilon: float = 0.0,
    checkpoint: str | int = "last",
    trust: Iterable[Any] = (),
    **settings: Any,
) -> dict[str, Any]:
    """Play whole episodes of the training split and keep them, taking a random action with chance `epsilon`.

    `policy` is a run folder, a policy file, "random", a function from observation to action, or a `Policy`.
    `settings` are as for `evaluate`.
    """
    settings |= {"eval.episodes": episodes}
    file = None
    if names_function(policy) or (isinstance(policy, str | Path) and policy != "random"):
        file, config = stored.policy_to_play(policy, checkpoint, names_of(trust), settings)
    else:
        config = overlay(TrainConfig(), settings)
    noise = overlay(ExploreSettings(random_steps=0), {"epsilon": epsilon, "final_epsilon": epsilon})
    episodes = config.eval.episodes
    seed = seeds.derive(config.seed, "recording")
    env = replace(config.env, count=min(config.eval.count, episodes))
    device = process.choose_device(config.device)
    with (
        process.isolated(seed, device, config.threads),
        process.arithmetic(device, config.deterministic, config.tf32),
        closing(make_envs(env, seed, like=file.translator if file else None)) as envs,
        new_dataset(Path(out).expanduser(), envs.spec, env.padding, **description(envs, env)) as writer,
    ):
        if file:
            check_fit(file.spec, envs.spec, "policy", env.id)
        actor: Any = file.policy if file else RandomPolicy(envs.spec.action, seed) if policy == "random" else policy
        recorder = Recorder(writer, envs)
        recorder.quota = quotas(episodes, envs.count)
        explorer = EpsilonGreedy(actor, envs.spec.action, envs.count, noise, config.eval.greedy)
        seated = actor.seated_at if isinstance(actor, FunctionPolicy) else lambda envs: envs
        collector = Collector(seated(Recording(envs, recorder)), explorer, seeds.stream(seed, "acting"))

        @contextmanager
        def alone() -> Iterator[Collector]:
            with closing(make_envs(replace(env, count=1), seed, like=translator_of(envs))) as one:
                noisy = EpsilonGreedy(actor, one.spec.action, 1, noise, config.eval.greedy)
                yield Collector(seated(one), noisy, seeds.stream(seed, "acting"))

        play(collector, episodes, EpisodeLimit.of(config, envs, alone), set_aside=recorder.set_aside)
        recorder.close()
    return info(out)


@caller.undisturbed()
@signals.immediate()
def import_minari(source: str | Path, out: str | Path) -> dict[str, Any]:
    """`source` is a Minari dataset's folder or id. `left_out` lists what our format cannot hold."""
    left_out = minari_import.import_minari(source, Path(out).expanduser())
    return info(out) | {"left_out": left_out}


@signals.immediate()
def export_minari(path: str | Path, out: str | Path) -> dict[str, Any]:
    """`out` is a folder, or an id such as `mine/cartpole-v0`, which goes where Minari looks for it."""
    dataset = Dataset(path)
    return dataset.summary() | {"path": str(minari_export.export_minari(dataset, out))}


def _refuse(settings: dict[str, Any], taken: Any = None) -> None:
    """Those that are not among the settings `taken`, with the formats that they are for."""
    formats = {"tables of steps": TableSettings(), "the data of BOReL and PEARL": borel_layout.ImportSettings()}
    for name in sorted(settings):
        field = name.partition(".")[0].replace("-", "_")
        if hasattr(taken, field):
            continue
        if owners := [what for what, known in formats.items() if hasattr(known, field)]:
            raise InputError(f"{name} is a setting only for {' and '.join(owners)}.")
        raise InputError(f"There is no setting {name!r}. `outrider data import --help` lists them.")
