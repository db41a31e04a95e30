"""Reading the TOML and YAML files that users write, as people really save them."""

import codecs
import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

import yaml

from outrider.core.errors import InputError

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


# YAML 1.1 takes 3e-4 for text, because it has no decimal point.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?[0-9][0-9_]*(\.[0-9]*)?[eE][-+]?[0-9]+$"), list("-+0123456789")
)


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    """UTF-8 with or without a byte-order mark, or UTF-16 with one."""
    try:
        with path.open("rb") as file:
            raw = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(raw) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes:,} bytes.")
    try:
        text = raw.decode("utf-16" if raw[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_table(path: Path) -> dict[str, Any]:
    suffix = path.suffix.lower()
    if suffix not in (".toml", ".yaml", ".yml"):
        raise InputError(f"{path} must be a .toml, .yaml or .yml file.")
    text = read_text(path)
    try:
        table = tomllib.loads(text) if suffix == ".toml" else yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: {error.problem}.{_invisible(text)}") from error
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"{path}: {error}.{_invisible(text)}") from error
    except RecursionError:
        raise InputError(f"{path} is nested more than {MAX_DEPTH} levels deep.") from None
    if not isinstance(table, dict | None):
        raise InputError(f"{path} must hold names with their values, not a {type(table).__name__}.")
    _check_size(table, path)
    return table or {}


def parse_value(text: str) -> Any:
    """A flag's text as TOML would read it; text that is no TOML value stays text."""
    try:
        value = tomllib.loads(f"value = {text.lower() if text in ('True', 'False') else text}")["value"]
    except (ValueError, RecursionError):
        return text
    return value if isinstance(value, str | int | float | list | dict) else text


def _invisible(text: str) -> str:
    """Text pasted from a page or a chat brings characters that no parser's message makes plain."""
    if found := re.search("[\u00a0\u200b\u201c\u201d]", text):
        line = text.count("\n", 0, found.start()) + 1
        return f" Line {line} holds a {unicodedata.name(found[0]).lower()}; type it again."
    return ""


def _check_size(table: Any, path: Path) -> None:
    """YAML's aliases let a small file stand for an endless one."""
    pending, values = [(table, 0)], 0
    while pending:
        value, depth = pending.pop()
        values += 1
        if depth > MAX_DEPTH:
            raise InputError(f"{path} is nested more than {MAX_DEPTH} levels deep.")
        if values > MAX_VALUES:
            raise InputError(f"{path} holds more than {MAX_VALUES:,} values.")
        if isinstance(value, dict | list):
            pending += [(entry, depth + 1) for entry in (value.values() if isinstance(value, dict) else value)]
