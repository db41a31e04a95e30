"""Strided convolutions drop the pixels beyond their last whole stride."""

import pytest
import torch

from outrider import registry
from outrider.core import notes
from outrider.core.spec import ActionSpec, ObsSpec, Spec
from outrider.exploration.distillation import StateNovelty
from outrider.nets import convolutions


def image_spec(side):
    return Spec({"obs": ObsSpec("image", (side, side, 1))}, ActionSpec("discrete", (3,)))


def influence(network, side):
    """How far each pixel moves the network's output, [side, side]."""
    torch.manual_seed(0)
    images = torch.randn(8, side, side, 1, requires_grad=True)
    network(images).square().sum().backward()
    return images.grad.abs().mean((0, 3))


@pytest.mark.parametrize("plan", [convolutions.NATURE, convolutions.RND_POLICY, convolutions.DRQ])
@pytest.mark.parametrize("side", [44, 51, 64])
def test_the_seen_side_is_what_moves_the_output(plan, side):
    trunk = convolutions.plain_trunk(1, plan, torch.nn.Tanh, scale=1.0)
    assert influence(trunk, side).any(1).sum() == convolutions.seen_side(plan, side)


BUILDERS = {
    "ppo": lambda spec: registry.find("ppo").make_policy(registry.configure("ppo", "smoke", None, {}), spec),
    "amago": lambda spec: registry.find("amago").make_policy(registry.configure("amago", "smoke", None, {}), spec),
    "the bonus": lambda spec: StateNovelty(spec, registry.configure("rnd", "smoke", None, {}).bonus),
}


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
@pytest.mark.parametrize(("side", "warns"), [(42, True), (44, False), (64, False)])
def test_a_network_that_misses_over_a_tenth_of_a_side_says_so(build, side, warns):
    with notes.listening(lambda text: None) as listener:
        build(image_spec(side))
    assert ["first 36 rows and 36 columns of a 42x42" in text for text in listener.warnings] == [True] * warns


def test_the_small_montezuma_bonus_weighs_corners_like_the_middle():
    config = registry.configure("rnd", "montezuma-small", None, {})

    def least_over_most(side):
        target = StateNovelty(image_spec(side), config.bonus).target
        weights = influence(lambda images: target([images]), side)
        return weights.min() / weights.max()

    assert least_over_most(config.env.atari.size) > 0.03
    assert least_over_most(42) == 0
