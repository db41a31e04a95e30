"""How a run was made: package versions, and the caller's git checkout."""

import contextlib
import functools
import importlib.metadata
import platform
import subprocess
import zipfile
from pathlib import Path
from typing import Any

from outrider.core.errors import InputError
from outrider.core.files import replacing

_PACKAGES = ("outrider", "torch", "numpy", "numba", "gymnasium", "ale-py", "envpool", "minigrid", "mujoco")
_MAX_SOURCE_BYTES = 5 << 20  # larger tracked files are data


@functools.cache  # a later upgrade does not change what this process has imported
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    return found


def changes(record: dict[str, Any], device: str) -> list[str]:
    """What has changed since a run was recorded, of the things that its arithmetic depends on."""
    then = record["versions"] | {"device": record["device"]}
    now = versions() | {"device": device}
    names = [name for name in then if name in ("device", "torch", "numpy", "outrider")]
    return [f"{name} was {then[name]} and is now {now.get(name)}" for name in names if now.get(name) != then[name]]


def git_state() -> dict[str, Any] | None:
    """The commit of the checkout that the command was run in, if it was run in one."""
    commit = _git("rev-parse", "HEAD")
    if commit is None:
        return None
    return {"commit": commit.decode().strip(), "dirty": bool(_git("status", "--porcelain", "--untracked-files=no"))}


def write_source(path: Path) -> None:
    top = _git("rev-parse", "--show-toplevel")
    if top is None:
        raise InputError("log.source needs the command to be run inside a git checkout.")
    root = Path(top.decode().strip())
    with replacing(path) as aside, zipfile.ZipFile(aside, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as zipped:
        for name in (_git("-C", str(root), "ls-files", "-z") or b"").decode(errors="replace").split("\0"):
            file = root / name
            if file.is_file() and not file.is_symlink() and file.stat().st_size <= _MAX_SOURCE_BYTES:
                zipped.write(file, f"source/{name}")
        zipped.writestr("uncommitted.diff", _git("diff", "--no-ext-diff", "HEAD") or b"")


def _git(*arguments: str) -> bytes | None:
    try:
        command = ["git", "--no-optional-locks", *arguments]
        return subprocess.run(command, capture_output=True, check=True, timeout=30).stdout
    except (OSError, subprocess.SubprocessError):
        return None
