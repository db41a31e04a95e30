"""Sums over the processes of one data-parallel run. In a single process they change nothing."""

import numpy as np
import torch
import torch.distributed as distributed


def world_size() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def gather(array: np.ndarray) -> list[np.ndarray]:
    """Every rank's array, in rank order. All must have one shape and type."""
    if world_size() == 1:
        return [array]
    ours = torch.from_numpy(np.ascontiguousarray(array))
    everyone = [torch.empty_like(ours) for _ in range(world_size())]
    distributed.all_gather(everyone, ours)
    return [part.numpy() for part in everyone]


def average_(tensor: torch.Tensor) -> None:
    if world_size() > 1:
        distributed.all_reduce(tensor)
        tensor /= world_size()
