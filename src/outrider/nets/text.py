"""Reading the tokens of a text, [N, words, 2 * frames], and reading a grid in the light of that text."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from outrider.core.errors import InputError
from outrider.core.spec import ObsSpec
from outrider.nets.layers import OneHot, orthogonal


class TextEncoder(nn.Module):
    """The sum of the words' embeddings, each weighted by its place (Sukhbaatar et al. 2015, arXiv 1503.08895)."""

    width = 32

    def __init__(self, entry: ObsSpec) -> None:
        super().__init__()
        self.words = nn.Embedding(entry.classes[0], self.width, padding_idx=0)
        self.places = nn.Parameter(1 + 0.3 * torch.randn(entry.size // 2, self.width))
        self.norm = nn.LayerNorm(self.width)

    def forward(self, tokens: Tensor) -> Tensor:
        hashes = tokens.reshape(len(tokens), -1, 2).long()
        words = self.words(hashes[..., 0]) + self.words(hashes[..., 1])
        return self.norm((words * self.places).sum(1))


class ConditionedGrid(nn.Module):
    """A few features for each cell of a grid, which the text scales and shifts (FiLM: Perez et al. 2018, arXiv
    1709.07871). So "this is the object that the text names" is learnt once, and not for each cell."""

    channels = 16

    def __init__(self, entry: ObsSpec, text_width: int) -> None:
        super().__init__()
        self.one_hot = OneHot(entry.classes, entry.shape[2])
        self.cells = orthogonal(nn.Linear(self.one_hot.width, self.channels))
        self.film = orthogonal(nn.Linear(text_width, 2 * self.channels), 0.5)
        self.width = entry.shape[0] * entry.shape[1] * self.channels

    def forward(self, grid: Tensor, text: Tensor) -> Tensor:
        cells = self.cells(self.one_hot(grid.flatten(0, 2))).unflatten(0, (len(grid), -1))
        scale, shift = self.film(text)[:, None].chunk(2, dim=-1)
        return torch.addcmul(shift, cells, 1 + scale).relu().flatten(1)


def refuse_whole_text(entries: Mapping[str, ObsSpec]) -> None:
    if any(entry.kind == "text" for entry in entries.values()):
        raise InputError("Only an encoder of your own can read a whole text. Name one, or leave env.text as hashed.")


def strings(rows: Tensor) -> list[str]:
    """Of an entry of the kind `text`. The texts of stacked frames follow each other."""
    parts = (filter(None, row.tobytes().split(b"\0")) for row in rows.numpy(force=True))
    return [b" ".join(texts).decode(errors="ignore") for texts in parts]
