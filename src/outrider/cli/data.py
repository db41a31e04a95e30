"""The command `data`."""

import argparse
from typing import Any

from outrider.cli.flags import read_settings, refuse_extra
from outrider.cli.output import show
from outrider.core.settings import walk
from outrider.data.formats.table_settings import TableSettings

_LEFT_OUT = {
    "env": ("ID", "a table's environment, which gives its spaces; BOReL and PEARL: the family of tasks"),
    "attempts": ("N", "BOReL and PEARL: attempts in a trial"),
    "attempt_steps": ("N", "BOReL and PEARL: steps of an attempt"),
    "tasks": ("FILE", "PEARL: the file of tasks, if it is not beside the buffers"),
    "rows": ("START:END", "PEARL: the rows of each buffer to use, oldest first, as --rows=-1200:"),
}
_OF_TABLES = {name: field for name, field, _, _ in walk(TableSettings()) if "." not in name}


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("data", help="record, describe, import or export a dataset")
    parser.set_defaults(command=_run)
    actions = parser.add_subparsers(dest="data_action", metavar="{info,record,import,export}", required=True)

    info = actions.add_parser("info", help="check a dataset and describe it")
    info.add_argument("source", metavar="PATH")

    record = actions.add_parser(
        "record",
        help="play a policy and keep its episodes",
        epilog="Also: --env, --seed, --env.SETTING, and --eval.greedy true|false.",
    )
    record.add_argument(
        "source", metavar="POLICY", help="a run or a policy file; or with --env, `random` or file.py:function"
    )
    record.add_argument("--episodes", metavar="N", default=100, help="default: 100")
    record.add_argument("--epsilon", metavar="P", default=0, help="chance of a random action at each step")
    record.add_argument("--checkpoint", metavar="last|best|STEP", default="last")
    record.add_argument("--trust", metavar="CODE", action="append", default=[], help="your own network, named again")

    bring = actions.add_parser("import", help="convert a table of steps, or data of Minari, BOReL or PEARL, to ours")
    bring.add_argument(
        "source", metavar="SOURCE", help="a table, a folder, a PEARL snapshot, or a downloaded Minari id"
    )

    send = actions.add_parser("export", help="convert a dataset to Minari's format or BOReL's")
    send.add_argument("source", metavar="PATH")

    for action in (record, bring, send):
        target = "a new folder" + (", or a Minari id such as mine/cartpole-v0" if action is send else "")
        action.add_argument("target", metavar="OUT", nargs="?", help=target)
        action.add_argument("--out", metavar="OUT", help="the same, as a flag")
    bring.add_argument(
        "--format", choices=["auto", "hdf5", "npz", "csv", "parquet", "minari", "borel", "pearl"], default="auto"
    )
    send.add_argument("--format", choices=["minari", "borel", "borel-3d"], default="minari")
    for action in (info, bring):
        for name, (metavar, text) in _LEFT_OUT.items():
            action.add_argument(*_spellings(name), metavar=metavar, help=text)
        _add_table_flags(action)
    for action in (info, record, bring, send):
        action.add_argument("--json", action="store_true", help="print only the description, as JSON")
        action.set_defaults(parser=action)


def _add_table_flags(parser: argparse.ArgumentParser) -> None:
    flags = parser.add_argument_group(
        "tables",
        "Columns are found by their usual names. Otherwise give names or patterns with commas between, such as "
        "'x,y,sensor*', or `none`. --env.SETTING is as for training.",
    )
    unlike_columns: dict[str, dict[str, Any]] = {
        "action_space": {"choices": ["auto", "discrete", "box"]},
        "decimal_comma": {"action": "store_const", "const": True},
        "beyond_bounds": {"action": "store_const", "const": True},
    }
    for name, field in _OF_TABLES.items():
        form = unlike_columns.get(name, {"metavar": "COLUMNS"})
        flags.add_argument(*_spellings(name), help=field.metadata["help"], **form)


def _spellings(name: str) -> list[str]:
    return sorted({f"--{name.replace('_', '-')}", f"--{name}"})


def _run(options: argparse.Namespace, rest: list[str]) -> None:
    takes_env_settings = options.data_action != "export" and rest and rest[0].startswith("--env.")
    if options.data_action != "record" and not takes_env_settings:
        refuse_extra(rest)
    if options.data_action != "info" and not (options.out or options.target):
        options.parser.error("name the folder to write")
    show(lambda: _perform(options, rest), options.json, _describe)


def _perform(options: argparse.Namespace, rest: list[str]) -> dict[str, Any]:
    from outrider import datasets

    stated = {name: value for name in _LEFT_OUT | _OF_TABLES if (value := getattr(options, name, None)) is not None}
    stated |= read_settings(rest)
    if options.data_action == "info":
        return datasets.info(options.source, **stated)
    out = options.out or options.target
    if options.data_action == "record":
        given = {name: getattr(options, name) for name in ("episodes", "epsilon", "checkpoint", "trust")}
        return datasets.record(options.source, out, **stated | given)
    if options.data_action == "import":
        return datasets.import_data(options.source, out, options.format, **stated)
    if options.format == "minari":
        return datasets.export_minari(options.source, out)
    return datasets.export_borel(options.source, out, time_first=options.format == "borel-3d")


def _describe(info: dict[str, Any]) -> str:
    from outrider.data.formats.table_spaces import abridged

    if "model" in info:
        sizes = ", ".join(f"{name} {value}" for name, value in info["model"].items())
        return f"{info['path']}: a VAE for {info['env'] or 'an unnamed family'}, epoch {info['epoch']}\n{sizes}"
    lines = {
        "path": info["path"],
        "environment": info["env"] or "not named",
        "size": "{steps:,} steps, {episodes:,} episodes, {trajectories:,} trials, {tasks:,} tasks".format(**info),
        "return": "{return_mean:,.2f} (sd {return_std:,.2f}) for each trial; {reward_sum:,.2f} in all".format(**info),
        "observations": ", ".join(f"{key}: {entry}" for key, entry in info["observations"].items()),
        "actions": info["actions"],
        "on disk": f"{info['bytes'] / 1e6:,.1f} MB",
        "columns": "; ".join(f"{part}: {abridged(names)}" for part, names in info.get("columns", {}).items()),
        "left out": ", ".join(info.get("left_out", ())),
    }
    return "\n".join(f"{name:<13} {text}" for name, text in lines.items() if text)
