"""What the processes of one data-parallel run tell each other. In a single process nothing changes.

Every rank must make the same calls in the same order.
"""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.distributed as distributed

from outrider.core.errors import OutriderError


def world_size() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if world_size() > 1 else 0


def gather(array: np.ndarray) -> list[np.ndarray]:
    """Every rank's array, in rank order. All must have one shape and type."""
    if world_size() == 1:
        return [array]
    ours = torch.from_numpy(np.ascontiguousarray(array))
    everyone = [torch.empty_like(ours) for _ in range(world_size())]
    _together(distributed.all_gather, everyone, ours)
    return [part.numpy() for part in everyone]


def exchange(value: Any) -> list[Any]:
    """Every rank's JSON value, in rank order. Unlike torch's own calls for objects, this unpickles nothing."""
    if world_size() == 1:
        return [value]
    text = json.dumps(value).encode()
    padded = text.ljust(int(np.max(gather(np.array([len(text)])))))
    return [json.loads(part.tobytes()) for part in gather(np.frombuffer(bytearray(padded), np.uint8))]


def total(*counts: int) -> list[int]:
    """Each one summed over the ranks. Of a flag, that is how many ranks have raised it."""
    return list(counts) if world_size() == 1 else np.sum(gather(np.array(counts, np.int64)), axis=0).tolist()


def average_(tensor: torch.Tensor) -> None:
    if world_size() > 1:
        _together(distributed.all_reduce, tensor)
        tensor /= world_size()


def broadcast_(tensor: torch.Tensor) -> None:
    """Gives it the values that it has on rank 0."""
    if world_size() > 1:
        first = tensor.detach().clone(memory_format=torch.contiguous_format)
        _together(distributed.broadcast, first, 0)
        if not torch.equal(first, tensor):
            tensor.detach().copy_(first)


def _together(collective: Callable[..., Any], *arguments: Any) -> None:
    try:
        collective(*arguments)
    except RuntimeError as error:
        reason = str(error).strip().partition("\n")[0]
        raise OutriderError(f"Rank {rank()} has lost another rank, whose own message says why. ({reason})") from error
