"""Reading a pickle as data. No class or function that it names is imported or called: each is a `PickledObject`."""

import bz2
import io
import lzma
import math
import operator
import pickle
import re
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from outrider.core import ram
from outrider.core.errors import DamagedFile, InputError

_DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    b"\x78": zlib.decompressobj,
    b"\x1f\x8b": partial(zlib.decompressobj, 16 + zlib.MAX_WBITS),
    b"BZh": bz2.BZ2Decompressor,
    b"\xfd7zXZ": lzma.LZMADecompressor,
    b"\x5d\0\0": lzma.LZMADecompressor,
}
_COPIES = 3  # of the content, at the worst moment: the file's, a frame's and an array's


class PickledObject:
    """What the pickle would have built an object from."""

    def __init__(self, name: str, arguments: Any = ()) -> None:
        self.name = name
        self.arguments = arguments
        self.state: Any = None
        self.entries: dict[Any, Any] = {}
        self.members: list[Any] = []

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def append(self, member: Any) -> None:
        self.members.append(member)

    add = append


class _Tuple(tuple):
    """Compared by identity. Hashing nested tuples can overflow the C stack, or take for ever if they share parts."""

    __slots__ = ()
    __hash__ = object.__hash__
    __eq__ = object.__eq__
    __repr__ = object.__repr__


def read_pickle(path: Path) -> Any:
    """From pickle, cloudpickle, joblib (compressed or not), or a .npy file that holds one object."""
    limit = ram.available_bytes() // _COPIES
    try:
        content = path.read_bytes() if path.stat().st_size <= limit else None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    try:
        if content is None or len(content := _unpacked(content, limit + 1)) > limit:
            raise InputError(f"{path} holds over {limit / 1e9:,.1f} GB, which is more than the free memory can read.")
        file = io.BytesIO(content)
        if not content.startswith(np.lib.format.MAGIC_PREFIX):
            return plain(_Unpickler(file).load())
        is_old = np.lib.format.read_magic(file) == (1, 0)
        (np.lib.format.read_array_header_1_0 if is_old else np.lib.format.read_array_header_2_0)(file)
        return plain(plain(_Unpickler(file).load())[0])
    except InputError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise DamagedFile(f"{path} is damaged, or no pickle: {fault(error)}.") from error


def fault(error: Exception) -> str:
    """For a message. An error's text may quote any amount of the file."""
    return f"{type(error).__name__} {str(error)[:200]}".strip()


def plain(node: Any) -> Any:
    """A NumPy array or number as itself, an array of objects as a list, and any other object as a dict of its
    entries or attributes. What those hold stays as it is."""
    if not isinstance(node, PickledObject):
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


def _unpacked(content: bytes, most: int) -> bytes:
    """At most so many bytes, if it is compressed."""
    make = next((make for magic, make in _DECOMPRESSORS.items() if content.startswith(magic)), None)
    if make is None:
        return content
    content = (decompressor := make()).decompress(content, most)
    if len(content) < most and not decompressor.eof:
        raise EOFError("the compressed data are cut short")
    return content


def _dtype(held: PickledObject) -> np.dtype:
    if not re.fullmatch(r"[fiub]\d+", code := held.arguments[0]):
        raise ValueError(f"an array holds {code}, not numbers")
    return np.dtype(code).newbyteorder(">" if held.state and held.state[1] == ">" else "<")


def _array(data: Any, dtype: PickledObject, shape: Any, order: Any) -> np.ndarray:
    data = plain(data)
    raw = data.encode("latin-1") if isinstance(data, str) else data
    return np.frombuffer(raw, _dtype(dtype)).reshape(shape, order=order)


class _Unpickler(pickle._Unpickler):
    """Python's own, with every instruction that would import, call, set state or trust a size replaced."""

    stack: list[Any]
    read: Callable[[int], bytes]
    pop_mark: Callable[[], list[Any]]

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, encoding="latin-1")
        self._file = file

    def find_class(self, module: str, name: str) -> PickledObject:
        return PickledObject(name)

    def get_extension(self, code: int) -> None:
        self.stack.append(PickledObject(""))

    def _instantiate(self, maker: Any, arguments: Any) -> None:
        self.stack.append(PickledObject(maker.name, arguments))

    def _call(self) -> None:
        arguments = self.stack.pop()
        self._instantiate(self.stack.pop(), arguments)

    def _call_with_keywords(self) -> None:
        self.stack.pop()
        self._call()

    def _tuple(self, size: int) -> None:
        self.stack.append(_Tuple([self.stack.pop() for _ in range(size)][::-1]))

    def _marked_tuple(self) -> None:
        members = self.pop_mark()
        self.stack.append(_Tuple(members))

    def _bytearray(self) -> None:
        """Python's own would first allocate whatever length the file claims."""
        size = int.from_bytes(self.read(8), "little")
        self.stack.append(self.read(size))

    def _build(self) -> None:
        state = self.stack.pop()
        held = self.stack[-1]
        if not isinstance(held, PickledObject):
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
        count = math.prod(map(operator.index, about["shape"][:64]))
        data = self._file.read(count * _dtype(about["dtype"]).itemsize)
        return _array(data, about["dtype"], about["shape"], about["order"])

    dispatch: ClassVar[Any] = pickle._Unpickler.dispatch | {
        pickle.REDUCE[0]: _call,
        pickle.NEWOBJ[0]: _call,
        pickle.NEWOBJ_EX[0]: _call_with_keywords,
        pickle.BUILD[0]: _build,
        pickle.TUPLE1[0]: partial(_tuple, size=1),
        pickle.TUPLE2[0]: partial(_tuple, size=2),
        pickle.TUPLE3[0]: partial(_tuple, size=3),
        pickle.TUPLE[0]: _marked_tuple,
        pickle.FROZENSET[0]: _marked_tuple,
        pickle.BYTEARRAY8[0]: _bytearray,
    }
