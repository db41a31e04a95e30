"""The `outrider` command. Heavy imports wait until a command needs them."""

import argparse
import errno
import io
import os
import sys
from collections.abc import Sequence

from outrider.cli import check, data, listing, runs, studies
from outrider.cli.flags import Parser
from outrider.core.errors import OutriderError
from outrider.core.ram import reuse_freed_memory
from outrider.core.secrets import kept_from_errors
from outrider.core.stdio import outlast_readers


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="outrider",
        description="Reinforcement learning for rare rewards, unseen tasks and long horizons.",
        epilog="Start with: outrider train ppo --env CartPole-v1",
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for module in (check, runs, studies, data, listing):
        module.add_commands(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status: 0 done, 2 bad input, 75 interrupted and saved, 1 anything else."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy multiplies nothing large here; its threads only spin
    reuse_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name with an accent must not end a run in an ASCII locale
        sys.stdout.reconfigure(errors="backslashreplace")
    outlast_readers()
    try:
        parser = build_parser()
        options, rest = parser.parse_known_args(arguments)
        if options.version:
            from importlib.metadata import version

            print(version("outrider"))
        elif "command" not in options:
            parser.parse_args(arguments)
            parser.print_help()
        else:
            with kept_from_errors():
                return options.command(options, rest) or 0
    except OutriderError as error:
        print(f"outrider: {error}".strip(), file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print("outrider: stopped at once. A run continues from its last checkpoint.", file=sys.stderr)
        return 1
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the last flush would complain too
        return 1
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        print(f"outrider: {error}. Make room, then repeat the command: the last checkpoint is whole.", file=sys.stderr)
        return 1
    return 0
