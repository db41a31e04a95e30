"""Every public name, argument, flag, setting and preset. After adding one: python -m tests.public_api"""

import argparse
import inspect
import json
from pathlib import Path

import outrider
from outrider import datasets, parts, registry
from outrider.cli.main import build_parser
from outrider.core.settings import walk
from outrider.envs.tasks import TASKS

PROMISED = Path(__file__).with_name("public_api.json")
MANUAL = "".join(page.read_text() for page in Path(__file__).parents[1].glob("docs/**/*.md"))
MADE_BY_US = {"Run", "Agent", "Evaluator", "Rollout"}


def arguments(function):
    """Their names, and the places of those that may be given by place."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # a property, or an exception
        return []
    placed = [f"{one.name} at {place}" for place, one in enumerate(parameters) if one.kind is one.POSITIONAL_OR_KEYWORD]
    return placed + [one.name for one in parameters if one.kind is one.KEYWORD_ONLY]


def python_names():
    found = {}
    for module in (outrider, parts, datasets):
        for name in module.__all__:
            item, place = getattr(module, name), f"{module.__name__}.{name}"
            found[place] = [] if name in MADE_BY_US else arguments(item)
            for member in vars(item) if inspect.isclass(item) else ():
                if not member.startswith("_") and any(f"{before}{member}(" in MANUAL for before in "`."):
                    found[f"{place}.{member}"] = arguments(getattr(item, member))
    return found


def flags(parser, command="outrider"):
    found = {command: [flag for action in parser._actions for flag in action.option_strings]}
    for action in parser._actions:
        for name, child in action.choices.items() if isinstance(action, argparse._SubParsersAction) else ():
            found |= flags(child, f"{command} {name}")
    return found


def settings():
    found = {"tasks": list(TASKS)}
    for method in registry.METHODS:
        found[f"presets of {method}"] = list(registry.presets(method))
        found[f"settings of {method}"] = [name for name, *_ in walk(registry.find(method).config())]
    return found


def offered():
    return python_names() | flags(build_parser()) | settings()


def withdrawn(promised, now):
    def entries(table):
        return {*table, *(f"{place}: {name}" for place, names in table.items() for name in names)}

    return sorted(entries(promised) - entries(now))


if __name__ == "__main__":
    now = offered()
    if PROMISED.exists() and (gone := withdrawn(json.loads(PROMISED.read_text()), now)):
        raise SystemExit(f"Programs may use these, so they must stay: {', '.join(gone)}")
    PROMISED.write_text("{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in now.items()) + "\n}\n")
