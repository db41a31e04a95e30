"""The wrappers that `env.wrappers` names: Gymnasium's by their bare names, and any other as `file.py:name`."""

import ast
import inspect
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from outrider.core import imports
from outrider.core.errors import InputError, suggest

_GYMNASIUMS = sorted({*gymnasium.wrappers.__all__} - {"vector", "RecordVideo", "HumanRendering"})
"""A stored run may name these without being trusted, so those that write files or open windows are not among them."""


def with_wrappers(make: Callable[[], gymnasium.Env], calls: Sequence[str]) -> Callable[[], gymnasium.Env]:
    """The first is the innermost. A worker imports a file for itself; any other wrapper travels to it whole."""
    for call in calls:
        name = imports.callee(call)
        wrapper = _found(name)
        make = partial(_wrapped, make, call, name if ".py:" in name.lower() else wrapper)
    return make


def _found(name: str) -> Any:
    if not imports.names_code(name) and name not in _GYMNASIUMS:
        hint = suggest(name, _GYMNASIUMS) or "Name any other as package:Wrapper or file.py:Wrapper."
        raise InputError(f"env.wrappers: {name!r} is not one of Gymnasium's that can be used here. {hint}")
    wrapper = imports.resolve(name) if imports.names_code(name) else getattr(gymnasium.wrappers, name)
    if not callable(wrapper):
        raise InputError(f"env.wrappers: {name} must be a function or class that takes an environment.")
    return wrapper


def _wrapped(make: Callable[[], gymnasium.Env], call: str, wrapper: Any) -> gymnasium.Env:
    wrapper = _found(wrapper) if isinstance(wrapper, str) else wrapper
    arguments, keywords = _arguments(call)
    try:
        bound = inspect.signature(wrapper).bind(None, *arguments, **keywords)
    except TypeError as error:
        raise InputError(f"env.wrappers: cannot call {call}: {error}. Write 'Name(argument=value)'.") from error
    for name, value in bound.arguments.items():
        if isinstance(value, list | tuple) and _wants_array(bound.signature.parameters[name]):
            bound.arguments[name] = np.array(value)
    inner = make()
    try:
        env = wrapper(inner, *bound.args[1:], **bound.kwargs)
    except (AssertionError, ValueError, TypeError) as error:
        if imports.names_code(call):
            raise
        raise InputError(f"env.wrappers: {call} does not fit this environment. {error}") from error
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"env.wrappers: {call} returned a {type(env).__name__}, not a gymnasium.Env.")
    return env


def _wants_array(parameter: inspect.Parameter) -> bool:
    """By its annotation, which may be text."""
    annotation = str(parameter.annotation).lower()
    return "ndarray" in annotation and not re.search("list|sequence|tuple", annotation.partition("ndarray")[0])


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.Call) and ast.unparse(node.func) in ("array", "np.array") and not node.keywords:
        return np.array(*map(ast.literal_eval, node.args))
    return ast.literal_eval(node)


def _arguments(call: str) -> tuple[list[Any], dict[str, Any]]:
    try:
        parsed: Any = ast.parse("f" + (call.removeprefix(imports.callee(call)) or "()"), mode="eval").body
        keywords = {keyword.arg: _value(keyword.value) for keyword in parsed.keywords}
        return list(map(_value, parsed.args)), keywords
    except (SyntaxError, ValueError, AttributeError, TypeError):
        raise InputError(f"env.wrappers: the arguments of {call} must be plain values, or array([...]).") from None
