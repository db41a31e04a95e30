import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from outrider.core.spec import ActionSpec
from outrider.ops import pixels, sampling, schedules
from outrider.ops.losses import clipped_surrogate, masked_mean, unit_norm
from outrider.ops.returns import explained_variance, generalised_advantages
from outrider.ops.squashed import squashed_log_prob, squashed_sample
from outrider.ops.two_hot import histogram_divergence, histogram_mean, two_hot


@given(st.integers(0, 1000), st.integers(1, 9))
def test_advantages_equal_the_sum_that_defines_them(seed, steps):
    rng = np.random.default_rng(seed)
    reward, value, next_value = rng.normal(size=(3, steps, 2)).astype(np.float32)
    discount, trace = (np.float32(0.9) * (rng.random((steps, 2)) > 0.2) for _ in range(2))
    error = reward + discount * next_value - value
    expected = [sum(np.prod((discount * trace)[t:k], axis=0) * error[k] for k in range(t, steps)) for t in range(steps)]
    assert np.allclose(generalised_advantages(reward, value, next_value, discount, trace), expected, atol=1e-5)


def test_explained_variance_is_floored_and_always_finite():
    target = np.arange(4.0)
    assert [explained_variance(p, t) for p, t in ((target, target), (-9 * target, target), (target, 0 * target))] == [
        1,
        -1,
        0,
    ]


def test_the_surrogate_stops_rewarding_a_move_beyond_the_clip_but_never_stops_punishing_one():
    loss = clipped_surrogate(torch.tensor([1.5, 1.5, 0.5, 0.5]), torch.tensor([1.0, -1, 1, -1]), 0.2)
    assert loss.tolist() == pytest.approx([-1.2, 1.5, -0.5, 0.8])


def test_a_masked_mean_ignores_what_is_masked():
    values = torch.tensor([1.0, torch.nan, 3.0])
    assert masked_mean(values, torch.tensor([True, False, True])) == 2
    assert masked_mean(values, torch.zeros(3)) == 0


def test_the_balance_bonus_has_unit_norm_whatever_the_scale():
    errors = torch.rand(5, 18)
    assert torch.allclose(unit_norm(errors).norm(dim=-1), torch.ones(5))
    assert torch.allclose(unit_norm(100 * errors), unit_norm(errors))
    assert torch.allclose(unit_norm(torch.ones(18)), torch.tensor(0.2357), atol=1e-4)
    assert unit_norm(torch.eye(18)).softmax(-1).max().item() == pytest.approx(0.1379, abs=1e-4)


def test_sampling_follows_the_softmax_over_legal_choices():
    logits, mask = np.log(np.tile([1.0, 3, 50, 2, 2], (20_000, 1))), np.array([True, True, False, True, True])
    drawn = sampling.sample_logits(logits, ActionSpec("multi_discrete", (3, 2)), mask, np.random.default_rng(0))
    assert drawn.max() == 1 and drawn.mean(0) == pytest.approx([0.75, 0.5], abs=0.015)


def test_schedules():
    assert [schedules.linear(1, 0, 10, now) for now in (0, 5, 20)] == [1, 0.5, 0]
    assert schedules.linear(1, 0, 0, 99) == 1
    assert [schedules.crossed(10, *pair) for pair in ((0, 9), (9, 10), (10, 19), (5, 35))] == [False, True, False, True]


def test_area_resizing_equals_the_mean_over_each_pixels_area():
    frames = np.random.default_rng(0).integers(256, size=(2, 210, 160, 3), dtype=np.uint8)
    grey = frames.max(0) @ [0.299, 0.587, 0.114]
    expected = grey.repeat(2, 0).repeat(21, 1).reshape(84, 5, 84, 40).mean((1, 3))
    assert np.abs(pixels.grey_resized(*frames, 84)[..., 0] - expected).max() < 0.501


def test_two_hot_labels_split_between_neighbours_and_decode_to_the_value():
    atoms = torch.linspace(1, 16, 16)
    labels = two_hot(torch.tensor([3.25, -5, 99]), atoms)
    assert labels[0, 2:4].tolist() == pytest.approx([0.75, 0.25]) and labels[1, 0] == labels[2, -1] == 1
    logits = labels.clamp(min=1e-30).log()
    assert histogram_mean(logits, atoms).tolist() == pytest.approx([3.25, 1, 16])
    assert histogram_divergence(labels, logits).abs().max() < 1e-6


def test_the_squashed_density_equals_torchs():
    mean, log_std, noise = torch.randn(3, 7, 2).double() / 2
    action, log_prob = squashed_sample(mean, log_std, noise)
    base = torch.distributions.Normal(mean, log_std.exp())
    expected = torch.distributions.TransformedDistribution(base, torch.distributions.TanhTransform()).log_prob(action)
    assert torch.allclose(log_prob, expected.sum(-1))
    assert torch.allclose(squashed_log_prob(mean, log_std, action), log_prob)
