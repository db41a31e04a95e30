"""What the command line does, as functions."""

import itertools
import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, get_args

from outrider import registry
from outrider.config import Method, TrainConfig
from outrider.core import hub, imports, notes, secrets, user_modules
from outrider.core.errors import ChangedSoftware, InputError, UntrustedCode
from outrider.core.imports import name_of, names_of
from outrider.core.locations import locate
from outrider.core.protocols import Envs, Split
from outrider.core.settings import checked, flatten, incidental, named_code, overlay
from outrider.data.new_folders import check_new
from outrider.envs import make
from outrider.envs.settings import EnvSettings
from outrider.evaluation import scoring
from outrider.evaluation.novelty import stored_novelty
from outrider.exporting.shared_folder import is_folder_name, write_folder
from outrider.exporting.write import write_policy
from outrider.policies import stored
from outrider.policies.agent import Agent
from outrider.policies.function import names_function
from outrider.presets import note_derived
from outrider.runtime import caller, inputs, relocation
from outrider.runtime.execution import execute
from outrider.runtime.folder import RunFolder
from outrider.runtime.journal import OnRow
from outrider.runtime.run import Result, Run
from outrider.runtime.settings import digest
from outrider.training.cost import expected_cost
from outrider.training.ignored_settings import note_ignored_settings

Code = Any
"""The user's own code: its name as `file.py:name` or `module:name`, or the function or class itself."""
_EPISODES_SHARED = 2


@caller.undisturbed()
def train(
    method: str | Method,
    *,
    preset: str | None = None,
    config: str | Path | None = None,
    out: str | Path | None = None,
    quiet: bool = False,
    on_row: OnRow | None = None,
    **settings: Any,
) -> Result:
    """Train, or continue the same run, and return its result with the run's `folder` added.

    Settings are keywords: `steps=1e5`, `env="CartPole-v1"`, `ppo={"lr": 1e-3}` or `**{"ppo.lr": 1e-3}`.
    `on_row` is called with each row of metrics. If it returns True, the run ends there and is tested.
    """
    name = name_of(method)
    remarks: list[str] = []
    with notes.listening(remarks.append):
        resolved = registry.configure(name, preset, config, settings)
    folder = _folder_for_objects(name, resolved) if out is None else Path(out)
    return _train(name, resolved, folder, quiet, on_row, remarks)


@caller.undisturbed()
def dry_run(
    method: str | Method, *, preset: str | None = None, config: str | Path | None = None, **settings: Any
) -> Result:
    """What `train` would cost here: `wall_seconds`, `cpu_seconds`, `peak_memory_bytes` and `disk_bytes`.

    It sets everything up and times a few stretches of the budget. Nothing is kept.
    """
    name = name_of(method)
    return expected_cost(name, registry.configure(name, preset, config, settings), registry.find(name).train)


@caller.undisturbed()
def resume(
    folder: str | Path,
    *,
    steps: float | None = None,
    env: Code = None,
    trust: Iterable[Code] = (),
    quiet: bool = False,
    changed_inputs: str | None = None,
    on_row: OnRow | None = None,
    **settings: Any,
) -> Result:
    """Continue a run from its folder alone, to its own budget or to a new one.

    `settings` may change those that cannot change a result, such as `log.every`, and give the run's secrets again.
    """
    run = RunFolder(folder)
    record = run.read_record()
    method = str(record["method"])
    try:
        config = stored.stored_config(method, run.read_settings(), names_of(trust) | names_of(env), needs_env=True)
    except UntrustedCode as error:
        raise UntrustedCode(error.setting, relocation.name_from_here(error.code, record.get("directory", ""))) from None
    for name in checked(config, settings).keys() - {*incidental(config), *secrets.among(flatten(config))}:
        raise InputError(
            f"A run's settings are fixed, so resume cannot change {name}: only --steps, and how it logs and saves. "
            f"To go on under other settings, branch: outrider train {method} --config {run.config} --init {run.path}"
        )
    changes = {"steps": steps, "env": env, "changed_inputs": changed_inputs}
    config = overlay(config, settings, {name: value for name, value in changes.items() if value is not None})
    try:
        return _train(method, config, run.path, quiet, on_row)
    except ChangedSoftware:
        if not run.is_finished() or record["reached"] < config.steps:
            raise
    notes.note(f"{run.path} finished before Outrider or the environment's package changed. This is its stored result.")
    return run.read_result() | {"folder": str(run.path)}


@caller.undisturbed()
def evaluate(
    folder: str | Path | Callable[[Any], Any],
    *,
    split: Split = "test",
    checkpoint: str | int = "last",
    episodes: int | None = None,
    video: bool = False,
    watch: bool = False,
    trust: Iterable[Code] = (),
    **settings: Any,
) -> Result:
    """Score a stored policy or a function. `settings` may change `env`, `eval`, `seed`, `device` and `threads`."""
    if split not in get_args(Split):
        raise InputError(f"split must be train, validation or test, not {split!r}.")
    settings |= {} if episodes is None else {"eval.episodes": episodes}
    file, config = stored.policy_to_play(folder, checkpoint, names_of(trust), settings)
    result: Result = {"method": file.method, "env": config.env.id, "seed": config.seed, "checkpoint": checkpoint}
    shown = config.eval.videos or min(config.eval.episodes, 5)
    if watch:
        scoring.watch(file.policy, file.spec, config, split, shown, file.translator)
    if video:  # first, so that a missing encoder is known at once
        task = "" if config.env.id == file.config.env.id else f"-{_slug(config.env.id)}"
        wanted = _videos_of(folder) / f"{split}-{checkpoint}{task}.mp4"
        result["video"] = str(scoring.film(file.policy, file.spec, config, split, shown, wanted, file.translator))
    with notes.listening(notes.to_stderr) as heard:
        summary = scoring.score(file.policy, file.spec, config, split, config.eval.episodes, file.translator)
    result["eval"] = {split: summary}
    return result | ({"warnings": heard.warnings} if heard.warnings else {})


@caller.undisturbed()
def load(
    path: str | Path,
    *,
    checkpoint: str | int = "last",
    greedy: bool | None = None,
    seed: int = 0,
    device: str = "cpu",
    trust: Iterable[Code] = (),
) -> Agent:
    """The policy of a run, a policy file or hf://owner/name. Unless told, it is greedy if its evaluation was."""
    path = locate(path)
    trusted = names_of(trust)
    file = stored.load_policy(path, checkpoint, device, trusted)
    return Agent(file, greedy, seed, partial(stored_novelty, file, path.absolute(), str(checkpoint), trusted))


@caller.undisturbed()
def export(
    path: str | Path, file: str | Path, *, checkpoint: str | int = "last", batch: int = 1, trust: Iterable[Code] = ()
) -> Result:
    """Write a run's greedy policy as ONNX (`.onnx`) or for `torch.export.load` (`.pt2`), for `batch` environments.

    Returns the `inputs`, `outputs` and `spaces` that the file's metadata holds. If `file` has no suffix, it becomes a
    folder for a model hub, whose `files` are returned.
    """
    target = Path(file).expanduser()
    if is_folder_name(target):
        return _share(locate(path), target, checkpoint, names_of(trust))
    return write_policy(locate(path), target, checkpoint, batch, names_of(trust)) | {"file": str(target)}


@user_modules.kept_current()
def make_envs(
    env: Code | EnvSettings,
    count: int | None = None,
    *,
    seed: int = 0,
    split: Split = "train",
    like: Agent | None = None,
    **settings: Any,
) -> Envs:
    """A batch of environments. `settings` are those of the `env` group, such as `backend="envpool"`.

    With `like`, a loaded policy, they show their observations and take their actions as that was trained to.
    """
    base = env if isinstance(env, EnvSettings) else overlay(EnvSettings(), {"id": env})
    chosen = overlay(base, settings, {} if count is None else {"count": count})
    return make.make_envs(chosen, seed, split, like=like.translator if like else None, learns=like is None)


def find_method(name: str) -> Method:
    """One of ours, from which `dataclasses.replace` derives another."""
    return registry.find(name)


def default_folder(method: str, config: TrainConfig) -> Path:
    task = config.env.id or getattr(config, "dataset", "")
    parts = _slug(method), _slug(task), digest(config), f"s{config.seed}"
    return Path("runs") / "-".join(part for part in parts if part)


def _videos_of(policy: Any) -> Path:
    if names_function(policy) or hub.is_address(policy):
        return Path()
    path = locate(policy)
    return path.parent if path.is_file() else RunFolder(path).videos


def _share(path: Path, target: Path, checkpoint: str | int, trusted: set[str]) -> Result:
    """A finished run has its scores already."""
    check_new(target)
    file = stored.load_policy(path, checkpoint, "cpu", trusted)
    run = RunFolder(path)
    if checkpoint == "last" and run.is_created() and run.is_finished():
        result = run.read_result() | {"budget": {"steps": run.read_settings()["steps"]}}
    else:
        result = evaluate(path, checkpoint=checkpoint, trust=trusted) if file.config.env.id else {"eval": {}}

    def film(video: Path) -> None:
        stored.check_trusted(named_code(file.config.env, "env."), trusted)
        scoring.film(file.policy, file.spec, file.config, "test", _EPISODES_SHARED, video, file.translator)

    return {"method": file.method, "folder": str(target), "files": write_folder(target, file, result, film)}


def _folder_for_objects(method: str, config: TrainConfig) -> Path:
    """A function that has been redefined, or reads other values, keeps its name. It gets a folder of its own."""
    folder = first = default_folder(method, config)
    if config.changed_inputs != "refuse" or not imports.handed_over:
        return folder
    digests = inputs.digests(method, config)
    for version in itertools.count(2):
        run = RunFolder(folder)
        stored_digests = run.read_record().get("inputs", {}) if run.is_created() and run.holds_work() else {}
        if not inputs.changes(stored_digests, digests, inputs.OBJECTS):
            break
        folder = first.with_name(f"{first.name}-v{version}")
    return folder


def _train(
    method: str, config: TrainConfig, folder: Path, quiet: bool, on_row: OnRow | None, remarks: Iterable[str] = ()
) -> Result:
    found = registry.find(method)
    result = found.assist(method, config, RunFolder(folder)) if found.assist else None

    def train_with_notes(config: TrainConfig, run: Run) -> Result:
        for remark in remarks:
            notes.note(remark)
        note_derived(config)
        note_ignored_settings(config)
        return found.train(config, run)

    if result is None:
        result = execute(folder, method, config, train_with_notes, quiet, on_row)
    return result | {"folder": str(folder)}


def _slug(name: str) -> str:
    return re.sub(r"[^\w-]+", "_", Path(name.rpartition(":")[2]).name).strip("_")[:60]
