import numpy as np
import pytest
import torch

from outrider.core.spec import ActionSpec
from outrider.nets.heads import GaussianHead

LARGEST = float(np.finfo(np.float32).max)


def head_for(low, high):
    return GaussianHead(4, ActionSpec("box", low=(float(np.float32(low)),), high=(float(np.float32(high)),)), 0.0)


@pytest.mark.parametrize(
    ("low", "high", "centre", "radius"),
    [
        (15, 25, 20, 5),
        (-1e20, 3e20, 1e20, 2e20),
        (1e-9, 3e-9, 2e-9, 1e-9),
        (1000, 1000 + 2**-7, 1000 + 2**-8, 2**-8),
        (0, np.inf, 1, 1),
        (1e9, LARGEST, 2e9, 1e9),
        (-np.inf, -15, -30, 15),
        (-np.inf, np.inf, 0, 1),
        (-LARGEST, LARGEST, 0, 1),
        (7, 7, 7, 1),
    ],
)
def test_a_new_head_starts_between_its_bounds_at_their_scale(low, high, centre, radius):
    head = head_for(low, high)
    parameters = head(torch.rand(4000, 4))
    action = head.sample(parameters.detach().numpy(), None, np.random.default_rng(0))
    unit = (action.astype(np.float64) - centre) / radius
    assert action.dtype == np.float32
    assert (unit.mean(), unit.std()) == pytest.approx((0, 1), abs=0.06)
    log_prob, entropy = head.score(parameters, None, torch.from_numpy(action))
    assert -log_prob.mean().item() == pytest.approx(entropy.mean().item(), abs=0.06)


def test_a_stored_head_keeps_the_units_that_it_was_trained_in():
    unscaled = head_for(-1, 1).state_dict()
    assert list(unscaled) == ["log_std", "mean.weight", "mean.bias"]
    for state, mean in ((head_for(15, 25).state_dict(), 20), (unscaled, 0)):
        head = head_for(15, 25)
        head.load_state_dict(state)
        assert head.sample(head.on_host(np.zeros((1, 4), np.float32)), None, None) == mean
        assert head.state_dict().keys() == state.keys()
