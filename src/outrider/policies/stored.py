"""Opening runs and policies. Code that a stored file names is run only if the caller has named it too."""

from collections.abc import Collection, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from outrider import registry
from outrider.config import Method, TrainConfig
from outrider.core import locations
from outrider.core.errors import DamagedFile, InputError, UntrustedCode
from outrider.core.imports import names_code, names_same_code
from outrider.core.migrations.settings import restored
from outrider.core.protocols import StatefulPolicy
from outrider.core.settings import checked, named_code, overlay
from outrider.core.spec import Spec
from outrider.envs.make import translator_of
from outrider.envs.profile import one_env
from outrider.envs.spaces import Translator
from outrider.policies.function import FunctionPolicy, names_function
from outrider.policies.policy_file import PolicyFile, load_weights, read_policy_state
from outrider.runtime import process
from outrider.runtime.checkpoints import Checkpoints
from outrider.runtime.folder import RunFolder, shared_policy


def stored_config(method: str, settings: Mapping[str, Any], trusted: Collection[str], needs_env: bool) -> TrainConfig:
    check_trusted({"method": method} if names_code(method) else {}, trusted)
    config = restored(registry.find(method).config(), settings)
    check_trusted({name: code for name, code in named_code(config).items() if needs_env or _is_network(name)}, trusted)
    return config


def check_trusted(code: Mapping[str, str], trusted: Collection[str]) -> None:
    """The one gate for code that a file names. The caller may name it by another path, and that file is then run."""
    for setting, stored in code.items():
        if stored in trusted:
            continue
        given = next((name for name in sorted(trusted) if names_same_code(stored, name)), None)
        if given is None:
            raise UntrustedCode(setting, stored)
        locations.moved[stored.rpartition(":")[0]] = locations.locate(given.rpartition(":")[0]).absolute()


def load_policy(path: Path, checkpoint: str | int, device: str, trusted: Collection[str]) -> PolicyFile:
    """From a run folder or a policy file."""
    return policy_of(policy_state(path, checkpoint), device, trusted)


def policy_state(path: Path, checkpoint: str | int) -> dict[str, Any]:
    path = shared_policy(path)
    return read_policy_state(path) if path.is_file() else _read_checkpoint(RunFolder(path), str(checkpoint))


def policy_of(state: dict[str, Any], device: str, trusted: Collection[str]) -> PolicyFile:
    config = stored_config(state["method"], state["settings"], trusted, needs_env=False)
    spec = Spec.from_dict(state["spec"])
    policy = _build(registry.find(state["method"]), config, spec, state["weights"], device)
    return PolicyFile(state["method"], config, spec, Translator.from_dict(state["translator"]), policy)


def policy_to_play(
    policy: Any, checkpoint: str | int, trusted: Collection[str], settings: Mapping[str, Any]
) -> tuple[PolicyFile, TrainConfig]:
    """A stored policy or a function, and its settings with the changes that say where and how it is to play."""
    if names_function(policy):
        return _function_to_play(policy, settings)
    file = load_policy(locations.locate(policy), checkpoint, settings.get("device", "auto"), trusted)
    method = registry.find(file.method)
    free = ("env", "eval", *method.acting, "seed", "device", "threads")
    changes = {"device": "auto"} | checked(file.config, settings)  # not the device that it was trained on
    for name in changes:
        if name.partition(".")[0] not in free:
            raise InputError(f"{name} was fixed by training. Only {', '.join(free[:-1])} and threads can change.")
    stored_code = named_code(file.config.env, "env.")
    check_trusted({name: code for name, code in stored_code.items() if name.partition("[")[0] not in changes}, trusted)
    config = overlay(file.config, changes)
    if any(name.partition(".")[0] in method.acting for name in changes):
        file = replace(file, policy=_build(method, config, file.spec, file.policy.state_dict(), config.device))
    return file, config


def _function_to_play(function: Any, settings: Mapping[str, Any]) -> tuple[PolicyFile, TrainConfig]:
    """It is given the observations themselves, so they are made in this process."""
    config = overlay(TrainConfig(), {"eval.greedy": True}, settings, {"env.workers": 0})
    if not config.env.id:
        raise InputError("A function has no environment of its own. Name one with --env.")
    policy: Any = FunctionPolicy(function)
    with process.isolated(0, torch.device("cpu")), closing(one_env(config.env)) as envs:
        return PolicyFile(policy.name, config, envs.spec, translator_of(envs), policy), config


def _build(method: Method, config: TrainConfig, spec: Spec, weights: Any, device: str) -> StatefulPolicy:
    target = process.choose_device(device)
    with process.isolated(0, target):  # initialising a network must not move the caller's generators
        policy: Any = method.make_policy(config, spec)
    load_weights(policy, weights)
    if hasattr(policy, "to"):
        policy.to(target).eval()
    return policy


def _is_network(setting: str) -> bool:
    """Acting needs no code of the environment, the bonus or the learner."""
    return not setting.startswith(("env.", "bonus.", "learner."))


def _read_checkpoint(folder: RunFolder, wanted: str) -> dict[str, Any]:
    file = folder.checkpoint_file(wanted)
    try:
        return read_policy_state(file)
    except DamagedFile as fault:
        saved = Checkpoints(folder.checkpoints).newest_first()
        older = f" Try --checkpoint {saved[1][0]}." if len(saved) > 1 and file == saved[0][1] else ""
        raise DamagedFile(f"{fault}{older}") from None
