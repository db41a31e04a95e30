"""The recurrent encoder, which turns a trial so far into a belief about its task."""

import torch
from torch import Tensor, nn

from outrider.core.spec import Spec
from outrider.envs.spaces import PLAIN
from outrider.methods.borel.embeddings import Range, Steps, embedding
from outrider.methods.borel.settings import ModelSettings
from outrider.methods.borel.trial_logs import TrialLogs
from outrider.methods.borel.visits import Places
from outrider.nets import cudnn
from outrider.nets.gru import gru_states
from outrider.nets.layers import Module
from outrider.nets.products import Linear


class Encoder(Module):
    """A belief is a Gaussian's mean, then its log-variance. The memory is a GRU's state, then any map of visits."""

    def __init__(self, spec: Spec, settings: ModelSettings) -> None:
        super().__init__()
        shapes = {
            "action": (spec.action.width, settings.action_embedding),
            "state": (spec.obs[PLAIN].size, settings.state_embedding),
            "reward": (1, settings.reward_embedding),
        }
        self.embed = nn.ModuleDict(
            {kind: embedding(kind, *shape, settings) for kind, shape in shapes.items() if shape[1]}
        )
        self.gru = cudnn.GRU(sum(size for _, size in shapes.values()), settings.memory)
        for name, parameter in self.gru.named_parameters():
            (nn.init.orthogonal_ if name.startswith("weight") else nn.init.zeros_)(parameter)
        self.places = Places(settings.places, spec.obs[PLAIN].size) if settings.places else None
        self.width = settings.memory + 2 * settings.places
        self.mean, self.log_variance = (Linear(self.width, settings.latent) for _ in range(2))
        self._reward_gain = settings.reward_gain
        self._is_blind = settings.blind
        self.obs_range = Range(spec.obs[PLAIN].size) if settings.rescale else None
        self.reward_range = Range() if settings.rescale else None

    def widen_ranges(self, logs: TrialLogs) -> None:
        if self.obs_range and self.reward_range:
            self.obs_range.widen(logs.obs.reshape(-1, logs.obs.shape[2]))
            self.reward_range.widen(logs.reward[logs.is_real])
            if self.places:
                self.places.extend(logs.obs[:, 1:][logs.is_real], self.obs_range)

    def rescaled(self, steps: Steps) -> Steps:
        """As the decoders read them. Rewards stay as they were paid."""
        if not self.obs_range:
            return steps
        return steps._replace(obs=self.obs_range(steps.obs), next_obs=self.obs_range(steps.next_obs))

    def forward(self, steps: Steps) -> Tensor:
        """Beliefs [T + 1, B, 2 * latent]: before the first step, and after each. Nothing resets them in a trial."""
        return self.belief(self.memories(steps))

    def memories(self, steps: Steps, visited: Tensor | None = None) -> Tensor:
        """[T + 1, B, width]. `visited` [B, places] is the map's start, in place of nothing."""
        memory = gru_states(self.gru, self._inputs(steps.action, steps.next_obs, steps.reward))
        if self.places:
            visits = nn.functional.pad(self.visits(steps.next_obs, steps.reward), (0, 0, 0, 0, 1, 0))
            if visited is not None:
                visits[0, :, : visited.shape[1]] = visited
            memory = torch.cat([memory, visits.cummax(0).values], dim=-1)
        return memory

    def advance(self, memory: Tensor, action: Tensor, next_obs: Tensor, reward: Tensor) -> Tensor:
        """The memory [B, width] after one more step."""
        size = self.gru.hidden_size
        state = self.gru(self._inputs(action, next_obs, reward)[None], memory[None, :, :size].contiguous())[1][0]
        return torch.cat([state, self.visits(next_obs, reward).maximum(memory[:, size:])], 1) if self.places else state

    def belief(self, memory: Tensor) -> Tensor:
        belief = torch.cat([self.mean(memory), self.log_variance(memory)], dim=-1)
        return 0 * belief if self._is_blind else belief

    def shown(self, memory: Tensor, obs: Tensor) -> Tensor:
        """What the policy acts on beside the observation: the belief, the places visited, and the present one."""
        if not self.places:
            return self.belief(memory)
        visited = memory[..., self.gru.hidden_size :].chunk(2, dim=-1)[0]
        here = self.places(obs, self.obs_range)
        return torch.cat([self.belief(memory), 0 * visited if self._is_blind else visited, here], dim=-1)

    def visits(self, next_obs: Tensor, reward: Tensor) -> Tensor:
        """A step's nearness to each place, then that times its reward. The map is the largest of each so far."""
        assert self.places and self.reward_range
        nearness = self.places(next_obs, self.obs_range)
        return torch.cat([nearness, nearness * self.reward_range(reward).clamp_(0, 1)[..., None]], dim=-1)

    def _inputs(self, action: Tensor, next_obs: Tensor, reward: Tensor) -> Tensor:
        if self.obs_range and self.reward_range:
            next_obs = self.obs_range(next_obs)
            reward = self.reward_range(reward).clamp_(0, 1)
        parts = {"action": action, "state": next_obs, "reward": reward[..., None]}
        embedded = torch.cat([embed(parts[name]) for name, embed in self.embed.items()], dim=-1).relu_()
        return embedded * (1 + self._reward_gain * parts["reward"]) if self._reward_gain else embedded
