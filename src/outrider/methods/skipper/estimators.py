"""What is estimated of a pair of states (value, distance, reward) and of one (termination)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from outrider.core.spec import ObsSpec
from outrider.methods.skipper.settings import EstimatorSettings
from outrider.nets.bottlenecks import bottleneck
from outrider.nets.mlp import MLP
from outrider.nets.products import Linear

_LONGEST = 250
_PAIRS_AT_ONCE = 2048


class Edges(NamedTuple):
    """Under the action that the policy prefers."""

    action: Tensor
    distance: Tensor
    discount: Tensor
    reward: Tensor


def _head(inputs: int, outputs: int, settings: EstimatorSettings) -> MLP:
    sizes = (inputs, *settings.hidden, outputs)
    mlp = MLP(sizes, settings.activation, make_layer=Linear)
    for layer in mlp.linears:
        nn.init.xavier_normal_(layer.weight)
    return mlp


class Histograms(nn.Module):
    """The features of a state and a target to logits [B, atoms, actions].

    Atoms come before actions because a softmax over a short last axis is slow.
    """

    atoms: Tensor

    def __init__(self, atoms: Tensor, actions: int, settings: EstimatorSettings) -> None:
        super().__init__()
        self.mlp = _head(2 * settings.bottleneck.width, actions * len(atoms), settings)
        self.register_buffer("atoms", atoms, persistent=False)

    def forward(self, states: Tensor, targets: Tensor) -> Tensor:
        return self.mlp(torch.cat([states, targets], -1)).unflatten(-1, (len(self.atoms), -1))

    def of_pairs(self, features: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
        """The same for pairs of rows of `features`, with the first layer applied once to each row."""
        first = self.mlp.linears[0]
        source_weight, target_weight = first.weight.chunk(2, dim=1)
        leaving = nn.functional.linear(features, source_weight, first.bias)
        entering = features @ target_weight.T
        pairs = zip(sources.split(_PAIRS_AT_ONCE), targets.split(_PAIRS_AT_ONCE), strict=True)
        logits = [self.mlp.after_first(leaving.index_select(0, i).add_(entering.index_select(0, j))) for i, j in pairs]
        return torch.cat(logits).unflatten(-1, (len(self.atoms), -1))


def at_action(logits: Tensor, action: Tensor) -> Tensor:
    """[B, atoms, actions] to [B, atoms]."""
    return logits.gather(2, action[:, None, None].expand(-1, logits.shape[1], 1)).squeeze(2)


class Estimators(nn.Module):
    """`heads` has "distance", and as needed "value" and "reward". The policy acts on the one named `guide`."""

    lengths: Tensor
    discounts: Tensor
    _q_atoms: Tensor

    def __init__(self, entry: ObsSpec, actions: int, settings: EstimatorSettings, with_reward: bool) -> None:
        super().__init__()
        self.settings = settings
        gamma = settings.gamma
        longest = settings.distance_atoms
        if settings.distance_as == "steps":
            lengths = torch.arange(1.0, longest + 1)
            discounts = gamma**lengths
            atoms = {"distance": lengths}
        else:
            discounts = torch.linspace(0, gamma, longest)
            lengths = (discounts.log() / math.log(gamma)).clamp(1, _LONGEST)
            atoms = {"distance": discounts}
        if settings.policy == "value":
            low, high = (0, 1) if settings.intrinsic == "sparse" else (-longest, -1)
            atoms["value"] = torch.linspace(low, high, settings.value_atoms)
        if with_reward:
            atoms["reward"] = torch.linspace(settings.value_min, settings.value_max, settings.reward_atoms)
        self.guide = "value" if settings.policy == "value" else "distance"
        self.encoder = bottleneck(entry, settings.bottleneck)
        self.heads = nn.ModuleDict({name: Histograms(support, actions, settings) for name, support in atoms.items()})
        self.termination = _head(settings.bottleneck.width, 2, settings)
        q_atoms = {"value": atoms.get("value"), "discount": discounts, "distance": -lengths}[settings.policy]
        for name, values in (("lengths", lengths), ("discounts", discounts), ("_q_atoms", q_atoms)):
            self.register_buffer(name, values, persistent=False)

    def q_values(self, logits: Tensor) -> Tensor:
        """From the guide's logits, what the policy maximises: [B, actions]."""
        return (logits.softmax(1) * self._q_atoms[:, None]).sum(1)

    def is_terminal(self, features: Tensor) -> Tensor:
        return self.termination(features).argmax(-1).bool()

    def edges(self, features: Tensor, sources: Tensor, targets: Tensor, with_reward: bool = True) -> Edges:
        """Between rows of `features`. The reward is 0 where it is not estimated."""
        action, distances, reward = self._under_policy(features, sources, targets, with_reward)
        return Edges(action, distances @ self.lengths, distances @ self.discounts, reward)

    def short_edges(self, features: Tensor, sources: Tensor, targets: Tensor, longest: float) -> tuple[Tensor, ...]:
        """Their first actions, rewards and discounts, where a way of more than `longest` steps counts as no way."""
        action, distances, reward = self._under_policy(features, sources, targets, with_reward=True)
        arrives = distances * (self.lengths <= longest)
        return action, reward * arrives.sum(-1), arrives @ self.discounts

    def single_steps(self, features: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
        """The chance that each action reaches the target at once, [B, actions]."""
        return self.heads["distance"].of_pairs(features, sources, targets).softmax(1)[:, 0]  # type: ignore[operator]

    def _under_policy(
        self, features: Tensor, sources: Tensor, targets: Tensor, with_reward: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The action, the histogram of the distance, and the reward."""
        heads = {name: head for name, head in self.heads.items() if with_reward or name != "reward"}
        logits = {name: head.of_pairs(features, sources, targets) for name, head in heads.items()}  # type: ignore[operator]
        action = self.q_values(logits[self.guide]).argmax(-1)
        distances = at_action(logits["distance"], action).softmax(-1)
        reward = distances.new_zeros(len(action))
        if "reward" in logits:
            reward = at_action(logits["reward"], action).softmax(-1) @ self.get_buffer("heads.reward.atoms")
        return action, distances, reward
