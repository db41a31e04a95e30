"""The actor's distributions. Each is a set of functions of its parameters [..., size].

Actions are rows, as `envs.wrappers.history.action_rows` makes them: one-hot, bits, or a point of [-1, 1]^A.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from outrider.core.errors import InputError
from outrider.core.spec import Spec
from outrider.nets.layers import array
from outrider.ops.squashed import squashed_log_prob

_EDGE = 0.99
"""Stored actions are kept this far inside a box, at whose edge a density has no finite logarithm."""
ILLEGAL = -1e9


class Distribution:
    is_differentiable = True

    def __init__(self, actions: int) -> None:
        self.actions = self.size = actions

    def sample(self, parameters: Tensor) -> Tensor:
        """A draw from torch's generator, which carries gradient if `is_differentiable`."""
        raise NotImplementedError

    def log_prob(self, parameters: Tensor, action: Tensor) -> Tensor:
        raise NotImplementedError

    def choose(self, parameters: Tensor, rng: np.random.Generator | None) -> np.ndarray:
        """For acting: a draw from `rng`, or without one the greedy action. A choice is given by its index."""
        raise NotImplementedError


class Discrete(Distribution):
    """Probabilities are clipped to [0.001, 0.99] and renormalised. A logit of `ILLEGAL` gives exactly 0."""

    def probabilities(self, logits: Tensor) -> Tensor:
        clipped = logits.softmax(-1).clamp(0.001, 0.99) * (logits > ILLEGAL)
        return clipped / clipped.sum(-1, keepdim=True)

    def sample(self, parameters: Tensor) -> Tensor:
        """Straight-through Gumbel-softmax at temperature 0.5."""
        probabilities = self.probabilities(parameters)
        gumbel = -(-torch.rand_like(probabilities).clamp_(min=1e-20).log_()).log_()
        scores = probabilities.clamp(min=1e-30).log() + gumbel
        chosen = torch.zeros_like(scores).scatter_(-1, scores.argmax(-1, keepdim=True), 1.0)
        if not scores.requires_grad:
            return chosen
        soft = (scores / 0.5).softmax(-1)
        return chosen + (soft - soft.detach())

    def log_prob(self, parameters: Tensor, action: Tensor) -> Tensor:
        """Without the clip, whose gradient is zero: cloning could never move a saturated policy."""
        return (parameters.log_softmax(-1) * action).sum(-1)

    def choose(self, parameters: Tensor, rng: np.random.Generator | None) -> np.ndarray:
        if rng is None:
            return array(parameters).argmax(-1)
        probabilities = array(self.probabilities(parameters))
        return (probabilities / rng.exponential(size=probabilities.shape)).argmax(-1)


class Bits(Distribution):
    is_differentiable = False

    def sample(self, parameters: Tensor) -> Tensor:
        return torch.bernoulli(parameters.detach().sigmoid())

    def log_prob(self, parameters: Tensor, action: Tensor) -> Tensor:
        """The mean over the bits, so that its size does not grow with their number."""
        return functional.logsigmoid(parameters * (2 * action - 1)).mean(-1)

    def choose(self, parameters: Tensor, rng: np.random.Generator | None) -> np.ndarray:
        return (array(parameters) > (0 if rng is None else rng.logistic(size=parameters.shape))).astype(np.int64)


class Gaussian(Distribution):
    """Squashed by tanh."""

    def __init__(self, actions: int) -> None:
        self.actions, self.size = actions, 2 * actions

    def sample(self, parameters: Tensor) -> Tensor:
        mean, log_std = self._split(parameters)
        return (mean + log_std.exp() * torch.randn_like(mean)).tanh()

    def log_prob(self, parameters: Tensor, action: Tensor) -> Tensor:
        return squashed_log_prob(*self._split(parameters), action, _EDGE)

    def choose(self, parameters: Tensor, rng: np.random.Generator | None) -> np.ndarray:
        mean, log_std = map(array, self._split(parameters))
        return np.tanh(mean if rng is None else rng.normal(mean, np.exp(log_std)))

    def _split(self, parameters: Tensor) -> tuple[Tensor, Tensor]:
        mean, raw = parameters.chunk(2, dim=-1)
        return mean, -5 + 3.5 * (raw.tanh() + 1)


class Mixture(Distribution):
    """Five Gaussians, squashed by tanh. The greedy action is the centre of the heaviest."""

    is_differentiable = False
    modes = 5

    def __init__(self, actions: int) -> None:
        self.actions, self.size = actions, self.modes * (2 * actions + 1)

    def sample(self, parameters: Tensor) -> Tensor:
        logits, mean, std = self._split(parameters.detach())
        mode = (logits.softmax(-1) / torch.empty_like(logits).exponential_()).argmax(-1)[..., None, None]
        return (mean + std * torch.randn_like(mean)).take_along_dim(mode, dim=-2).squeeze(-2).tanh()

    def log_prob(self, parameters: Tensor, action: Tensor) -> Tensor:
        logits, mean, std = self._split(parameters)
        return (logits.log_softmax(-1) + squashed_log_prob(mean, std.log(), action[..., None, :], _EDGE)).logsumexp(-1)

    def choose(self, parameters: Tensor, rng: np.random.Generator | None) -> np.ndarray:
        logits, mean, std = map(array, self._split(parameters))
        if rng is not None:
            logits, mean = logits + rng.gumbel(size=logits.shape), rng.normal(mean, std)
        return np.tanh(mean[np.arange(len(mean)), logits.argmax(-1)])

    def _split(self, parameters: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, mean, raw = parameters.unflatten(-1, (self.modes, -1)).split([1, self.actions, self.actions], dim=-1)
        return logits.squeeze(-1), mean, functional.softplus(raw) + 1e-4


class Beta(Distribution):
    """Stretched to [-1, 1]. Both shapes exceed 1, so it has one mode."""

    def __init__(self, actions: int) -> None:
        self.actions, self.size = actions, 2 * actions

    def sample(self, parameters: Tensor) -> Tensor:
        return 2 * self._unit(parameters).rsample() - 1

    def log_prob(self, parameters: Tensor, action: Tensor) -> Tensor:
        return (self._unit(parameters).log_prob((action.clamp(-_EDGE, _EDGE) + 1) / 2) - np.log(2)).sum(-1)

    def choose(self, parameters: Tensor, rng: np.random.Generator | None) -> np.ndarray:
        unit = self._unit(parameters)
        drawn = array(unit.mode) if rng is None else rng.beta(array(unit.concentration1), array(unit.concentration0))
        return 2 * drawn - 1

    def _unit(self, parameters: Tensor) -> torch.distributions.Beta:
        alpha, beta = (functional.softplus(parameters) + 1.0001).chunk(2, dim=-1)
        return torch.distributions.Beta(alpha, beta, validate_args=False)


def make_distribution(spec: Spec, continuous: str) -> Distribution:
    action = spec.action
    if action.kind == "discrete":
        return Discrete(action.width)
    if action.kind == "multi_discrete":
        raise InputError(
            "amago takes Discrete, MultiBinary or Box actions. Number the MultiDiscrete ones as a Discrete."
        )
    if spec.masked:
        raise InputError("amago obeys action masks only for Discrete actions.")
    if action.kind == "multi_binary":
        return Bits(len(action.sizes))
    if not np.isfinite([action.low, action.high]).all():
        raise InputError("amago needs finite bounds on a Box of actions.")
    return {"gaussian": Gaussian, "mixture": Mixture, "beta": Beta}[continuous](action.width)
