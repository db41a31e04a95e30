"""What the command line does, as functions."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_args

from outrider import registry
from outrider.config import Method, TrainConfig
from outrider.core import notes
from outrider.core.errors import InputError
from outrider.core.imports import name_of, names_of
from outrider.core.protocols import Envs, Split
from outrider.core.settings import overlay
from outrider.envs import make
from outrider.envs.settings import EnvSettings
from outrider.evaluation import scoring
from outrider.policies import stored
from outrider.policies.agent import Agent
from outrider.runtime.folder import RunFolder
from outrider.runtime.run import Result, execute
from outrider.runtime.settings import digest

Code = Any
"""The user's own code: its name as `file.py:name` or `module:name`, or the function or class itself."""


def train(
    method: str | Method,
    *,
    preset: str | None = None,
    config: str | Path | None = None,
    out: str | Path | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Result:
    """Train, or continue the same run, and return its result with the run's `folder` added.

    Settings are keywords: `steps=1e5`, `env="CartPole-v1"`, `ppo={"lr": 1e-3}` or `**{"ppo.lr": 1e-3}`.
    """
    name = name_of(method)
    resolved = registry.configure(name, preset, config, settings)
    return _train(name, resolved, default_folder(name, resolved) if out is None else Path(out), quiet)


def resume(
    folder: str | Path, *, steps: float | None = None, env: Code = None, trust: Iterable[Code] = (), quiet: bool = False
) -> Result:
    """Continue a run from its folder alone, to its own budget or to a new one."""
    run = RunFolder(folder)
    method, trusted = str(run.read_record().get("method")), names_of(trust) | names_of(env)
    config = stored.stored_config(method, run.read_settings(), trusted, needs_env=True)
    changes = {"steps": steps, "env": env}
    return _train(method, overlay(config, {k: v for k, v in changes.items() if v is not None}), run.path, quiet)


def evaluate(
    folder: str | Path,
    *,
    split: Split = "test",
    checkpoint: str | int = "last",
    episodes: int | None = None,
    video: bool = False,
    watch: bool = False,
    trust: Iterable[Code] = (),
    **settings: Any,
) -> Result:
    """Score a stored policy. `settings` may change `env`, `eval`, `seed`, `device` and `threads`."""
    if split not in get_args(Split):
        raise InputError(f"split must be train, validation or test, not {split!r}.")
    path = Path(folder).expanduser()
    settings |= {} if episodes is None else {"eval.episodes": episodes}
    file, config = stored.policy_to_play(path, checkpoint, names_of(trust), settings)
    result: Result = {"method": file.method, "env": config.env.id, "seed": config.seed, "checkpoint": checkpoint}
    shown = config.eval.videos or min(config.eval.episodes, 5)
    if watch:
        scoring.watch(file.policy, file.spec, config, split, shown)
    if video:  # first, so that a missing encoder is known at once
        videos = path.parent if path.is_file() else RunFolder(path).videos
        task = "" if config.env.id == file.config.env.id else f"-{_slug(config.env.id)}"
        result["video"] = str(videos / f"{split}-{checkpoint}{task}.mp4")
        scoring.film(file.policy, file.spec, config, split, shown, Path(result["video"]))
    with notes.listening(notes.to_stderr) as heard:
        result["eval"] = {split: scoring.score(file.policy, file.spec, config, split, config.eval.episodes)}
    return result | ({"warnings": heard.warnings} if heard.warnings else {})


def load(
    path: str | Path,
    *,
    checkpoint: str | int = "last",
    greedy: bool | None = None,
    seed: int = 0,
    device: str = "cpu",
    trust: Iterable[Code] = (),
) -> Agent:
    """The policy of a run folder or a policy file. Unless told, it is greedy if its evaluation was."""
    return Agent(stored.load_policy(Path(path).expanduser(), checkpoint, device, names_of(trust)), greedy, seed)


def make_envs(
    env: Code | EnvSettings, count: int | None = None, *, seed: int = 0, split: Split = "train", **settings: Any
) -> Envs:
    """A batch of environments. `settings` are those of the `env` group, such as `backend="envpool"`."""
    base = env if isinstance(env, EnvSettings) else overlay(EnvSettings(), {"id": env})
    return make.make_envs(overlay(base, settings, {} if count is None else {"count": count}), seed, split)


def default_folder(method: str, config: TrainConfig) -> Path:
    task = config.env.id or getattr(config, "dataset", "")
    parts = _slug(method), _slug(task), digest(config), f"s{config.seed}"
    return Path("runs") / "-".join(part for part in parts if part)


def _train(method: str, config: TrainConfig, folder: Path, quiet: bool) -> Result:
    found = registry.find(method)
    result = found.assist(config, RunFolder(folder)) if found.assist else None
    if result is None:
        result = execute(folder, method, config, found.train, quiet)
    return result | {"folder": str(folder)}


def _slug(name: str) -> str:
    return re.sub(r"[^\w-]+", "_", Path(name.rpartition(":")[2]).name).strip("_")[:60]
