"""The pictures and videos in run folders, chosen to fit into one page."""

import base64
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from outrider.study.report.records import Record, RunRecords

BUDGET_BYTES = 30 << 20
_TYPES = {"pictures": {".png": "image/png", ".svg": "image/svg+xml"}, "videos": {".mp4": "video/mp4"}}


class Item(NamedTuple):
    record: Record
    name: str
    path: Path
    type: str
    leading: bool
    """From the first run of its arm and task that has any: not picked for how it looks."""


def choose(collection: RunRecords) -> tuple[list[Item], int]:
    """Every arm's first run, then every arm's second, while they fit. Also returns how many files are left out."""
    cells = [[record for record in records if any(_files(record))] for records in collection.cells().values()]
    items = []
    room = BUDGET_BYTES
    omitted = 0
    for turn, records in enumerate(itertools.zip_longest(*cells)):
        for record in filter(None, records):
            for name, path, kind in _files(record):
                if (size := path.stat().st_size) > room:
                    omitted += 1
                else:
                    room -= size
                    items.append(Item(record, name, path, kind, leading=turn == 0))
    return items, omitted


def data_address(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _files(record: Record) -> Iterator[tuple[str, Path, str]]:
    """Links are not followed: a page is made to be passed on, and must hold nothing from outside the run."""
    for stage, folder in record.with_stages():
        for part, types in _TYPES.items():
            for path in sorted(folder.path.glob(f"{part}/[!.]*")):
                if (
                    path.suffix.lower() in types
                    and path.is_file()
                    and not (path.is_symlink() or path.parent.is_symlink())
                ):
                    yield f"{stage}/{path.stem}".lstrip("/"), path, types[path.suffix.lower()]
