"""A whole update (loss, gradient, clipping and Adam) as one compiled function.

`torch.compile` stops at a gradient or an optimiser, so the function is first traced into plain operations, and the
tensors that it finds for itself, such as weights and moments, become inputs that it overwrites.
"""

import os
import shutil
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any, Literal

import torch
from torch import Tensor, fx
from torch._subclasses import FakeTensor
from torch.utils import _pytree as trees
from torch.utils._python_dispatch import TorchDispatchMode

from outrider.core import clock, ranks
from outrider.core.errors import InputError
from outrider.ops.strides import memory_order

_INDUCTOR = {
    "compile_threads": 1,  # no pool of processes for a kill to leave behind
    "fallback_random": True,  # the same draws as the plain function, from the generator that a checkpoint holds
    "cpp.use_decompose_tanh": True,  # through exp: several times as fast, and within 1e-7
    "size_asserts": False,
    "alignment_asserts": False,
}
_IN_PLACE = {getattr(torch.ops.aten, name).Tensor for name in ("add_", "sub_", "mul_", "div_")}

WORTHWHILE_UPDATES = 40_000
"""Compiling takes about 30 CPU-seconds the first time, and saves a small network nearly a millisecond an update."""
FEW_WEIGHTS = 500_000
"""Up to here an MLP's time goes into calls, and beyond into arithmetic."""

Flat = Callable[..., Sequence[Any]]
"""From the leaves of a function's arguments to the leaves of its result."""


class Untraceable(Exception):
    """The function's course depends on the values in its tensors."""


def is_wanted(asked: Literal["auto"] | bool, small_updates: int) -> bool:
    """It depends on the settings, never on a timing, so that equal commands give equal bits."""
    if asked == "auto":
        return small_updates >= WORTHWHILE_UPDATES and ranks.world_size() == 1
    if asked and ranks.world_size() > 1:
        raise InputError("An update that ranks share cannot be compiled. Use --compile false.")
    return asked


def repays_native(updates: int, weights: int) -> bool:
    """The kernels are compiled once for an installation."""
    return updates >= 2_000 and weights <= FEW_WEIGHTS


def missing_compiler(device: torch.device) -> str | None:
    """A phrase that says so, if there is none for the device."""
    if device.type not in ("cpu", "cuda"):
        return f"they are not supported on {device.type}"
    if device.type == "cuda" and not (find_spec("triton") and torch.cuda.get_device_capability(device)[0] >= 7):
        return "on CUDA they need Triton, and a GPU from Volta on"
    compiler = os.environ.get("CXX") or ("clang++" if sys.platform == "darwin" else "g++")
    return None if shutil.which(compiler) else f"they need {compiler}, which is not installed"


class _FakeNumbers(TorchDispatchMode):
    """The tracer really carries out `tensor += 1` on a tensor that is no argument, unless the 1 is a fake tensor."""

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if func in _IN_PLACE and not isinstance(args[0], FakeTensor):
            args = (args[0], args[1] * args[0].new_ones(()), *args[2:])
        return func(*args, **kwargs or {})


class Traced:
    """`function` as a graph of operations, for arguments shaped like these. Making it changes nothing."""

    def __init__(self, function: Callable, arguments: tuple) -> None:
        from torch.fx.experimental.proxy_tensor import make_fx

        leaves, layout = trees.tree_flatten(arguments)
        self._places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]

        def flat(*tensors: Tensor) -> list[Any]:
            given = dict(zip(self._places, tensors, strict=True))
            with _FakeNumbers():
                result = function(*layout.unflatten([given.get(place, leaf) for place, leaf in enumerate(leaves)]))
            results, self.layout = trees.tree_flatten(result)
            return results

        # Clones, since the tracer would take two arguments that are one tensor to be so for ever.
        self.examples = [leaves[place].clone() for place in self._places]
        try:
            self.graph = make_fx(flat, tracing_mode="fake", _allow_non_fake_inputs=True)(*self.examples)
        except Exception as error:
            raise Untraceable(str(error).strip().partition("\n")[0][:200]) from error
        self.state = _lift_state(self.graph)

    def bound(self, run: Flat) -> Callable[[list[Any]], Any]:
        """A function of the arguments' leaves, given the graph or its compiled form."""

        def call(leaves: list[Any]) -> Any:
            with torch.no_grad():
                return self.layout.unflatten(run(*self.state, *[leaves[place] for place in self._places]))

        return call


class Compiled:
    """Called as `function` is, and compiled anew for each shape of the tensors and each value of the other arguments.

    All else that `function` reads is fixed at that moment, so whatever changes must be a tensor, changed in place.
    If it cannot be traced, it says why, and runs the plain function. If the compiler fails, `give_up` is told first.
    """

    def __init__(
        self,
        function: Callable,
        timer: clock.Stopwatch,
        say: Callable[[str], None],
        give_up: Callable[[str], None],
        cuda_graph: bool = False,
    ) -> None:
        self._function = function
        self._timer = timer
        self._say = say
        self._give_up = give_up
        self._cuda_graph = cuda_graph
        self._has_given_up = False
        self._versions: dict[tuple, Callable[[list[Any]], Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        if self._has_given_up:
            return self._function(*arguments)
        leaves = _leaves(arguments, [])
        key = tuple((leaf.shape, leaf.dtype) if type(leaf) is Tensor else leaf for leaf in leaves)
        if key not in self._versions:
            with self._timer("compiling"), clock.counting_children():
                self._versions[key] = self._build(arguments)
        return self._versions[key](leaves)

    def _build(self, arguments: tuple) -> Callable[[list[Any]], Any]:
        import torch._inductor

        leaves, layout = trees.tree_flatten(arguments)

        def plain(leaves: list[Any]) -> Any:
            return self._function(*layout.unflatten(leaves))

        try:
            traced = Traced(self._function, layout.unflatten(_leaves(leaves, [])))
        except Untraceable as error:
            self._say(f"This update cannot be compiled, and runs as it is: {error}")
            return plain
        inputs = [*traced.state, *traced.examples]
        with torch.no_grad():
            try:
                run = torch._inductor.compile(traced.graph, inputs, dict(_INDUCTOR))
            except Exception as error:  # a compiler that is broken, too old or without Python's headers
                first_line = str(error).strip().partition("\n")[0][:200]
                self._give_up(f"the compiler failed ({first_line})")
                self._has_given_up = True
                return plain
            return traced.bound(_captured(run, traced) if self._cuda_graph else run)


def _leaves(tree: Any, found: list[Any]) -> list[Any]:
    """In the order of `tree_flatten`, which would cost as much as a tenth of a small update."""
    for branch in tree.values() if type(tree) is dict else tree:
        if isinstance(branch, Tensor):
            found.append(branch.contiguous())  # compiled code takes the strides for granted
        elif isinstance(branch, tuple | list | dict):
            _leaves(branch, found)
        else:
            found.append(branch)
    return found


def _lift_state(module: fx.GraphModule) -> list[Tensor]:
    """Makes the memory behind the graph's constants its first inputs. Views of one vector stay views of it."""
    graph = module.graph
    first = next(iter(module.graph.nodes))
    inputs: dict[int, tuple[fx.Node, Tensor]] = {}
    for node in graph.find_nodes(op="get_attr"):
        tensor = getattr(module, str(node.target))
        if not (isinstance(tensor, Tensor) and tensor.numel()):
            continue
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in inputs:
            with graph.inserting_before(first):
                inputs[storage.data_ptr()] = (
                    graph.placeholder(f"state_{len(inputs)}"),
                    tensor.new_empty(0).set_(storage),
                )
        with graph.inserting_before(node):
            node.replace_all_uses_with(_view(graph, inputs[storage.data_ptr()][0], tensor))
        graph.erase_node(node)
    for name, _ in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]:
        if getattr(module, name).numel():
            delattr(module, name)
    module.recompile()
    return [memory for _, memory in inputs.values()]


def _view(graph: fx.Graph, memory: fx.Node, tensor: Tensor) -> fx.Node:
    aten = torch.ops.aten
    start = tensor.storage_offset()
    order = memory_order(tensor)
    if not tensor.detach().permute(order).is_contiguous():
        return graph.call_function(aten.as_strided.default, (memory, list(tensor.shape), list(tensor.stride()), start))
    part = graph.call_function(aten.slice.Tensor, (memory, 0, start, start + tensor.numel()))
    shaped = graph.call_function(aten.view.default, (part, [tensor.shape[axis] for axis in order]))
    return graph.call_function(aten.permute.default, (shaped, [order.index(axis) for axis in range(tensor.ndim)]))


def _captured(run: Flat, traced: Traced) -> Flat:
    """As a CUDA graph, which launches every kernel at once and always reads and writes the same memory."""
    state = traced.state
    slots = traced.examples
    with torch.random.fork_rng([slots[0].device]):
        run(*[tensor.clone() for tensor in state], *slots)  # libraries must set themselves up before a capture
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = run(*state, *slots)

    def replay(*inputs: Tensor) -> list[Tensor]:
        torch._foreach_copy_(slots, list(inputs[len(state) :]))
        graph.replay()
        return [result.clone() for result in results]

    return replay
