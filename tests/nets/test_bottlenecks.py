"""The fast bottlenecks beside plain twins."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from outrider.core.errors import InputError
from outrider.core.spec import ActionSpec, ObsSpec, Spec
from outrider.nets import repeats
from outrider.nets.bottlenecks import BottleneckSettings, bottleneck
from outrider.nets.encoders import Encoder, EncoderSettings
from outrider.nets.grid_layers import CellEmbedding
from outrider.runtime.graphs import Traced

ENTRY = ObsSpec("categories", (7, 6, 2), (4, 3))


def grids(count=5):
    return torch.from_numpy(
        np.random.default_rng(0).integers(ENTRY.classes, size=(count, *ENTRY.shape), dtype=np.uint8)
    )


def assert_twins(module, fast, plain):
    assert torch.allclose(fast, plain, atol=1e-5)
    mix = torch.randn_like(fast)
    ours, theirs = (torch.autograd.grad((out * mix).sum(), list(module.parameters())) for out in (fast, plain))
    assert all(a.any() and torch.allclose(a, b, atol=1e-4) for a, b in zip(ours, theirs, strict=True))


def top_k_weights(scores, k):
    """A softmax over the last axis in which all but the k highest get nothing."""
    kept = torch.zeros_like(scores, dtype=torch.bool).scatter(-1, scores.topk(k).indices, True)
    return scores.masked_fill(~kept, -torch.inf).softmax(-1)


def test_an_embedding_is_a_sum_of_looked_up_rows():
    embedding, cells = CellEmbedding(ENTRY, 5, positions=True), grids().long()
    plain = embedding.table[cells[..., 0]] + embedding.table[4 + cells[..., 1]] + embedding.x + embedding.y
    assert_twins(embedding, embedding(grids()), plain.permute(0, 3, 1, 2))


@pytest.mark.parametrize(("heads", "top_k"), [(1, 4), (2, 3), (1, 0)])
def test_local_attention_equals_attention_over_all_fields_with_only_k_weighted(heads, top_k):
    module = bottleneck(ENTRY, BottleneckSettings(embedding=4, width=8, kernel=3, heads=heads, top_k=top_k))
    torch.nn.init.normal_(module.query)
    fields = module.field_norm(module.fields(module.trunk(grids())).flatten(2).mT)
    keys, values = (layer(fields).unflatten(-1, (heads, -1)) for layer in (module.key, module.value))
    weights = top_k_weights((keys * module.query).sum(-1).mT / (8 / heads) ** 0.5, top_k or 20)
    plain = module.norm(module.output(torch.einsum("bhf,bfhd->bhd", weights, values).flatten(1))).relu()
    assert ((weights > 0).sum(-1) == (top_k or 20)).all()
    assert_twins(module, module(grids()), plain)
    with torch.no_grad():
        assert torch.allclose(module(grids()), plain, atol=1e-5)


@pytest.mark.parametrize("kind", ["local", "flatten"])
def test_computing_repeated_grids_and_neighbourhoods_once_changes_nothing(kind, monkeypatch):
    module = bottleneck(ENTRY, BottleneckSettings(kind, embedding=4, width=8, kernel=3))
    batch = grids()[[0, 1, 0, 2, 3, 3, 1]]
    batch[-1, 3, 3] = (batch[-1, 3, 3] + 1) % 3
    plain = module(batch)
    monkeypatch.setattr(repeats, "_CELLS", range(1_000))
    monkeypatch.setattr(module.trunk[1], "forward", None)
    assert_twins(module, module(batch), plain)


def test_a_glimpse_equals_the_weighted_sum_of_its_fields():
    settings = BottleneckSettings("glimpse", width=8, kernel=3, heads=2, top_k=0, positions=True)
    module = bottleneck(ENTRY, settings)
    torch.nn.init.normal_(module.scores, std=0.3)
    kinds = (grids()[..., 0] * 3 + grids()[..., 1]).long()
    one_hot = functional.one_hot(functional.pad(kinds, (1, 1, 1, 1), value=12), 13).float()
    places = [(x, y) for x in range(7) for y in range(6)]
    fields = torch.stack([one_hot[:, x : x + 3, y : y + 3].flatten(1) for x, y in places], 1)
    where = torch.stack([torch.cat([torch.eye(7)[x], torch.eye(6)[y]]) for x, y in places]).expand(5, -1, -1)
    cells, alike = grids().long().flatten(1, 2), (kinds.flatten(1)[..., None] == kinds.flatten(1)[:, None]).sum(-1)
    scores = 3 * (module.scores[:, cells[..., 0]] + module.scores[:, 4 + cells[..., 1]]) - alike.log()
    pooled = torch.einsum("hbf,bfi->bhi", scores.softmax(-1), torch.cat([fields, where], -1))
    assert_twins(module, module(grids()), module.norm(module.value(pooled.flatten(1))).relu())


def test_an_untrained_glimpse_sees_round_the_rare_cells_and_nothing_else():
    module = bottleneck(ENTRY, BottleneckSettings("glimpse", width=8, kernel=3, top_k=2))
    grid = torch.zeros(3, *ENTRY.shape, dtype=torch.uint8)
    grid[:, 0, 0, 0], grid[:, 6, 5, 0], grid[:, 3, :3, 0] = 2, 3, 1
    grid[1, 3, 4, 0] = grid[2, 5, 5, 0] = 1
    unchanged, far, near = module(grid)
    assert torch.equal(unchanged, far) and not torch.allclose(unchanged, near)


def test_any_method_can_use_one_but_only_on_a_grid():
    settings, action = (
        EncoderSettings("bottleneck", bottleneck=BottleneckSettings("flatten")),
        ActionSpec("discrete", (2,)),
    )
    assert Encoder(Spec({"obs": ENTRY}, action), settings)({"obs": grids()}).shape == (5, 64)
    with pytest.raises(InputError, match="needs a grid"):
        Encoder(Spec({"obs": ObsSpec("vector", (3,))}, action), settings)
    with pytest.raises(InputError, match="does not fit a 7x6 grid"):
        bottleneck(ENTRY, BottleneckSettings())


def test_a_large_batch_can_still_be_traced_for_compiling(monkeypatch):
    monkeypatch.setattr(repeats, "_CELLS", range(1_000))
    module = bottleneck(ENTRY, BottleneckSettings(embedding=4, width=8, kernel=3))

    def gradient(batch):
        return torch.autograd.grad(module(batch).square().sum(), module.fields.weight)[0]

    traced = Traced(gradient, (grids(),))
    assert torch.allclose(traced.bound(traced.graph)([grids().flip(1)]), gradient(grids().flip(1)), atol=1e-4)
