"""The commands that work on many runs."""

from typing import Any


def add_commands(commands: Any) -> None:
    pass
