"""What every method asks of a memory, its settings, and the one place where it is made."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol, get_args

import torch
from torch import Tensor, nn

from outrider.core.errors import InputError
from outrider.core.imports import names_code, resolve
from outrider.core.own_parts import check_kind, made, own_settings
from outrider.core.protocols import Carry
from outrider.core.settings import group, setting
from outrider.nets.cells import GRU, ChangeGRU, FeedForward, StackedGRU
from outrider.nets.layers import on_device
from outrider.nets.linear_attention import LinearAttention
from outrider.nets.transformer import Transformer, TransformerSettings
from outrider.nets.vpt import VPTMemory
from outrider.nets.windows import Windows

BuiltIn = Literal["none", "linear", "gru", "stacked_gru", "transformer", "vpt", "feedforward"]


class Memory(Protocol):
    """A torch module. One that also has `over_windows(x, windows)` spares AMAGO the padding of its windows."""

    width: int

    def initial(self, count: int) -> Carry: ...

    def __call__(self, x: Tensor, first: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        """From x [T, B, inputs] to [T, B, width] and the next carry. It forgets all before a step that is `first`."""


@dataclass(frozen=True)
class MemorySettings:
    kind: BuiltIn | str = setting(
        "none", "what remembers earlier steps: one of ours, or as text your own file.py:Cell", code=True
    )
    kwargs: dict[str, Any] = own_settings("memory")
    width: int = setting(256, "size of the memory's output", least=1)
    layers: int = setting(3, "layers of any built-in memory but gru", least=1)
    context: int = setting(
        64, "steps that a transformer attends to; in amago, also those of a training window", least=1
    )
    change_gain: float = setting(0.0, "gru also reads each step's change of input, times this; 0 for not", least=0)
    lasting_heads: int = setting(0, "heads of linear attention that forget nothing within an episode", least=0)
    transformer: TransformerSettings = group(TransformerSettings(), "the transformer; vpt reads heads and expansion")

    def __post_init__(self) -> None:
        check_kind("memory", self.kind, get_args(BuiltIn), self.kwargs)

    def ignored_settings(self) -> dict[str, str]:
        unread = ("layers", "context", "transformer") if names_code(self.kind) else ()
        of_linear = {} if self.kind == "linear" else {"lasting_heads": "only linear attention has such heads"}
        of_gru = {} if self.kind == "gru" else {"change_gain": "only gru reads changes"}
        return of_linear | of_gru | dict.fromkeys(unread, "your own memory is given only its width and kwargs")


def make_memory(inputs: int, settings: MemorySettings) -> Memory | None:
    width = settings.width
    shape = settings.transformer
    match settings.kind:
        case "none":
            return None
        case "linear":
            return LinearAttention(inputs, width, settings.layers, settings.lasting_heads)
        case "gru":
            return ChangeGRU(inputs, width, settings.change_gain) if settings.change_gain else GRU(inputs, width)
        case "stacked_gru":
            return StackedGRU(inputs, width, settings.layers)
        case "transformer":
            return Transformer(inputs, width, settings.layers, settings.context, shape)
        case "vpt":
            return VPTMemory(inputs, width, shape.heads, settings.layers, settings.context, shape.expansion)
        case "feedforward":
            return FeedForward(inputs, width, settings.layers)
    memory = made(resolve(settings.kind), settings.kind, settings.kwargs, inputs, width)
    _check(memory, settings.kind, inputs)
    return memory


def from_blank(memory: Memory, x: Tensor, windows: Windows) -> Tensor:
    """Its outputs [N, width] for sequences [N, inputs] that lie end to end, each of which starts with a blank carry."""
    padded = windows.pad(x).transpose(0, 1)
    first = torch.zeros(padded.shape[:2], dtype=torch.bool, device=x.device)
    # A transformer is told each step's place in the episode, as when it acted.
    skipped = [on_device(windows.starts, x.device)] if isinstance(memory, Transformer) else []
    outputs, _ = memory(padded, first, memory.initial(windows.count), *skipped)
    return windows.unpad(outputs.transpose(0, 1))


@torch.no_grad()
def _check(memory: Any, name: str, inputs: int) -> None:
    """A memory that leaks from one episode into the next would train without a sign of it."""
    if not (isinstance(memory, nn.Module) and hasattr(memory, "width") and hasattr(memory, "initial")):
        raise InputError(f"{name} must make a torch module with `width` and `initial`. Derive it from parts.Cell.")
    x = torch.linspace(-1, 1, 6 * inputs).view(3, 2, inputs)
    first = torch.tensor([True, False, False])[:, None].expand(3, 2)
    outputs, carry = memory.eval()(x, first, memory.initial(2))  # type: ignore[operator]
    if outputs.shape != (3, 2, memory.width):
        raise InputError(f"{name} must give [T, B, width], here {[3, 2, memory.width]}, not {list(outputs.shape)}.")
    twice, _ = memory(x.repeat(2, 1, 1), first.repeat(2, 1), carry)  # an episode starts within a sequence too
    if not torch.allclose(outputs.repeat(2, 1, 1), twice, atol=1e-5):
        raise InputError(f"{name} must keep all of its state in the carry, and forget it where an episode starts.")
    memory.train()
