"""Digests of a function or class as it stands in memory, with the user's functions and variables that it refers to.

A notebook's code has no file, and a lambda's meaning lies in the variables that it reads.
"""

import dis
import enum
import functools
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from outrider.core.source_digests import is_users, short_digest

_MAX_DEPTH = 12
_PLAIN = (str, bytes, int, float, complex, type(None), PurePath, enum.Enum, range, slice)
_NOT_CODE = {"NOP", "EXTENDED_ARG", "RESUME"}


class ObjectDigests:
    """Each is kept under the name by which the user knows it."""

    def __init__(self, root: Any) -> None:
        self.code: dict[str, str] = {}
        self.variables: dict[str, str] = {}
        self.texts: list[str] = []
        """The strings in all of them, some of which may name files."""
        self._visited: set[int] = set()
        self._variable("its value", root)

    def _variable(self, name: str, value: Any) -> None:
        _add(self.variables, name, self._describe(value, 0))

    def _describe(self, value: Any, depth: int) -> str:
        """In words that are the same in every process. The user's code is only named here, and digested apart."""
        inner = functools.partial(self._describe, depth=depth + 1)
        if isinstance(value, _PLAIN):
            self.texts += [str(value)] if isinstance(value, str | PurePath) else []
            return repr(value)
        if depth > _MAX_DEPTH:
            return "..."
        if isinstance(value, FunctionType | type):
            self._visit(value)
            return value.__qualname__ if _is_users(value) else f"{value.__module__}.{value.__qualname__}"
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            return f"{value.dtype}{value.shape}{short_digest(value.tobytes())}"
        if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
            return inner(value.detach().cpu().double().numpy())
        if isinstance(value, set | frozenset):
            return repr(sorted(map(inner, value)))
        if isinstance(value, Mapping):
            return repr(sorted((inner(key), inner(entry)) for key, entry in value.items()))
        if isinstance(value, list | tuple):
            return repr(list(map(inner, value)))
        return f"{inner(type(value))}({inner(_contents(value))})"

    def _visit(self, code: FunctionType | type) -> None:
        if id(code) in self._visited:
            return
        self._visited.add(id(code))
        if isinstance(code, type):
            self._visit_class(code)
        elif _is_users(code):
            self._visit_function(code)
        if wrapped := vars(code).get("__wrapped__"):
            self._describe(wrapped, 0)

    def _visit_class(self, kind: type) -> None:
        if not _is_users(kind):
            return
        members = {name: member for name, member in vars(kind).items() if _is_written_member(name, member)}
        _add(self.code, kind.__qualname__, self._describe([kind.__bases__, sorted(members)], 0))
        for name, member in members.items():
            self._variable(f"{kind.__qualname__}.{name}", member)

    def _visit_function(self, function: FunctionType) -> None:
        bodies = list(_with_nested(function.__code__))
        instructions = [
            (step.opname, "code" if isinstance(step.argval, CodeType) else step.argval)
            for body in bodies
            for step in dis.get_instructions(body)
            if step.opname not in _NOT_CODE
        ]
        _add(self.code, function.__qualname__, self._describe(instructions, 0))
        self._variable(f"the defaults of {function.__qualname__}", [function.__defaults__, function.__kwdefaults__])
        names = list(dict.fromkeys(name for body in bodies for name in body.co_names))
        read = {name for kind, name in instructions if kind in ("LOAD_GLOBAL", "LOAD_NAME")}
        variables = {name: function.__globals__[name] for name in names if name in read & function.__globals__.keys()}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it has no value yet
                variables[name] = cell.cell_contents
        for name, value in variables.items():
            self._variable(name, value)
            if isinstance(value, ModuleType) and _is_users(value):
                for attribute in filter(vars(value).__contains__, names):
                    self._variable(f"{name}.{attribute}", vars(value)[attribute])


def _add(digests: dict[str, str], name: str, description: str) -> None:
    """Two things may have one name. Then they share a digest."""
    digest = short_digest(description.encode(errors="backslashreplace"))
    digests[name] = digest if digests.get(name, digest) == digest else short_digest((digests[name] + digest).encode())


def _contents(value: Any) -> Any:
    """What makes an object of some other kind what it is."""
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, staticmethod | classmethod):
        return value.__func__
    if isinstance(value, property):
        return [value.fget, value.fset]
    attributes = getattr(value, "__dict__", None)
    if isinstance(attributes, dict) and (_is_users(type(value)) or hasattr(value, "__dataclass_fields__")):
        return attributes
    if hasattr(value, "__wrapped__"):
        return value.__wrapped__
    return re.sub(r"0x[0-9a-fA-F]+", "", repr(value))


def _is_users(code: Any) -> bool:
    """What a notebook defines belongs to a module without a file."""
    if isinstance(code, FunctionType):
        return is_users(code.__globals__.get("__file__") or ".") and not code.__code__.co_filename.startswith("<frozen")
    module = code if isinstance(code, ModuleType) else sys.modules.get(code.__module__)
    if file := getattr(module, "__file__", None):
        return is_users(file)
    return module is None or module.__name__ == "__main__"


def _is_written_member(name: str, member: Any) -> bool:
    """Not the docstring, nor what Python keeps there for itself."""
    return not name.startswith(("__", "_abc_")) or isinstance(member, FunctionType)


def _with_nested(body: CodeType) -> Iterator[CodeType]:
    yield body
    for constant in body.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)
