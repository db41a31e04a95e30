"""Late imports: optional packages, and the user's own code named as `module:name` or `file.py:name`."""

import dataclasses
import hashlib
import importlib
import importlib.util
import re
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from outrider.core import user_modules
from outrider.core.errors import InputError, missing_extra, suggest
from outrider.core.locations import locate, moved
from outrider.core.origins import made_of

handed_over: dict[str, Any] = {}
"""Python objects that were given in place of their names, by the names that settings record."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional package, or say how to install it."""
    try:
        found = importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(error.name or module, extra) from error
    if "." not in module:  # a part of a package may be wanted only for its list of names
        made_of(found)
    return found


def names_code(value: object) -> bool:
    return isinstance(value, str) and ":" in value


def callee(call: str) -> str:
    """`file.py:Name` of `file.py:Name(size=4)`."""
    found = re.fullmatch(r"((?:[^(]*|.*\.py):[\w.]+|\w+)\(.*\)", call, re.DOTALL)
    return found[1] if found else call


def name_of(code: Any) -> str:
    """The name under which settings record a Python object. `resolve` finds it again in this process."""
    if isinstance(code, str):
        return code
    named = getattr(code, "func", code)  # functools.partial
    name = f"{named.__module__}:{getattr(named, '__qualname__', type(named).__qualname__)}"
    is_derived_method = bool(getattr(code, "presets", None))
    if named is not code or "<" in name or is_derived_method:  # or two would pass for one, and share a run
        name += f"#{hashlib.sha256(_fingerprint(code).encode()).hexdigest()[:8]}"
    handed_over[name] = code
    return name


def _fingerprint(code: Any) -> str:
    """What a partial, a lambda, a closure or a method holds, in words that are the same in every process."""
    held = [getattr(code, part, None) for part in ("args", "keywords", "__defaults__")]
    if dataclasses.is_dataclass(code) and not isinstance(code, type):
        held += [name_of(part) for part in vars(code).values() if callable(part)]
    if body := getattr(code, "__code__", None):
        held += [body.co_code, body.co_names, [value for value in body.co_consts if not isinstance(value, CodeType)]]
        values = [cell.cell_contents for cell in code.__closure__ or ()] + [*map(code.__globals__.get, body.co_names)]
        held += [value for value in values if isinstance(value, str | int | float | tuple)]
    return re.sub(r" at 0x[0-9a-f]+", "", repr(held))


def names_of(code: Any) -> set[str]:
    """Of one object or name, or several, or None."""
    several = code if isinstance(code, list | tuple | set) else [] if code is None else [code]
    return set(map(name_of, several))


def resolve(name: str) -> Any:
    """The object called `package.module:name` or `file.py:name`. This runs the user's code."""
    found = handed_over[name] if name in handed_over else _imported(name)
    made_of(found)
    return found


def _imported(name: str) -> Any:
    source, _, attributes = name.rpartition(":")
    found = import_source(source)
    for attribute in attributes.split("."):
        if not hasattr(found, attribute):
            public = [known for known in dir(found) if not known.startswith("_")]
            raise InputError(f"{source} has nothing called {attributes!r}. {suggest(attribute, public)}")
        found = getattr(found, attribute)
    return found


def is_file_name(source: str) -> bool:
    return source.lower().endswith(".py")


def is_module_name(source: str) -> bool:
    return all(part.isidentifier() for part in source.split("."))


def file_of(source: str) -> Path:
    """Of a module: where it would lie in the working folder."""
    return Path(source).expanduser() if is_file_name(source) else Path(f"{source.replace('.', '/')}.py")


def names_same_code(stored: str, given: str) -> bool:
    """Whether `given` is a path to a file of the same name as `stored` has, and to the same object in it."""
    source, _, attribute = stored.rpartition(":")
    path, _, given_attribute = given.rpartition(":")
    return is_file_name(path) and attribute == given_attribute and Path(path).name == file_of(source).name


def search_folder(source: str) -> Path:
    """Where imports are looked for besides `sys.path`. A console script, unlike `python`, would not look there."""
    if is_file_name(source):
        return locate(source).resolve().parent
    return moved[source].parents[source.count(".")] if source in moved else Path.cwd()


def import_source(source: str) -> Any:
    if not (is_file_name(source) or is_module_name(source)):
        raise InputError(f"{source!r} is neither a module nor a .py file. Write file.py:name or module:name.")
    user_modules.search(search_folder(source))
    if is_file_name(source):
        return _import_file(locate(source).resolve())
    try:
        return importlib.import_module(source)
    except ModuleNotFoundError as error:
        raise InputError(f"Cannot import {source}: {error}.") from error


def _import_file(path: Path) -> ModuleType:
    name = f"outrider_user_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path, loader=SourceFileLoader(name, str(path)))
        if not path.is_file() or spec is None or spec.loader is None:
            raise InputError(f"There is no Python file {path}.")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
