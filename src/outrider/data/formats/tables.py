"""Files of named columns, whose rows are steps: HDF5, NPZ, CSV and Parquet. Nothing in them is unpickled."""

import csv
import re
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from outrider.core import files
from outrider.core.errors import DamagedFile, InputError
from outrider.core.imports import require
from outrider.data.formats import written_numbers as written

_FORMATS = {
    "hdf5": (".hdf5", ".h5", ".hdf"),
    "npz": (".npz",),
    "csv": (".csv", ".tsv", ".csv.gz", ".tsv.gz"),
    "parquet": (".parquet", ".pq"),
}
FORMATS = tuple(_FORMATS)
_DELIMITERS = "\t;,| "
"""Of those in a row of names, the first parts its cells."""
_MOST_TITLE_ROWS = 20


def format_of_table(path: Path) -> str | None:
    """By its suffix, or by that of the files in it."""
    for name in _FORMATS:
        if table_files(path, name) if path.is_dir() else path.name.lower().endswith(_FORMATS[name]):
            return name
    return None


def table_files(path: Path, format: str) -> list[Path]:
    """The file, or those of that format in the folder. Numbers in their names sort by value."""
    if not path.is_dir():
        return [path]
    found = [file for file in path.iterdir() if file.name.lower().endswith(_FORMATS[format]) and file.name[0] != "."]
    return sorted(found, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name))


class Table(ABC):
    """A column is read only when it is asked for, so that those which are left out may hold anything."""

    path: Path
    names: list[str]
    """Those within an HDF5 group or a Parquet struct are `outer/inner`."""
    advice = ""
    """What to check if the expected columns are not there."""
    comma_advice = "add --decimal-comma"

    def numbers(self, name: str) -> np.ndarray:
        """[rows, ...], all finite."""
        array = self._numbers(name)
        if array.dtype.kind not in "fiub" or not array.ndim:
            raise InputError(
                f"{self.path}: {name} is {array.dtype} {list(array.shape)}, and not rows of numbers. "
                "To leave it out, name the other columns with a flag such as --obs."
            )
        if array.dtype.kind == "f":
            self.refuse(name, array, ~(np.abs(array) <= np.finfo(np.float32).max), "is not a finite number")
        return array

    def labels(self, name: str) -> np.ndarray:
        """[rows] of text, from numbers or text."""
        return self._numbers(name).astype(str).ravel()

    def refuse(self, name: str, array: np.ndarray, is_bad: np.ndarray, why: str) -> None:
        """Names the first bad value, if there is one."""
        if is_bad.any():
            first = np.unravel_index(is_bad.argmax(), is_bad.shape)
            raise self.fault(name, int(first[0]), f"holds {float(array[first]):g}, which {why}")

    def fault(self, name: str, row: int, fault: str) -> InputError:
        return InputError(f"{self.path}, {self._place(row)}: {name} {fault}.")

    def _place(self, row: int) -> str:
        return f"index {row:,}"

    @abstractmethod
    def _numbers(self, name: str) -> np.ndarray: ...


@contextmanager
def open_table(
    path: Path, format: str, decimal_comma: bool = False, check_names: Callable[[Table], object] = lambda table: None
) -> Iterator[Table]:
    """`check_names` raises an InputError if the table lacks a needed name. Rows above those names are a title."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if not path.stat().st_size:
        raise InputError(f"{path} is empty.")
    if format == "hdf5":
        h5py = require("h5py", "tables")
        with _reading(path, "HDF5"):
            file = h5py.File(path, "r")
        with file:
            arrays = _datasets_in(path, file)
            is_d3rlpy = {"num_episodes", "actions_0", "terminated_0"} <= arrays.keys()
            yield _Arrays(path, "HDF5", _episodes_joined(path, arrays) if is_d3rlpy else arrays)
    elif format == "npz":
        with _reading(path, "NPZ"):
            archive = np.lib.npyio.NpzFile(path, allow_pickle=False)  # type: ignore[arg-type]
        with archive:
            yield _Arrays(path, "NPZ", archive)
    else:
        yield _CSV(path, decimal_comma, check_names) if format == "csv" else _Parquet(path)


@contextmanager
def _reading(path: Path, what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, EOFError, RuntimeError, csv.Error, zipfile.BadZipFile, zlib.error) as error:
        reason = str(error).partition("\n")[0].rstrip(".") or "it is cut short"
        raise DamagedFile(f"{path} cannot be read as {what}: {reason}.") from error


def _datasets_in(path: Path, file: Any) -> dict[str, Any]:
    names: list[str] = []
    with _reading(path, "HDF5"):
        file.visit(names.append)
        return {name: file[name] for name in names if isinstance(name, str) and hasattr(file[name], "shape")}


def _episodes_joined(path: Path, arrays: dict[str, Any]) -> dict[str, np.ndarray]:
    """d3rlpy has `actions_3` for each episode, and `observations_3_0` for a part of a tuple."""
    with _reading(path, "a replay of d3rlpy"):
        episodes = range(int(arrays["num_episodes"][()]))
        columns = [found.groups("") for name in arrays if (found := re.fullmatch(r"(\D+)_0(_\d+)?", name))]
        joined = {
            name + part: np.concatenate([arrays[f"{name}_{episode}{part}"] for episode in episodes])
            for name, part in columns
            if name != "terminated"
        }
        ends = np.cumsum([len(arrays[f"actions_{episode}"]) for episode in episodes]) - 1
        is_terminal = np.array([arrays[f"terminated_{episode}"][()] for episode in episodes], bool)
    steps = np.arange(len(joined["actions"]))
    return joined | {"terminals": np.isin(steps, ends[is_terminal]), "timeouts": np.isin(steps, ends[~is_terminal])}


class _Arrays(Table):
    def __init__(self, path: Path, what: str, arrays: Any) -> None:
        self.path = path
        self.names = list(arrays)
        self._what = what
        self._arrays = arrays

    def _numbers(self, name: str) -> np.ndarray:
        with _reading(self.path, f"{self._what}, in {name}"):
            return np.asarray(self._arrays[name])


class _ArrowTable(Table):
    """A cell may hold a number or a list of them, and either may be written as text."""

    _columns: list[Any]
    _decimal_comma = False
    _may_have_thousands_points = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self._arrow = require("pyarrow", "tables")
        self._compute = require("pyarrow.compute", "tables")

    def labels(self, name: str) -> np.ndarray:
        cells = self._column(name)
        if self._is_text(cells):
            cells = self._compute.utf8_normalize(cells.fill_null(""), "NFC")
            cells = self._compute.replace_substring(cells, "\N{NO-BREAK SPACE}", " ")
        labels = np.asarray(cells.to_numpy(zero_copy_only=False), str)
        if (labels == "").any():
            raise self.fault(name, int((labels == "").argmax()), "is empty")
        if (is_garbled := np.strings.find(labels, "\N{REPLACEMENT CHARACTER}") >= 0).any():
            raise self.fault(name, _first(is_garbled), "holds text that is not UTF-8. Save the file as UTF-8")
        return labels

    def _column(self, name: str) -> Any:
        if self.names.count(name) > 1:
            raise InputError(f"{self.path} has several columns called {name}. Give each a name of its own.")
        column = self._columns[self.names.index(name)].combine_chunks()
        return column.dictionary_decode() if hasattr(column, "dictionary") else getattr(column, "storage", column)

    def _numbers(self, name: str) -> np.ndarray:
        cells = self._column(name)
        shape = [len(cells)]
        is_list = self._is_text(cells) and written.matching(cells[:1], written.LIST).any()
        if is_list:
            cells = written.split_lists(cells, self._mark_in_lists(name, cells))
        while True:
            cells_per_row = int(np.prod(shape[1:]))
            if cells.null_count:
                raise self.fault(name, _first(cells.is_null()) // cells_per_row, "is empty")
            if not hasattr(cells, "value_lengths"):
                break
            lengths = np.asarray(cells.value_lengths())
            if (differs := lengths != lengths[:1]).any():
                fault = f"holds {lengths[differs][0]} numbers, where the first row has {lengths[0]}"
                raise self.fault(name, _first(differs) // cells_per_row, fault)
            shape.append(lengths.max(initial=0))
            cells = cells.flatten()
        if self._is_text(cells):
            cells = written.exact(cells, self._parsed(name, cells, cells_per_row, "." if is_list else None))
        return cells.to_numpy(zero_copy_only=False).reshape(shape)

    def _is_text(self, cells: Any) -> bool:
        return cells.type in (self._arrow.string(), self._arrow.large_string())

    def _parsed(self, name: str, cells: Any, cells_per_row: int, mark: written.Mark | None) -> Any:
        has_decimal_points = not self._may_have_thousands_points or written.marks_shown(cells[:100]) == ["."]
        if has_decimal_points and not self._decimal_comma:
            with suppress(self._arrow.ArrowInvalid):
                return cells.cast("float64")  # the usual case, in one pass
        text = written.plain(cells)
        mark = mark or self._mark(name, text, cells_per_row)
        if (is_number := written.are_numbers(text, mark)).all():
            return written.as_floats(text, mark)
        place = _first(~is_number)
        value = cells[place].as_py()
        fault = f"holds {value[:40]!r}, which is not a number" if value else "is empty"
        if written.marks_shown(text[place : place + 1]):
            fault += f" where the decimal mark is {mark!r}. Write the whole column in one way"
        raise self.fault(name, place // cells_per_row, fault)

    def _mark(self, name: str, text: Any, cells_per_row: int) -> written.Mark:
        """The column's own numbers decide; and if all are like 1,250 or 1.250, those of the other columns."""
        if self._decimal_comma:
            return ","
        if shown := written.marks_shown(text):
            return min(shown, key=lambda mark: (~written.are_numbers(text, mark)).sum())
        is_open = written.matching(text, "[.,]" if self._may_have_thousands_points else ",")
        is_open &= written.are_numbers(text, ".")
        if not is_open.any():
            return "."
        if len(self._marks_of_file) == 1:
            return self._marks_of_file[0]
        value = text[_first(is_open)].as_py()
        if "." in value and not self._marks_of_file:
            return "."
        fault = f"holds {value!r}, whose mark may stand before decimals or between thousands"
        remedy = f"If the file has decimal commas, {self.comma_advice}; if not, write it without commas"
        raise self.fault(name, _first(is_open) // cells_per_row, f"{fault}. {remedy}")

    def _mark_in_lists(self, name: str, cells: Any) -> written.Mark:
        if mark := written.mark_in_lists(cells):
            return mark
        if self._decimal_comma:
            return ","
        if self._marks_of_file != [","]:
            return "."
        place = _first(written.matching(cells, r"\d,\d"))
        fault = f"holds {cells[place].as_py()[:40]!r}, whose comma may be a decimal mark or part two numbers"
        raise self.fault(name, place, f"{fault}. For the first, {self.comma_advice}; or put a space after it")

    @cached_property
    def _marks_of_file(self) -> list[written.Mark]:
        texts = filter(self._is_text, self._columns)
        return sorted({mark for column in texts for mark in written.marks_shown(column)})


class _Parquet(_ArrowTable):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with _reading(path, "Parquet"), path.open("rb") as file:
            table = require("pyarrow.parquet", "tables").ParquetFile(file).read()
        leaves = [
            leaf for name, column in zip(table.column_names, table, strict=True) for leaf in _leaves(name, column)
        ]
        self.names = [name for name, _ in leaves]
        self._columns = [column for _, column in leaves]


class _CSV(_ArrowTable):
    """It has a row of names. Rows without any value are passed over."""

    advice = " A row above the numbers must name the columns."

    def __init__(self, path: Path, decimal_comma: bool, check_names: Callable[[Table], object]) -> None:
        super().__init__(path)
        self._decimal_comma = decimal_comma
        self._blank_rows: list[int] = []
        self._ragged_row: Any = None
        with _reading(path, "CSV"):
            # A column that is left out may be in any encoding; `labels` refuses one that is read.
            text = files.as_text(self._arrow.input_stream(path).read(), "replace").read()
            lines = text.split("\n", _MOST_TITLE_ROWS + 1)[: _MOST_TITLE_ROWS + 1]
            title_rows = next((row for row, line in enumerate(lines) if self._is_header(line, check_names)), 0)
            delimiter = self._take_names(lines[title_rows])
            table = self._read(text.encode(), delimiter, title_rows + 1)
        self._may_have_thousands_points = delimiter in ";\t"
        columns = [self._compute.utf8_trim_whitespace(column) for column in table]
        has_value = np.any([np.asarray(self._compute.not_equal(column, "")) for column in columns], axis=0)
        self._columns = [column.filter(has_value) for column in columns]
        rows = np.arange(len(table) + len(self._blank_rows)) + title_rows + 2
        self._rows = np.setdiff1d(rows, self._blank_rows)[has_value]

    def _take_names(self, line: str) -> str:
        """Returns their delimiter."""
        header = line.lstrip("# ")  # NumPy's savetxt writes it as a comment
        sniffer = csv.Sniffer()
        sniffer.preferred = list(_DELIMITERS)
        delimiter = sniffer.sniff(header[:1000], _DELIMITERS).delimiter  # a long line can take it seconds
        self.names = [name.strip() for name in next(csv.reader([header], delimiter=delimiter, skipinitialspace=True))]
        return delimiter

    def _is_header(self, line: str, check_names: Callable[[Table], object]) -> bool:
        try:
            self._take_names(line)
            check_names(self)
        except (InputError, csv.Error):
            return False
        return True

    def _read(self, content: bytes, delimiter: str, rows_above: int) -> Any:
        reader = require("pyarrow.csv", "tables")
        places = [str(place) for place in range(len(self.names))]
        try:
            return reader.read_csv(
                self._arrow.BufferReader(content),
                reader.ReadOptions(column_names=places, skip_rows=rows_above, use_threads=False),
                reader.ParseOptions(
                    delimiter=delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=self._on_ragged,
                ),
                reader.ConvertOptions(column_types=dict.fromkeys(places, self._arrow.string())),
            )
        except self._arrow.ArrowInvalid:
            if (row := self._ragged_row) is None:
                raise
        raise InputError(
            f"{self.path}, row {row.number:,}: its cells do not match the row of names, which begins "
            f"{self.names[0][:40]!r} and has {row.expected_columns}.{self.advice}"
        )

    def _on_ragged(self, row: Any) -> str:
        if row.text.strip(_DELIMITERS):
            self._ragged_row = row
            return "error"
        self._blank_rows.append(row.number)
        return "skip"

    def _place(self, row: int) -> str:
        """As a spreadsheet counts."""
        return f"row {self._rows[row]:,}"


def _leaves(name: str, column: Any) -> Iterator[tuple[str, Any]]:
    if require("pyarrow", "tables").types.is_struct(column.type):
        for field, member in zip(column.type, column.flatten(), strict=True):
            yield from _leaves(f"{name}/{field.name}", member)
    else:
        yield name, column


def _first(flags: Any) -> int:
    return int(np.argmax(np.asarray(flags)))
