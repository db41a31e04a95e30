"""Tracing an update into a graph of plain operations, and compiling that. It leans on private parts of torch.

`torch.compile` stops at a gradient or an optimiser, so the function is first traced, and the tensors that it finds for
itself, such as weights and moments, become inputs that it overwrites.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch._inductor
from torch import Tensor, fx
from torch._subclasses import FakeTensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as trees
from torch.utils._python_dispatch import TorchDispatchMode

from outrider.core import onednn
from outrider.ops.strides import memory_order

_INDUCTOR = {
    "compile_threads": 1,  # no pool of processes for a kill to leave behind
    "fallback_random": True,  # the same draws as the plain function, from the generator that a checkpoint holds
    "cpp.use_decompose_tanh": True,  # through exp: several times as fast, and within 1e-7
    "size_asserts": False,
    "alignment_asserts": False,
}
_IN_PLACE = {getattr(torch.ops.aten, name).Tensor for name in ("add_", "sub_", "mul_", "div_")}
_PRODUCTS = {getattr(torch.ops.aten, name).default for name in ("mm", "addmm", "bmm", "baddbmm")}

Flat = Callable[..., Sequence[Any]]
"""From the leaves of a function's arguments to the leaves of its result."""


class Untraceable(Exception):
    """The function's course depends on the values in its tensors."""


class _FakeNumbers(TorchDispatchMode):
    """The tracer really carries out `tensor += 1` on a tensor that is no argument, unless the 1 is a fake tensor."""

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if func in _IN_PLACE and not isinstance(args[0], FakeTensor):
            args = (args[0], args[1] * args[0].new_ones(()), *args[2:])
        return func(*args, **kwargs or {})


class Traced:
    """`function` as a graph of operations, for arguments shaped like these. Making it changes nothing."""

    def __init__(self, function: Callable, arguments: tuple) -> None:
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


def with_leaves(arguments: tuple, leaves: list[Any]) -> tuple:
    return trees.tree_structure(arguments).unflatten(leaves)


@torch.no_grad()
def compiled(traced: Traced, cuda_graph: bool) -> Callable[[list[Any]], Any]:
    run = torch._inductor.compile(traced.graph, [*traced.state, *traced.examples], dict(_INDUCTOR))
    if _has_large_product(traced.graph) and onednn.is_better():
        run = onednn.multiplying()(run)
    return traced.bound(_captured(run, traced) if cuda_graph else run)


def _has_large_product(module: fx.GraphModule) -> bool:
    """In float32, on a CPU."""
    products: list[Any] = [node for node in module.graph.nodes if node.target in _PRODUCTS]
    pairs = [(node.meta["val"], node.args[-1].meta["val"]) for node in products if "val" in node.args[-1].meta]
    sizes = [out.numel() * right.shape[-2] for out, right in pairs if out.is_cpu and out.dtype == torch.float32]
    return max(sizes, default=0) >= onednn.FEWEST_MULTIPLICATIONS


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
