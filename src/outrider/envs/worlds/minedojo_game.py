"""MineDojo's own simulator: importing it under today's packages, making a task by name, and resetting it."""

import importlib
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from outrider.core.errors import InputError, suggest

SCREEN = (160, 256)
VOXELS = {"use_voxel": True, "voxel_size": {"xmin": -3, "xmax": 3, "ymin": -1, "ymax": 1, "zmin": -3, "zmax": 3}}
"""The blocks around the agent that DECKARD's rules see."""
_TELEPORT_RANGE = 200
_REMOVED_FROM_NUMPY = {"int": int, "float": float, "unicode": np.str_, "unicode_": np.str_, "string_": np.bytes_}
_USERS_OF_THOSE = ("spaces", "handlers.agent.observations.damage_source", "handlers.agent.observations.location_stats")


def package() -> ModuleType:
    """Only MineDojo's own modules get NumPy's old names back."""
    try:
        minedojo = importlib.import_module("minedojo")
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs the package {error.name}, and Java 8. MineDojo's own pins no longer install, so in your copy "
            "of Outrider run: pip install '.[minedojo]' && pip install --no-deps minedojo==0.1"
        ) from error
    old_numpy = SimpleNamespace(**vars(np) | {"random": np.random} | _REMOVED_FROM_NUMPY)
    for name in _USERS_OF_THOSE:
        vars(importlib.import_module(f"minedojo.sim.{name}"))["np"] = old_numpy
    return minedojo


def task_arguments(task_id: str, sim_specs: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The kind of task, and what it is made with. `task_id` is a kind itself, or one of MineDojo's named tasks."""
    tasks = package().tasks
    named = tasks.OmegaConf.to_container(tasks.OmegaConf.create(tasks.ALL_TASKS_SPECS.get(task_id, {})))
    named.pop("prompt", None)
    kind = named.pop("__cls__", "creative" if task_id in tasks.ALL_CREATIVE_TASK_IDS else task_id)
    if kind.lower() not in tasks.MetaTaskName2Class:
        known = [*tasks.MetaTaskName2Class, *tasks.ALL_TASKS_SPECS]
        raise InputError(f"MineDojo has no task {task_id!r}. {suggest(task_id, known)}")
    usual = {"image_size": SCREEN, "event_level_control": False, "use_voxel": False, "use_lidar": False}
    arguments = named | usual | sim_specs | {"fast_reset": False}  # its own would make every reset but the first fast
    if isinstance(inventory := arguments.get("initial_inventory"), dict):
        arguments["initial_inventory"] = tasks._parse_inventory_dict(inventory)
    return kind, arguments


class Game:
    """Its first reset launches Minecraft. After each real reset, `fast_resets` only respawn the agent elsewhere."""

    def __init__(self, kind: str, arguments: dict[str, Any], seed: int, fast_resets: int) -> None:
        self._minedojo = package()
        try:  # `minedojo.make` would coarsen the actions
            task = self._minedojo.tasks._meta_task_make(kind, **{"seed": seed} | arguments)
        except (TypeError, AssertionError) as error:
            raise InputError(f"MineDojo refuses the sim_specs of its task {kind}: {error}") from error
        self._simulator = task.unwrapped
        self.task = importlib.import_module("gym").Wrapper(task) if task is self._simulator else task
        self._fast_resets = fast_resets
        self._fast_resets_left = 0

    def reset(self) -> dict[str, Any]:
        if self._fast_resets_left and not self._simulator.is_terminated:
            self._fast_resets_left -= 1
        elif self._fast_resets:
            self._fast_resets_left = self._fast_resets
            # The first reset of a new wrapper is real, and its later ones are fast.
            self.task.env = self._minedojo.sim.wrappers.FastResetWrapper(self._simulator, _TELEPORT_RANGE)
        return self.task.reset()
