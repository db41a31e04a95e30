"""The command `check`."""

import argparse
import textwrap
from typing import Any

import outrider
from outrider.cli.flags import read_settings
from outrider.cli.output import show
from outrider.core.errors import InputError


def add_commands(commands: Any) -> None:
    check = commands.add_parser(
        "check",
        help="look for faults in an environment, and say what to train first",
        epilog="Also: --env.SETTING, as for training. The exit status is 1 if it finds a fault.",
    )
    check.add_argument("id", metavar="ENV", help="a Gymnasium id, a built-in task, module:factory or file.py:factory")
    check.add_argument("--json", action="store_true", help="print only the result, as JSON")
    check.set_defaults(command=_check)


def _check(options: argparse.Namespace, rest: list[str]) -> int:
    settings = read_settings(rest)
    for name in (name for name in settings if not name.startswith("env.")):
        raise InputError(f"check takes only the environment's settings, such as --env.kwargs.NAME, and not --{name}.")
    of_env = {name.removeprefix("env."): value for name, value in settings.items()}
    return int(bool(show(lambda: outrider.check(options.id, **of_env), options.json, _describe)["faults"]))


def _describe(report: dict[str, Any]) -> str:
    lines = [("observations", report["observation_space"]), ("actions", report["action_space"])]
    if "steps" in report:
        lines += _figures(report)
    lines += [("remark", remark) for remark in report["remarks"]]
    lines += [("FAULT", f"{fault['problem']} {fault['remedy']}") for fault in report["faults"]] or [("faults", "none")]
    wrapped = [
        textwrap.fill(f"{name:<13} {' '.join(text.split())}", 110, subsequent_indent=" " * 14) for name, text in lines
    ]
    if advice := report.get("advice"):
        wrapped += ["", textwrap.fill(f"Try {advice['method']} first. {advice['why']}", 110), f"  {advice['command']}"]
    return "\n".join([report["env"], *wrapped])


def _figures(report: dict[str, Any]) -> list[tuple[str, str]]:
    spread = "{mean:,.4g} on average, from {min:,.4g} to {max:,.4g}".format_map
    limit = f"; the time limit is {report['time_limit']:,}" if report["time_limit"] else ""
    lines = [
        ("speed", f"{report['steps_per_second']:,} steps a second, in one copy"),
        ("random play", f"{report['steps']:,} steps, in which {report['episodes']:,} episodes ended{limit}"),
    ]
    lines += [(name, spread(report[name])) for name in ("length", "return") if report[name]]
    lines.append(("reward", f"{spread(report['reward'])}; {report['reward']['share_paid']:.1%} of the steps have one"))
    scale = "from {min:,.4g} to {max:,.4g}; its numbers span {narrowest_range:,.3g} to {widest_range:,.3g}".format_map
    return lines + [("scale", f"{key}: {scale(figures)}") for key, figures in report["scales"].items()]
