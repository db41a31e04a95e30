"""The wrappers that `env.wrappers` names: Gymnasium's by their bare names, and any other as `file.py:name`."""

import ast
import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gymnasium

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
        inspect.signature(wrapper).bind(None, *arguments, **keywords)
    except TypeError as error:
        raise InputError(f"env.wrappers: cannot call {call}: {error}. Write 'Name(argument=value)'.") from error
    inner = make()
    try:
        env = wrapper(inner, *arguments, **keywords)
    except (AssertionError, ValueError, TypeError) as error:
        if imports.names_code(call):
            raise
        raise InputError(f"env.wrappers: {call} does not fit this environment. {error}") from error
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"env.wrappers: {call} returned a {type(env).__name__}, not a gymnasium.Env.")
    return env


def _arguments(call: str) -> tuple[list[Any], dict[str, Any]]:
    try:
        parsed: Any = ast.parse("f" + (call.removeprefix(imports.callee(call)) or "()"), mode="eval").body
        keywords = {keyword.arg: ast.literal_eval(keyword.value) for keyword in parsed.keywords}
        return list(map(ast.literal_eval, parsed.args)), keywords
    except (SyntaxError, ValueError, AttributeError):
        raise InputError(f"env.wrappers: the arguments of {call} must be plain Python values.") from None
