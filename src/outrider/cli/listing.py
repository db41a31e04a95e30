"""The command `list`."""

import argparse
from pathlib import Path
from typing import Any

from outrider import registry
from outrider.cli.flags import refuse_extra

_STANDING_BY_NAME = {
    "small": "the default, which has no task of its own and so no one score",
    "smoke": "a check that the method runs, with no score",
    "paper": "a paper's",
}


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("list", help="list methods, presets, environments or suites")
    kinds = ["methods", "presets", "envs", "suites"]
    parser.add_argument("what", nargs="?", choices=kinds, help="default: methods and presets")
    parser.set_defaults(command=_list)


def _list(options: argparse.Namespace, rest: list[str]) -> None:
    refuse_extra(rest)
    if options.what == "envs":
        from outrider.envs.backends.catalogue import gymnasium_ids
        from outrider.envs.backends.procgen import game_ids
        from outrider.envs.tasks import TASKS

        print(_columns({name: entry.summary for name, entry in TASKS.items()}), end="\n\n")
        print("\n".join([*game_ids(), *gymnasium_ids()]))
        return
    if options.what == "suites":
        from outrider.study.baselines import suites

        print(_columns({name: registry.preset_summary(path) for name, path in suites().items()}))
        return
    methods = {name: entry.summary for name, entry in registry.METHODS.items()}
    presets = {
        f"{method} --preset {name}": path
        for method in registry.METHODS
        for name, path in registry.presets(method).items()
    }
    if options.what == "presets":
        for name, path in presets.items():
            print(f"{name}\n    {registry.preset_summary(path)}\n    {_standing(path)}")
        return
    summaries = {name: registry.preset_summary(path) for name, path in presets.items()}
    print("\n\n".join(map(_columns, [methods] if options.what else [methods, summaries])))


def _standing(preset: Path) -> str:
    """Whether it is a paper's or was measured here, which its second line says."""
    if preset.stem in _STANDING_BY_NAME:
        return _STANDING_BY_NAME[preset.stem]
    return preset.read_text(encoding="utf-8").splitlines()[1].removeprefix("# ")


def _columns(rows: dict[str, str]) -> str:
    width = max(map(len, rows))
    return "\n".join(f"{name:<{width}}  {summary}" for name, summary in rows.items())
