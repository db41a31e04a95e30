"""The settings that every run has."""

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from outrider.core.errors import InputError
from outrider.core.settings import flatten, group, groups, setting


@dataclass(frozen=True)
class LogSettings:
    every: int = setting(10_000, "steps between rows of metrics", least=1, incidental=True)
    tensorboard: bool = setting(True, "write TensorBoard events too", incidental=True)
    wandb: str = setting("", "Weights & Biases project to log to; empty for none", incidental=True)
    wandb_mode: Literal["online", "offline"] = setting(
        "online", "whether Weights & Biases uploads; offline keeps its files in the run folder", incidental=True
    )
    source: bool = setting(False, "keep your code, and in git any uncommitted diff, as source.zip", incidental=True)
    info: tuple[str, ...] = setting((), "entries of the environment's info whose last value, mean and sum are kept")
    source_files: tuple[str, ...] = setting(
        (), "further files, folders or patterns for source.zip; naming any turns it on", incidental=True
    )


@dataclass(frozen=True)
class CheckpointSettings:
    seconds: float = setting(
        30.0, "wall-clock seconds between checkpoints; 0 saves after every iteration", least=0, incidental=True
    )
    policy_every: int = setting(0, "also keep a policy every this many steps; 0 for never", least=0, incidental=True)
    keep_every: int = setting(
        0, "also keep a whole checkpoint every this many steps, to branch from; 0 for never", least=0, incidental=True
    )


@dataclass(frozen=True)
class InitSettings:
    path: str = setting("", "start from this run, or policy file, in place of random weights", file=True)
    checkpoint: str = setting("last", "which checkpoint of init.path to start from: last, best or a step")
    state: Literal["policy", "all"] = setting(
        "policy", "take only the policy of init.path, or also its optimiser, replay and count of steps"
    )


@dataclass(frozen=True)
class RunConfig:
    revisable: ClassVar[tuple[str, ...]] = ()
    """A pipeline's settings and groups that may change on one folder. The stages that they do not touch are reused."""

    seed: int = setting(0, "the seed from which every random stream derives", least=0)
    steps: int = setting(1_000_000, "the budget; training stops at the first iteration that reaches it", least=1)
    device: str = setting("auto", "where the networks compute: auto, cpu, cuda, cuda:N or mps")
    threads: int = setting(1, "torch's CPU threads; more pay only for convolutions", least=1, most=1024)
    compile: Literal["auto", "native"] | bool = setting(
        "auto",
        "compile whole updates, by torch or, for a small MLP, as native kernels; auto is what the run will repay",
    )
    cuda_graphs: bool = setting(False, "on CUDA, capture each compiled update as a graph")
    log: LogSettings = group(LogSettings(), "logs")
    checkpoint: CheckpointSettings = group(CheckpointSettings(), "checkpoints")
    deterministic: bool = setting(
        False, "on a GPU, use only algorithms that repeat their bits, so that a resume is exact"
    )
    tf32: bool = setting(False, "on CUDA, float32 products round their inputs to 10 bits, and are faster")
    init: InitSettings = group(InitSettings(), "branching from a run")
    changed_inputs: Literal["refuse", "restart", "continue"] = setting(
        "refuse",
        "if your code or files have changed since the run began: restart keeps the old run in earlier/",
        per_process=True,
    )
    derived: tuple[str, ...] = setting(
        (), "a record of the settings that were fitted to the task or the budget; a run keeps their first values"
    )

    def __post_init__(self) -> None:
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?|mps", self.device):
            raise InputError(f"device must be auto, cpu, cuda, cuda:N or mps, not {self.device!r}.")
        if self.cuda_graphs and self.compile is not True:
            raise InputError("cuda_graphs captures compiled updates. Add --compile true.")

    def ignored_settings(self) -> dict[str, str]:
        """The settings, or whole groups, that do nothing in this run, each with the reason.

        A group may have a method of this name too.
        """
        switches = [name for name, value in flatten(self).items() if name.endswith(".kind") and value == "none"]
        ignored = {name.removesuffix(".kind"): f"{name} is none" for name in switches}
        for prefix, settings in groups(self):
            own: dict[str, str] = getattr(settings, "ignored_settings", dict)()
            ignored |= {f"{prefix}.{name}": reason for name, reason in own.items()}
        return ignored if self.init.path else ignored | {"init": "init.path is empty"}


def identity(config: RunConfig) -> dict[str, Any]:
    """The settings that make a run what it is: neither the budget, which may grow, nor where a value came from."""
    return {name: value for name, value in flatten(config).items() if name not in ("steps", "derived")}


def digest(config: RunConfig) -> str:
    """The same for runs that differ only in budget and seed. Defaults are left out, so a new setting moves no run."""
    defaults = identity(type(config)())
    # A derived value may follow the budget, so only its name counts.
    settings = {name: None if name in config.derived else value for name, value in identity(config).items()}
    settings = {name: value for name, value in settings.items() if name != "seed" and value != defaults[name]}
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:8]
