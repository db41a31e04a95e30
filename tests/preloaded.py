"""What every process that trains would otherwise load for itself. The tests' fork server imports this once."""

import importlib

import numba
import tensorboard.summary  # noqa: F401

import outrider.api  # noqa: F401
from outrider import registry

for entry in registry.METHODS.values():
    importlib.import_module(f"outrider.methods.{entry.module}")
numba.core.registry.cpu_target.target_context.refresh()
