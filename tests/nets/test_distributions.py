import numpy as np
import pytest
import torch

from outrider.core.spec import ActionSpec
from outrider.nets import distributions
from outrider.nets.distributions import ILLEGAL, Categorical, ClippedCategorical

TWO_PARTS = ActionSpec("multi_discrete", (2, 3))


@pytest.mark.parametrize(("actions", "top"), [(4, 0.9970), (15, 0.9861)])
def test_a_saturated_policy_is_clipped_yet_cloning_moves_it(actions, top):
    logits = (50 * torch.eye(actions)[0]).requires_grad_()
    choices = ClippedCategorical(ActionSpec("discrete", (actions,)))
    assert choices.probabilities(logits)[0].item() == pytest.approx(top, abs=1e-4)
    assert torch.autograd.grad(choices.log_prob(logits, torch.eye(actions)[1]), logits)[0][:2].tolist() == [-1, 1]


@pytest.mark.parametrize("name", ["ClippedCategorical", "Bernoulli", "SquashedGaussian", "GaussianMixture", "Beta"])
def test_draws_for_acting_and_for_learning_follow_the_density(name):
    distribution = getattr(distributions, name)(ActionSpec("discrete", (2,)) if name == "ClippedCategorical" else 1)
    parameters = torch.linspace(-0.3, 0.05, distribution.size)
    if name == "GaussianMixture":
        parameters[2::3] = -1
    points = {"ClippedCategorical": torch.eye(2), "Bernoulli": torch.tensor([[0.0], [1.0]])}.get(name)
    cell = 1 if points is not None else 0.002
    points = torch.arange(-0.999, 1, cell)[:, None] if points is None else points
    mass = distribution.log_prob(parameters.expand(len(points), -1), points).exp() * cell
    many = parameters.expand(8_000, -1)
    learnt = distribution.sample(many)[:, -1].mean()
    acted = distribution.act(many, np.random.default_rng(0)).mean()
    assert mass.sum() == pytest.approx(1, abs=0.01)
    assert [learnt, acted] == pytest.approx([(mass @ points[:, -1]).item()] * 2, abs=0.02)


@pytest.mark.parametrize("kind", [Categorical, ClippedCategorical])
def test_each_part_of_an_action_is_drawn_by_itself_and_never_illegally(kind):
    distribution = kind(TWO_PARTS)
    expected = [0.2, 0.8, 0.3, 0, 0.7]
    logits = torch.tensor(expected).log().clamp(min=ILLEGAL) + torch.tensor([5, 5, 0, 0, 0])
    many = logits.expand(8_000, -1)
    rows = distribution.sample(many)
    choices = distribution.act(many, np.random.default_rng(0))
    assert rows.mean(0).tolist() == pytest.approx(expected, abs=0.02) and not rows[:, 3].any()
    assert choices.mean(0).tolist() == pytest.approx([0.8, 1.4], abs=0.04) and 1 not in choices[:, 1]
    assert distribution.act(many[:1], None).tolist() == [[1, 2]]
    by_row = distribution.log_prob(logits, torch.tensor([0.0, 1, 1, 0, 0]))
    by_index, _ = distribution.log_prob_and_entropy(logits, torch.tensor([1, 0]))
    assert [by_row.exp(), by_index.exp()] == pytest.approx([0.8 * 0.3] * 2)
