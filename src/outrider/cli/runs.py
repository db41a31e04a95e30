"""The commands `train`, `resume`, `eval` and `export`."""

import argparse
import gc
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

import outrider
from outrider import registry
from outrider.cli.flags import main_settings_help, read_settings, refuse_extra, settings_help
from outrider.cli.output import describe_cost, describe_export, describe_result, show
from outrider.cli.studies import add_dry_run, add_placement, show_study
from outrider.core.errors import InputError
from outrider.core.settings import checked, flatten
from outrider.runtime import signals

_ENV = "a Gymnasium id, a built-in task, module:factory or file.py:factory"
_MOST_MAIN_SETTINGS = 12


def add_commands(commands: Any) -> None:
    train = commands.add_parser(
        "train",
        help="train an agent; repeating the command resumes it",
        usage="outrider train METHOD [options] [--any.setting VALUE]",
        description="`outrider train METHOD --help` shows the settings that matter most for a method.",
        epilog="Settings resolve as defaults < preset < file < flags.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=False,
    )
    train.add_argument("method", nargs="?", metavar="METHOD", help=", ".join(registry.METHODS))
    train.add_argument("-h", "--help", action="store_true", help="show this, with the method's main settings")
    train.add_argument("--help-all", nargs="?", const="", metavar="GROUP", help="show all its settings, or one group's")
    train.add_argument("--preset", metavar="NAME", help="see `outrider list presets`")
    train.add_argument("--config", metavar="FILE", help="settings in TOML or YAML")
    train.add_argument("--env", metavar="ID", help=_ENV)
    train.add_argument("--steps", metavar="N", help="the budget, such as 1e6")
    train.add_argument("--seed", metavar="S", help="the random seed")
    train.add_argument("--out", metavar="DIR", help="default: runs/METHOD-TASK-DIGEST-sSEED")
    train.add_argument("--trials", metavar="N", help="a study of N runs, with seeds from --seed up, and its report")
    add_placement(train)
    add_dry_run(train)
    train.set_defaults(command=_train, parser=train)

    resume = commands.add_parser(
        "resume",
        help="continue a run from its folder",
        epilog="Settings that cannot change a result may change too: --log.every, --checkpoint.seconds, --eval.videos.",
    )
    resume.add_argument("folder", metavar="DIR")
    resume.add_argument("--steps", metavar="N", help="a new budget, counted from the run's start")
    resume.add_argument("--env", metavar="ID", help="your own environment, named again")
    resume.add_argument(
        "--changed_inputs",
        "--changed-inputs",
        metavar="restart|continue",
        help="what to do if your code or files have changed since the run began",
    )
    resume.set_defaults(command=_resume)

    evaluate = commands.add_parser(
        "eval", help="score a stored policy", epilog="Also: --seed, --device, --env.SETTING and --eval.SETTING."
    )
    evaluate.add_argument(
        "folder", metavar="POLICY", help="a run, a policy file, hf://owner/name, or with --env a file.py:function"
    )
    evaluate.add_argument("--env", metavar="ID", help=f"{_ENV}; default: the run's")
    evaluate.add_argument("--split", choices=["train", "validation", "test"], default="test")
    evaluate.add_argument("--checkpoint", metavar="last|best|STEP", default="last")
    evaluate.add_argument("--episodes", metavar="N")
    evaluate.add_argument("--video", action="store_true", help="also record five episodes (--eval.videos N for more)")
    evaluate.add_argument("--watch", action="store_true", help="show them live; Space pauses and Escape leaves")
    evaluate.set_defaults(command=_evaluate)

    export = commands.add_parser("export", help="write a policy as a file that needs no Outrider, or a folder to share")
    export.add_argument("folder", metavar="DIR", help="a run folder or a policy file")
    export.add_argument("file", metavar="OUT", help="FILE.onnx, FILE.pt2 for torch.export, or a folder for a model hub")
    export.add_argument("--checkpoint", metavar="last|best|STEP", default="last")
    export.add_argument("--batch", metavar="N", type=int, default=1, help="environments that it acts for at once")
    export.set_defaults(command=_export)

    for command in (resume, evaluate, export):
        command.add_argument(
            "--trust",
            metavar="CODE",
            action="append",
            default=[],
            help="your own network, bonus, learner or method, named again",
        )
    for command in (train, resume, evaluate, export):
        command.add_argument("--json", action="store_true", help="print only the result, as JSON")


def _train(options: argparse.Namespace, rest: list[str]) -> int:
    if options.help and not options.method:
        options.parser.print_help()
        return 0
    if not options.method:
        raise InputError(f"Name a method: {', '.join(registry.METHODS)}. See `outrider train --help`.")
    if options.help or options.help_all is not None:
        print(_help(options))
        return 0
    settings = read_settings(rest) | _given(options, "env", "steps", "seed")
    if options.trials is not None:
        from outrider.study.runner import run_trials

        config = registry.configure(options.method, options.preset, options.config, settings)
        placement = options.out, options.ray, options.workers, options.dry_run
        return show_study(lambda: run_trials(options.method, config, options.trials, *placement), options.json)
    if _given(options, "ray", "workers"):
        raise InputError("--ray and --workers place several runs, so they need --trials. See also --env.workers.")

    def train() -> dict[str, Any]:
        typed = checked(registry.find(options.method).config(), settings)  # no flag may pass for an argument
        if options.dry_run:
            return outrider.dry_run(options.method, preset=options.preset, config=options.config, **typed)
        return outrider.train(options.method, preset=options.preset, config=options.config, out=options.out, **typed)

    if options.dry_run:
        show(train, options.json, describe_cost)
    else:
        _show_run(train, options)
    return 0


def _help(options: argparse.Namespace) -> str:
    config = registry.configure(options.method, options.preset, options.config)
    if options.help_all is not None:
        return settings_help(config, options.help_all)
    common = flatten(outrider.TrainConfig())
    own = [name for name in flatten(config) if name not in common]
    main = registry.find(options.method).main_settings or own[:_MOST_MAIN_SETTINGS]
    options.parser.description = main_settings_help(options.method, config, main)
    return options.parser.format_help().rstrip()


def _resume(options: argparse.Namespace, rest: list[str]) -> None:
    settings = read_settings(rest)
    for name in settings.keys() & {"folder", "trust", "quiet", "on_row"}:  # no flag may pass for an argument
        raise InputError(f"There is no setting {name!r}.")
    changes = settings | _given(options, "steps", "env", "changed_inputs")
    _show_run(lambda: outrider.resume(options.folder, trust=options.trust, **changes), options)


def _evaluate(options: argparse.Namespace, rest: list[str]) -> None:
    arguments = read_settings(rest) | _given(
        options, "folder", "env", "split", "checkpoint", "episodes", "video", "watch", "trust"
    )
    show(lambda: outrider.evaluate(**arguments), options.json, describe_result)


def _export(options: argparse.Namespace, rest: list[str]) -> None:
    refuse_extra(rest)
    arguments = _given(options, "checkpoint", "batch", "trust")
    show(lambda: outrider.export(options.folder, options.file, **arguments), options.json, describe_export)


def _show_run(work: Callable[[], dict[str, Any]], options: argparse.Namespace) -> None:
    with signals.deferred():  # already while torch loads
        _load_libraries()
        if "LOCAL_RANK" in os.environ and os.environ.get("RANK", "0") != "0":  # under torchrun, rank 0 prints
            work()
        else:
            show(work, options.json, describe_result)


def _load_libraries() -> None:
    """Imports make half a million objects that all stay. Looking for garbage among them takes a fifth of the start."""
    if "torch" not in sys.modules:
        gc.disable()
        importlib.import_module("outrider.api")
        gc.freeze()
        gc.enable()


def _given(options: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(options, name) for name in names if getattr(options, name) is not None}
