"""A run that starts from another's policy or checkpoint: loading that, and copying the files that go with it.

The parent's folder is only ever read.
"""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from outrider.core import archive, ranks
from outrider.core.errors import InexactResume, InputError
from outrider.core.files import replacing
from outrider.core.locations import locate
from outrider.core.migrations.runs import parent_id
from outrider.core.protocols import Stateful
from outrider.runtime import entries
from outrider.runtime.checkpoints import Checkpoints
from outrider.runtime.folder import RunFolder, shared_policy
from outrider.runtime.inputs import parent_file
from outrider.runtime.settings import InitSettings

_STAGES_ON_THEIR_WAY = ".inherited-stages"


def inherit_parts(init: InitSettings, method: str, parts: Mapping[str, Stateful], child: RunFolder) -> dict[str, Any]:
    """Returns the parent's state. The part with a method `inherit` says which of its parts fit, and in what form."""
    if init.state == "all" and ranks.world_size() > 1:
        raise InputError("Under torchrun, a run can start only from a policy. Leave out --init.state all.")
    heirs: list[Any] = [part for part in parts.values() if hasattr(part, "inherit")]
    if not heirs:
        raise InputError(f"{method} has no Evaluator, so it cannot start from {init.path}.")
    state = _read_parent(init, child)
    if ranks.rank() == 0:
        child.update_record(parent=_origin(init, state))
    for name, saved in heirs[0].inherit(state["parts"]).items():
        try:
            with suppress(InexactResume):  # an environment then starts new episodes
                if name in parts:
                    parts[name].load_state_dict(saved)
        except (KeyError, IndexError, ValueError, RuntimeError) as error:
            raise InputError(
                f"The {name} of {init.path} does not fit this run ({error}). Leave out --init.state all."
            ) from error
    return state


def _read_parent(init: InitSettings, child: RunFolder) -> dict[str, Any]:
    """In the form of a checkpoint. With `policy` it has only that part."""
    file = parent_file(init)
    state = archive.read(file)
    parts = state.get("parts", {"policy": state})
    if "weights" not in parts.get("policy", {}):
        raise InputError(f"{file} holds no policy.")
    if init.state == "policy":
        return {"parts": {"policy": parts["policy"]}}
    if "run" not in state:
        raise InputError(f"{file} holds only a policy. Name its run, or leave out --init.state all.")
    for name in archive.chunk_names(file):
        target = child.checkpoints / "chunks" / Path(name).name
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as aside:
            shutil.copyfile(file.parent / "chunks" / target.name, aside)
    return state


def _origin(init: InitSettings, state: dict[str, Any]) -> dict[str, Any]:
    """For the child's record."""
    policy = state["parts"]["policy"]
    steps = {"counts": state["run"]["meter"]["counts"]} if "run" in state else {}
    file = {"file": str(parent_file(init).resolve()), "run": _parent_record(init).get("id")}
    return file | {"method": policy["method"], "weights": archive.digest(policy["weights"])[:16], **steps}


def has_left_parent(init: InitSettings, child: RunFolder) -> bool:
    """Whether the child has a checkpoint of its own, and `init` still names the run that it came from.

    That one may then have trained on. Another run in its place is a changed input.
    """
    record = child.read_record()
    if "parent" not in record or not Checkpoints(child.checkpoints).newest_first():
        return False
    parent = _parent_record(init)
    return bool(parent) and parent.get("id") == parent_id(record, parent)


def _parent_record(init: InitSettings) -> dict[str, Any]:
    """Empty for a policy file that lies in no run."""
    path = locate(init.path)
    for folder in path.parents[:2] if path.is_file() else [path]:
        with suppress(InputError):
            return RunFolder(folder).read_record()
    return {}


def inherit_stages(init: InitSettings, method: str, child: RunFolder) -> None:
    """A pipeline then reuses those of the parent's stages whose settings it shares. They arrive all or none."""
    parent_file(init)
    parent = RunFolder(shared_policy(locate(init.path)))
    if parent.path.resolve() == child.path.resolve():
        raise InputError("A run cannot branch from itself. Choose another --out.")
    if parent.path.is_file() or parent.read_record()["method"] != method or (child.path / "stages").exists():
        return
    aside = child.path / _STAGES_ON_THEIR_WAY
    shutil.rmtree(aside, ignore_errors=True)
    for file in entries.own_files(parent.path, ["stages"]):
        if not file.name.startswith(".") and not file.is_symlink():
            target = aside / file.relative_to(parent.path / "stages")
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)
    if aside.exists():
        aside.rename(child.path / "stages")
