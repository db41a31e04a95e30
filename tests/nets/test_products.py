import pytest
import torch
from torch import nn

from outrider.core import onednn
from outrider.nets import products
from outrider.nets.batch_sizes import filled, round_size


@pytest.fixture
def by_onednn(monkeypatch):
    """Takes the fast path on any processor, and lists the products that took it."""
    if not onednn.is_better():  # there the switch might really round
        monkeypatch.setattr(onednn, "multiplying", torch.no_grad)
        monkeypatch.setattr(onednn, "is_better", lambda: True)
    taken = []
    apply = products._Product.apply
    monkeypatch.setattr(products._Product, "apply", lambda x, *rest: taken.append(x.shape) or apply(x, *rest))
    return taken


def assert_twins(fast, plain, *shapes):
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    ours, theirs = fast(*inputs).relu_(), plain(*(part.double() for part in inputs)).relu_()
    torch.testing.assert_close(ours, theirs.float(), atol=1e-4, rtol=1e-5)
    gradients = [torch.autograd.grad(result.square().mean(), inputs) for result in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("rows", [(512,), (8, 64)])
@pytest.mark.parametrize("bias", [[], [(96,)]])
def test_a_large_product_and_its_gradients_keep_full_precision(by_onednn, rows, bias):
    assert_twins(products.linear, nn.functional.linear, (*rows, 128), (96, 128), *bias)
    assert by_onednn == [(512, 128)]
    assert torch.backends.mkldnn.matmul.fp32_precision == "none"


def test_so_does_that_of_an_ensemble(by_onednn):
    assert_twins(products.stacked_linear, lambda x, w, b: x @ w + b, (2, 256, 128), (2, 128, 96), (2, 1, 96))
    assert by_onednn


@pytest.mark.parametrize("rows", [8, 513])
def test_small_products_and_odd_sizes_stay_with_torch(by_onednn, rows):
    assert_twins(products.linear, nn.functional.linear, (rows, 128), (96, 128))
    assert not by_onednn


def test_round_sizes_are_few_and_near():
    counts = range(1, 4_097)
    assert all(count <= round_size(count) < 1.0625 * count for count in counts)
    assert len({round_size(count) for count in counts if count > 2_048}) == 16


def test_filling_adds_rows_of_zeros():
    rows = torch.ones(65, 2, 3, dtype=torch.uint8)
    assert filled(rows).sum((1, 2)).tolist() == [6] * 65 + [0] * 3
