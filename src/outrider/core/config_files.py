"""Reading the TOML and YAML files that users write, as people really save them."""

import codecs
import re
import tomllib
import unicodedata
from itertools import pairwise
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

    def construct_sequence(self, node: yaml.SequenceNode, deep: bool = False) -> list:
        for left, right in pairwise(node.value):
            is_unspaced = left.end_mark.index + 1 == right.start_mark.index
            are_numbers = left.tag in _NUMBERS and right.tag in _NUMBERS
            if is_unspaced and are_numbers and (problem := thousands_problem(f"{left.value},{right.value}")):
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=left.start_mark)
        return super().construct_sequence(node, deep)


_FLOAT = r"[-+]?([0-9][0-9_]*\.?[0-9_]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)"
_NUMBERS = {
    "tag:yaml.org,2002:int": r"[-+]?[0-9][0-9_]*|0x[0-9a-fA-F_]+|0b[01_]+",
    "tag:yaml.org,2002:float": _FLOAT,
}
_THOUSANDS = re.compile(r"(?<![\w.])\d{1,3}(,\d{3})*,0\d\d(?![\w.])")


def _integer(loader: _Loader, node: yaml.ScalarNode) -> int:
    text = node.value.replace("_", "")
    return int(text, 0 if text.startswith(("0x", "0b")) else 10)


# Numbers as YAML 1.2 has them. In 1.1, 010 is 8, 1:30 is 90, and 3e-4 is text.
_Loader.yaml_implicit_resolvers = {
    start: [(tag, pattern) for tag, pattern in resolvers if tag not in _NUMBERS]
    for start, resolvers in _Loader.yaml_implicit_resolvers.items()
}
for _tag, _pattern in _NUMBERS.items():
    _Loader.add_implicit_resolver(_tag, re.compile(f"^({_pattern})$"), list("-+.0123456789"))
_Loader.add_constructor("tag:yaml.org,2002:int", _integer)


def thousands_problem(text: str) -> str | None:
    """In a list, 1,024 would pass for the two numbers 1 and 24."""
    if found := _THOUSANDS.search(text):
        return f"{found[0]} could be one number or several; write {found[0].replace(',', '')}, without a comma"
    return None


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
    pending = [(table, 0)]
    values = 0
    while pending:
        value, depth = pending.pop()
        values += 1
        if depth > MAX_DEPTH:
            raise InputError(f"{path} is nested more than {MAX_DEPTH} levels deep.")
        if values > MAX_VALUES:
            raise InputError(f"{path} holds more than {MAX_VALUES:,} values.")
        if isinstance(value, dict | list):
            pending += [(entry, depth + 1) for entry in (value.values() if isinstance(value, dict) else value)]
