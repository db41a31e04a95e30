"""One file for a tree of state: arrays in safetensors, the rest as JSON in its header, under one digest."""

import hashlib
import json
import sys
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from outrider.core.errors import DamagedFile, InputError
from outrider.core.files import check_format, replacing
from outrider.core.migrations.archives import current_tree
from outrider.core.step import Arrays

FORMAT = 2
_HEADER = "outrider"


@dataclass(eq=False)
class Chunk:
    """A tree of arrays that never changes, stored once in `chunks/` and shared by every archive that holds them.

    The owner keeps the same object for as long as the content stands, and makes a new one when it changes.
    """

    read: Callable[[], Any]
    name: str = ""
    """Its file, named by the content's digest; empty until first written."""


def write(path: Path, tree: Any) -> None:
    arrays: Arrays = {}
    skeleton = _split(tree, "", arrays, path.parent / "chunks")
    _write_file(path, skeleton, arrays, _digest(skeleton, arrays))


def read(path: Path) -> Any:
    """The tree, after its digest has been checked. Chunks are read, and checked, when asked for."""
    header, arrays = _read_file(path, with_arrays=True)
    if _digest(header.get("tree"), arrays) != header.get("digest"):
        raise DamagedFile(f"{path} is damaged: its content does not match its digest.")
    tree = _join(header["tree"], arrays, path.parent / "chunks")
    return tree if header["format"] == FORMAT else current_tree(tree, digest)


def digest(tree: Any) -> str:
    """Of a tree without chunks."""
    arrays: Arrays = {}
    return _digest(_split(tree, "", arrays, Path()), arrays)


def chunk_names(path: Path) -> set[str]:
    """The chunks that an archive refers to, from its header alone."""

    def names(node: Any) -> Iterator[str]:
        if isinstance(node, dict) and "$chunk" in node:
            yield node["$chunk"]
        elif isinstance(node, dict | list):
            for child in node.values() if isinstance(node, dict) else node:
                yield from names(child)

    return set(names(_read_file(path, with_arrays=False)[0].get("tree")))


def _write_file(path: Path, skeleton: Any, arrays: Arrays, digest: str) -> None:
    header = json.dumps({"format": FORMAT, "digest": digest, "tree": skeleton})
    with replacing(path) as aside:
        aside.write_bytes(safetensors.numpy.save(arrays, metadata={_HEADER: header}))


def _read_file(path: Path, with_arrays: bool) -> tuple[dict[str, Any], Arrays]:
    if not path.is_file():
        raise DamagedFile(f"{path} is missing.")
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            header = dict(json.loads((file.metadata() or {}).get(_HEADER, "{}")))
            check_format(header.get("format"), FORMAT, path)
            names = file.keys() if with_arrays else []
            return header, {name: file.get_tensor(name) for name in names}
    except (safetensors.SafetensorError, ValueError, TypeError) as error:
        _refuse_sb3(path)
        raise DamagedFile(f"{path} is damaged: {error}.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error}.") from error


def _refuse_sb3(path: Path) -> None:
    """Only the names within it are read."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as packed:
        if {"data", "policy.pth"} <= set(packed.namelist()):
            raise InputError(
                f"{path} is a model of Stable-Baselines3. Opening it would run pickled code, so Outrider does not. "
                "Load it in a file of your own, with `def act(obs): return model.predict(obs)[0]`. Then "
                "`outrider data record teacher.py:act DATA --env ID` records it, and `outrider train bc` clones that."
            )


def _digest(skeleton: Any, arrays: Arrays) -> str:
    digest = hashlib.sha256(json.dumps(skeleton).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype}{array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _split(node: Any, name: str, arrays: Arrays, chunks: Path) -> Any:
    """Moves the arrays of `node` into `arrays`, and returns the JSON that is left."""
    is_tensor = "torch" in sys.modules and isinstance(node, sys.modules["torch"].Tensor)
    if is_tensor or isinstance(node, np.ndarray):
        while name in arrays:  # keys that contain a slash can collide
            name += "'"
        arrays[name] = np.asarray(node.detach().cpu() if is_tensor else node, order="C")
        return {"$tensor" if is_tensor else "$array": name}
    if isinstance(node, Chunk):
        return {"$chunk": _store(node, chunks)}
    if isinstance(node, Mapping):
        pairs = [(key, _split(child, f"{name}/{key}".lstrip("/"), arrays, chunks)) for key, child in node.items()]
        plain = all(isinstance(key, str) and not key.startswith("$") for key in node)
        return dict(pairs) if plain else {"$pairs": [list(pair) for pair in pairs]}
    if isinstance(node, list | tuple):
        return [_split(child, f"{name}/{index}", arrays, chunks) for index, child in enumerate(node)]
    if isinstance(node, np.generic):
        return node.item()
    if node is None or isinstance(node, str | int | float):
        return node
    raise TypeError(f"{name} is a {type(node).__name__}; state may hold only arrays, tensors and JSON values.")


def _store(chunk: Chunk, folder: Path) -> str:
    if not chunk.name or not (folder / chunk.name).exists():
        arrays: Arrays = {}
        skeleton = _split(chunk.read(), "", arrays, folder)
        digest = _digest(skeleton, arrays)
        folder.mkdir(exist_ok=True)
        _write_file(folder / f"{digest[:32]}.safetensors", skeleton, arrays, digest)
        chunk.name = f"{digest[:32]}.safetensors"
    return chunk.name


def _join(node: Any, arrays: Arrays, chunks: Path) -> Any:
    if isinstance(node, list):
        return [_join(child, arrays, chunks) for child in node]
    if not isinstance(node, dict):
        return node
    if "$array" in node:
        return arrays[node["$array"]]
    if "$tensor" in node:
        import torch  # a report opens run folders too, and has no need of it

        return torch.from_numpy(arrays[node["$tensor"]])
    if "$chunk" in node:
        path = chunks / Path(node["$chunk"]).name
        return Chunk(lambda: read(path), path.name)
    return {key: _join(child, arrays, chunks) for key, child in node.get("$pairs", node.items())}
