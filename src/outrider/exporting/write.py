"""Tracing a policy, and writing it in the form that a file's name asks for."""

import io
import json
import logging
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from outrider.core import files, notes
from outrider.core.errors import InputError
from outrider.core.imports import require
from outrider.exporting.description import described
from outrider.exporting.graph import GreedyStep
from outrider.nets.layers import Tensors
from outrider.nets.tracing import Traceable
from outrider.policies import stored
from outrider.policies.policy_file import PolicyFile

METADATA = "outrider.policy"
_WHY_NOT = {
    "skipper": "it builds a graph of imagined checkpoints and searches it",
    "leap": "it searches for a chain of imagined subgoals",
    "subgoals": "it runs the Python tests of its sub-goals to choose a controller",
    "deckard": "it plans over its tech tree and follows scripts",
}


def write_policy(path: Path, target: Path, checkpoint: str | int, batch: int, trusted: Collection[str]) -> dict:
    """Returns the description that the file's metadata holds."""
    form = target.suffix.lower()
    if form not in (".onnx", ".pt2"):
        raise InputError(f"{target} must end in .onnx, or for torch.export in .pt2. A folder to share has no suffix.")
    if target.exists() and METADATA.encode() not in target.read_bytes():
        raise InputError(f"{target} exists, and Outrider did not export it. Remove it, or choose another name.")
    if batch < 1:
        raise InputError(f"The batch must be at least 1, not {batch}.")
    file = _traceable_policy(path, checkpoint, trusted)
    if form == ".onnx":
        require("onnxscript", "onnx")
    step = GreedyStep(file, batch).eval()
    with torch.no_grad(), _quietly():
        outputs = step(step.example)
        description = described(file, step.example, outputs, step.input_names)
        metadata = json.dumps(description)
        try:
            program = torch.export.export(step, (step.example,), strict=False)
            for node in program.graph.nodes:
                node.meta.pop("stack_trace", None)  # it names the files of this machine
            content = (
                _onnx(program, step.example, outputs, metadata) if form == ".onnx" else _archive(program, metadata)
            )
        except RuntimeError as error:
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"torch cannot trace this policy's network: {reason}") from error
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        files.write_bytes(target, content)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror}.") from error
    if names := [wrapper["name"] for wrapper in description["wrappers"]]:
        notes.note(f"The file needs its environment wrapped in {', '.join(names)}. Its metadata has their arguments.")
    return description


def _traceable_policy(path: Path, checkpoint: str | int, trusted: Collection[str]) -> PolicyFile:
    state = stored.policy_state(path, checkpoint)
    file = stored.policy_of(state | {"settings": _in_float32(state["settings"])}, "cpu", trusted)
    if not isinstance(file.policy, Traceable):
        why = _WHY_NOT.get(file.method, "it has no method act_traced")
        raise InputError(
            f"A policy of {file.method} cannot be exported: {why}, which a fixed graph cannot do. "
            "Use outrider.load, or clone it with `outrider data record` and bc."
        )
    if any(entry.kind == "text" for entry in file.spec.obs.values()):
        raise InputError("This policy's encoder reads whole texts, which a fixed graph cannot. Use outrider.load.")
    if not file.config.eval.greedy:
        notes.note("The exported policy is greedy, and the run was scored with sampled actions. See --eval.greedy.")
    return file


def _in_float32(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _in_float32(value) if isinstance(value, dict) else value if name != "bf16" else False
        for name, value in settings.items()
    }


def _onnx(program: Any, inputs: Tensors, outputs: Tensors, metadata: str) -> bytes:
    # Until the end they go by numbers: the exporter may give a value of its own the name of an entry, such as `linear`.
    names = {f"#{number}": name for number, name in enumerate([*inputs, *outputs])}
    taken, given = list(names)[: len(inputs)], list(names)[len(inputs) :]
    converted: Any = torch.onnx.export(program, input_names=taken, output_names=given, verbose=False)
    model = converted.model_proto
    _rename(model.graph, {name: f"#{name}#" for name in names.values()} | names)
    for node in model.graph.node:
        del node.metadata_props[:]  # they name the files of this installation
    model.metadata_props.add(key=METADATA, value=metadata)
    return model.SerializeToString()


def _rename(graph: Any, names: dict[str, str]) -> None:
    for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        for wires in (node.input, node.output):
            wires[:] = [names.get(name, name) for name in wires]
        for attribute in node.attribute:
            _rename(attribute.g, names)


def _archive(program: Any, metadata: str) -> bytes:
    content = io.BytesIO()
    torch.export.save(program, content, extra_files={METADATA: metadata})
    return content.getvalue()


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of every operator that it might have met."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)
