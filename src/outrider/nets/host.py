"""Acting in NumPy, on views of the same weights: for a small network on a CPU, torch's cost is all overhead."""

from collections.abc import Callable
from functools import partial

import numpy as np
from torch import Tensor, nn

MAX_BATCH = 32
"""Beyond this many rows, torch is as fast."""

ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": np.tanh,
    "relu": partial(np.maximum, np.zeros((), np.float32)),
}


def view(tensor: Tensor) -> np.ndarray:
    """The tensor's own memory. The view is kept on it, and made anew if an optimiser has moved it."""
    address, array = tensor.__dict__.get("_view", (None, None))
    if address != tensor.data_ptr():
        address, array = tensor.__dict__["_view"] = tensor.data_ptr(), tensor.detach().numpy()
    return array


def linear(layer: nn.Module, x: np.ndarray) -> np.ndarray:
    weights = layer._parameters
    return x.dot(view(weights["weight"]).T) + view(weights["bias"])  # type: ignore[arg-type]
