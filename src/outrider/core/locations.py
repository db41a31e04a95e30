"""Where the user's files are. A run keeps the names that it was given, and may go on from another working folder."""

from pathlib import Path

from outrider.core import hub

moved: dict[str, Path] = {}
"""For the present call: the names that stand for another file than they would from this working folder."""


def locate(name: str | Path) -> Path:
    if hub.is_address(name):
        return hub.policy_file(str(name))
    return moved.get(str(name)) or Path(name).expanduser()
