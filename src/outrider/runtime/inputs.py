"""The user's code and files that a run's settings name, as digests, so that a change to any of them is noticed."""

import hashlib
import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import gymnasium

from outrider.core import imports
from outrider.core.config_files import read_table
from outrider.core.errors import InputError
from outrider.core.locations import locate
from outrider.core.object_digests import ObjectDigests
from outrider.core.settings import code_settings, named_files
from outrider.core.source_digests import (
    Project,
    existing_files,
    is_opened_in_c,
    is_users,
    module_files,
    project_of,
    short_digest,
)
from outrider.runtime import software
from outrider.runtime.folder import RunFolder, shared_policy
from outrider.runtime.settings import InitSettings, RunConfig

Digests = dict[str, dict[str, str]]
"""By setting, the digest of each thing that it stands for, under a label such as `file rewards.py`."""
Kinds = tuple[str, ...]
"""How labels begin."""

VARIABLES: Kinds = ("variable ",)
"""These count as inputs only as long as the run itself does not change them: they may be a counter."""
SOFTWARE: Kinds = ("package ", "source in ")
OBJECTS: Kinds = (*VARIABLES, "code of ")


of_shipped_objects: dict[str, dict[str, str]] = {}
"""By name, for objects that another process has handed over: what they were there. Pickling changes their digests."""


def parent_file(init: InitSettings) -> Path:
    """The policy or checkpoint that a run starts from."""
    path = shared_policy(locate(init.path))
    return path if path.is_file() else RunFolder(path).checkpoint_file(init.checkpoint, init.state == "all")


def digests(method: str, config: RunConfig) -> Digests:
    """Of what can be found from here. Nothing is imported, and what is missing is left for the run to report."""
    code = {"method": method} | code_settings(config)
    found = {setting: dict(of_code(name)) for setting, name in code.items() if name}
    for setting, name in named_files(config):
        with suppress(OSError, ValueError, InputError):
            path = parent_file(config.init) if setting == "init.path" else locate(name)
            if "kwargs" not in setting and path.exists():
                found.setdefault(setting, {})[f"file {name}"] = digest_of(path)
    return {setting: labelled for setting, labelled in found.items() if labelled} | software.own_source(config)


def code_files(method: str, config: RunConfig) -> list[Path]:
    """The user's modules that the settings lead to."""
    return [file for _, project in _projects(method, config) for file in project.modules]


def function_names(named: Digests) -> list[str]:
    """Of the code that was handed over as objects."""
    labels = (label for labelled in named.values() for label in labelled)
    return [label.removeprefix("code of ") for label in labels if label.startswith("code of ")]


def unseen_files(method: str, config: RunConfig) -> Iterator[tuple[str, Path]]:
    """With its setting, each file that the code may read where no audit hook sees it, or that an argument names."""
    for setting, name in named_files(config):
        with suppress(OSError, ValueError):
            if "kwargs" in setting and (path := locate(name)).exists():
                within = [file for file in sorted(path.glob("*")) if is_opened_in_c(file.name)]
                yield from ((setting, file) for file in [path, *within] if file.is_file())
    for setting, project in _projects(method, config):
        yield from ((setting, file) for file in sorted(project.unseen_files))
    for setting, name in ({"method": method} | code_settings(config)).items():
        if name in imports.handed_over:
            texts = filter(is_opened_in_c, ObjectDigests(imports.handed_over[name]).texts)
            yield from ((setting, file) for file in existing_files(texts, [Path.cwd()]))


def changes(before: Digests, now: Digests, kinds: Kinds = ("",)) -> list[str]:
    """A phrase for each thing that both know, and in which they differ."""
    return list(dict.fromkeys(phrase(*differs) for differs in differing(before, now, kinds)))


def phrase(setting: str, label: str) -> str:
    return f"the {label.removeprefix('opened ')} ({setting})"


def as_trained(record: dict[str, Any]) -> Digests:
    """For comparing runs. One that saw an input change matches no run that saw only one of its versions."""
    digests = {setting: dict(labelled) for setting, labelled in record.get("inputs", {}).items()}
    for setting, labelled in record.get("other_inputs", {}).items():
        for label, others in labelled.items():
            digests.setdefault(setting, {})[label] = "+".join([*others, digests.get(setting, {}).get(label, "")])
    if version := record.get("versions", {}).get("outrider"):
        digests.setdefault("outrider", {})["release of Outrider"] = "+".join(
            [version, *record.get("later_releases", [])]
        )
    return digests


def digest_of(path: Path) -> str:
    """Of a file, or of the files in a folder. Of a run, only what it has learnt counts."""
    if path.is_file():
        status = path.stat()
        return _file_digest(path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if (path / "dataset.json").exists():
        members = [path / "dataset.json", *path.glob("*.npy")]
    elif (path / "run.json").exists():
        members = [*path.glob("*.safetensors"), *path.glob("stages/*/*.safetensors")]
        members = members or list(path.glob("checkpoints/step-*.safetensors"))
    else:
        members = [file for depth in range(3) for file in path.glob("[!.]*/" * depth + "[!.]*") if file.is_file()]
    listing = [(file.relative_to(path).as_posix(), digest_of(file)) for file in sorted(members)]
    return short_digest(json.dumps(listing).encode())


@lru_cache(maxsize=1 << 17)
def _file_digest(path: Path, *stamp: int) -> str:
    """`stamp` changes with the file. A study asks once for each of its runs, and a dataset may be large."""
    with suppress(InputError, TypeError):  # in TOML or YAML, a comment is no change
        return short_digest(json.dumps(read_table(path), default=str).encode())
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def differing(before: Digests, now: Digests, kinds: Kinds = ("",)) -> Iterator[tuple[str, str]]:
    for setting, labelled in before.items():
        for label, digest in labelled.items():
            if label.startswith(kinds) and now.get(setting, {}).get(label, digest) != digest:
                yield setting, label


def of_code(name: str) -> Iterator[tuple[str, str]]:
    """Each label with its digest."""
    if name in of_shipped_objects:
        yield from of_shipped_objects[name].items()
    elif name in imports.handed_over:
        yield from _of_object(imports.handed_over[name])
        module = sys.modules.get(name.partition(":")[0])
        file = getattr(module, "__file__", None)
        if file and is_users(file) and not name.startswith("__main__:"):  # a script holds more than its environment
            yield from _of_sources([Path(file)])
    elif imports.names_code(name):
        yield from _of_sources(_source_files(name.rpartition(":")[0]))
    elif name in gymnasium.registry:
        yield from _of_registered(gymnasium.registry[name])


def _of_registered(spec: Any) -> Iterator[tuple[str, str]]:
    """The caller may have registered an id for a class of their own."""
    entry_point = spec.entry_point
    if isinstance(entry_point, str):
        module, _, attribute = entry_point.partition(":")
        if module != "__main__":
            if files := list(filter(is_users, module_files(module, []))):
                yield from _of_sources(files)
                yield from _of_object([spec.kwargs, spec.max_episode_steps])
            return
        entry_point = getattr(sys.modules[module], attribute, None)
    if ObjectDigests(entry_point).code:
        yield from _of_object([entry_point, spec.kwargs, spec.max_episode_steps])


def _projects(method: str, config: RunConfig) -> Iterator[tuple[str, Project]]:
    for setting, name in ({"method": method} | code_settings(config)).items():
        if name in imports.handed_over:
            file = getattr(sys.modules.get(name.partition(":")[0]), "__file__", None)
            files = [Path(file)] if file and is_users(file) and not name.startswith("__main__:") else []
        elif imports.names_code(name):
            files = _source_files(name.rpartition(":")[0])
        else:
            entry_point = getattr(gymnasium.registry.get(name), "entry_point", None)
            module = entry_point.partition(":")[0] if isinstance(entry_point, str) else "__main__"
            files = [] if module == "__main__" else list(filter(is_users, module_files(module, [])))
        if files:
            yield setting, project_of(files)


def _source_files(source: str) -> list[Path]:
    if imports.is_file_name(source):
        return [locate(source)]
    return module_files(source, [imports.search_folder(source)]) if imports.is_module_name(source) else []


def _of_sources(files: list[Path]) -> Iterator[tuple[str, str]]:
    if not files:
        return
    project = project_of(files)
    home = files[-1].resolve().parent
    for file, digest in project.modules.items():
        yield f"file {os.path.relpath(file, home)}", digest


def _of_object(code: Any) -> Iterator[tuple[str, str]]:
    found = ObjectDigests(code)
    yield from ((f"code of {name}", digest) for name, digest in found.code.items())
    yield from ((f"variable {name}", digest) for name, digest in found.variables.items())
