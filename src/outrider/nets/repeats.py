"""Computing once what a batch of grids repeats: few kinds of cell and few tasks make few neighbourhoods."""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

_CELLS = range(8_192, 2**19)  # fewer do not repay the sorting; more would overflow a key of three


def is_worthwhile(grids: Tensor) -> bool:
    """Shapes will depend on values, which a traced update cannot follow and a GPU would wait for."""
    return type(grids) is Tensor and grids.is_cpu and grids[..., 0].numel() in _CELLS


def distinct_grids(grids: Tensor) -> tuple[Tensor, Tensor]:
    """Those that differ, and each grid's place among them."""
    rows = grids.flatten(1).contiguous().numpy()
    _, first, places = np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_index=True, return_inverse=True)
    return grids[torch.from_numpy(first)], torch.from_numpy(places)


def convolve(layer: nn.Conv2d, table: Tensor, places: np.ndarray) -> tuple[Tensor, np.ndarray]:
    """A padded 3x3 convolution of the map `table[places]`, `places` being [B, N, M]. The result has the same form."""
    _, rows, columns = places.shape
    outside = len(table)
    padded = np.pad(places, ((0, 0), (1, 1), (1, 1)), constant_values=outside)
    across, triples = _distinct([padded[:, :, start : start + columns] for start in range(3)])
    down, places = _distinct([triples[:, start : start + rows] for start in range(3)])
    neighbours = torch.from_numpy(across[down].reshape(-1, 9).T.copy())
    shares = nn.functional.pad(table, (0, 0, 0, 1)) @ layer.weight.permute(2, 3, 1, 0).flatten(0, 1)
    result = cast(Tensor, layer.bias)
    for share, neighbour in zip(shares, neighbours, strict=True):
        result = share.index_select(0, neighbour).add_(result)
    return result, places


def _distinct(parts: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The triples [U, 3] that occur in three arrays of one shape, and each element's place among them."""
    keys, places = np.unique((parts[0] << 42 | parts[1] << 21 | parts[2]).ravel(), return_inverse=True)
    return keys[:, None] >> np.array([42, 21, 0]) & 2**21 - 1, places.reshape(parts[0].shape)
