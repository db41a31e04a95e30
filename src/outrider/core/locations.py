"""Where the user's files are. A run keeps the names that it was given, and may go on from another working folder."""

from pathlib import Path

moved: dict[str, Path] = {}
"""For the present call: the names that stand for another file than they would from this working folder."""


def locate(name: str | Path) -> Path:
    return moved.get(str(name)) or Path(name).expanduser()
