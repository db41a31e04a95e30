"""Reading a pickle as data. No class or function that it names is imported or called: each becomes a `Held`."""

import bz2
import gzip
import io
import lzma
import math
import pickle
import zlib
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from outrider.core.errors import DamagedFile, InputError

_COMPRESSIONS: dict[bytes, Any] = {b"\x78": zlib, b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma, b"\x5d\0\0": lzma}


class Held:
    """What the pickle would have built an object from."""

    def __init__(self, name: str, arguments: Any = ()) -> None:
        self.name, self.arguments = name, arguments
        self.state: Any = None
        self.entries: dict[Any, Any] = {}
        self.members: list[Any] = []

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def append(self, member: Any) -> None:
        self.members.append(member)

    add = append


def read_pickle(path: Path) -> Any:
    """From pickle, cloudpickle, joblib (compressed or not), or a .npy file that holds one object."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    try:
        for magic, module in _COMPRESSIONS.items():
            if content.startswith(magic):
                content = module.decompress(content)
        file = io.BytesIO(content)
        if not content.startswith(np.lib.format.MAGIC_PREFIX):
            return plain(_Unpickler(file).load())
        is_old = np.lib.format.read_magic(file) == (1, 0)
        (np.lib.format.read_array_header_1_0 if is_old else np.lib.format.read_array_header_2_0)(file)
        return plain(plain(_Unpickler(file).load())[0])
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise DamagedFile(f"{path} is damaged, or no pickle: {type(error).__name__} {error}.") from error


def plain(node: Any) -> Any:
    """A NumPy array or number as itself, an array of objects as a list, and any other object as a dict of its
    entries or attributes. What those hold stays as it is."""
    if not isinstance(node, Held):
        return node
    if node.name == "_reconstruct" and isinstance(node.state, tuple):
        shape, dtype, is_fortran, data = node.state[-4:]
        return data if isinstance(data, list) else _array(data, dtype, shape, "F" if is_fortran else "C")
    if node.name == "_frombuffer":
        return _array(*node.arguments[:4])
    if node.name == "scalar":
        return _array(node.arguments[1], node.arguments[0], (), "C").item()
    if node.name == "encode":  # bytes, before protocol 3
        return node.arguments[0]
    if node.name == "OrderedDict" and node.arguments:
        return dict(node.arguments[0])
    return node.entries or node.members or (node.state if isinstance(node.state, dict) else {})


def _dtype(held: Held) -> np.dtype:
    dtype = np.dtype(str(held.arguments[0]))
    if dtype.kind not in "fiub":
        raise ValueError(f"an array holds {dtype}, not numbers")
    return dtype.newbyteorder(">" if held.state and held.state[1] == ">" else "<")


def _array(data: Any, dtype: Held, shape: Any, order: Any) -> np.ndarray:
    data = plain(data)
    raw = data.encode("latin-1") if isinstance(data, str) else data
    return np.frombuffer(raw, _dtype(dtype)).reshape(shape, order=order)


class _Unpickler(pickle._Unpickler):
    """Python's own, with every instruction that would import, call or set state replaced."""

    stack: list[Any]

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, encoding="latin-1")
        self._file = file

    def find_class(self, module: str, name: str) -> Held:
        return Held(name)

    def get_extension(self, code: int) -> None:
        self.stack.append(Held(""))

    def _instantiate(self, maker: Any, arguments: Any) -> None:
        self.stack.append(Held(maker.name, arguments))

    def _call(self) -> None:
        arguments = self.stack.pop()
        self._instantiate(self.stack.pop(), arguments)

    def _call_with_keywords(self) -> None:
        self.stack.pop()
        self._call()

    def _build(self) -> None:
        state, held = self.stack.pop(), self.stack[-1]
        if not isinstance(held, Held):
            raise ValueError("it sets the state of a plain value")
        held.state = state
        if held.name == "NumpyArrayWrapper":
            self.stack[-1] = self._joblib_array(state)

    def _joblib_array(self, about: dict[str, Any]) -> Any:
        """joblib writes an array's bytes straight after its description."""
        if about["dtype"].arguments[0].startswith("O"):
            return _Unpickler(self._file).load()
        if about.get("numpy_array_alignment_bytes") is not None:
            self._file.read(self._file.read(1)[0])
        data = self._file.read(math.prod(about["shape"]) * _dtype(about["dtype"]).itemsize)
        return _array(data, about["dtype"], about["shape"], about["order"])

    dispatch: ClassVar[Any] = pickle._Unpickler.dispatch | {
        pickle.REDUCE[0]: _call,
        pickle.NEWOBJ[0]: _call,
        pickle.NEWOBJ_EX[0]: _call_with_keywords,
        pickle.BUILD[0]: _build,
    }
