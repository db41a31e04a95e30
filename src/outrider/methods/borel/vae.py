"""The belief's encoder, its decoders, and their loss (Zintgraf et al. 2020, arXiv 1910.08348). Time comes first."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, one_hot, softplus

from outrider.core.errors import InputError
from outrider.core.spec import ActionSpec, Spec
from outrider.envs.spaces import PLAIN
from outrider.envs.tasks.family import TaskFamily
from outrider.methods.borel.families import Family
from outrider.methods.borel.settings import ModelSettings, VAESettings
from outrider.methods.borel.trial_logs import TrialLogs
from outrider.nets import cudnn
from outrider.nets.gru import gru_states
from outrider.nets.layers import Module, on_device, orthogonal
from outrider.nets.mlp import MLP
from outrider.nets.products import Linear, linear


class Steps(NamedTuple):
    """[T, B, ...]. A discrete action is one-hot."""

    obs: Tensor
    action: Tensor
    reward: Tensor
    next_obs: Tensor
    cell: Tensor | None = None
    """That of `next_obs`, for the decoder `cells`."""


def as_read(action: np.ndarray, spec: ActionSpec) -> np.ndarray:
    """Actions with any leading axes, as the networks take them: a box's as logged, unclipped."""
    return action.astype(np.float32) if spec.kind == "box" else np.eye(spec.width, dtype=np.float32)[action]


class _Waves(nn.Module):
    """Random Fourier features (Rahimi and Recht 2007), which a small network needs to tell near places apart."""

    frequencies: Tensor
    phases: Tensor

    def __init__(self, inputs: int, settings: ModelSettings) -> None:
        super().__init__()
        self.register_buffer("frequencies", torch.randn(settings.waves, inputs) / settings.wave_scale)
        self.register_buffer("phases", 2 * torch.pi * torch.rand(settings.waves))

    def forward(self, obs: Tensor) -> Tensor:
        return linear(obs, self.frequencies, self.phases).cos_()


class _Harmonics(nn.Module):
    """Numbers between 0 and 1, followed by each one's cosines: the uncoupled Fourier basis of Konidaris et al. 2011."""

    frequencies: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("frequencies", torch.pi * torch.arange(1, count + 1), persistent=False)

    def forward(self, obs: Tensor) -> Tensor:
        return torch.cat([obs, (obs[..., None] * self.frequencies).cos_().flatten(-2)], dim=-1)


class _Range(nn.Module):
    """Maps the least value seen so far to 0, and the greatest to 1."""

    low: Tensor
    high: Tensor
    is_set: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("low", torch.zeros(shape))
        self.register_buffer("high", torch.zeros(shape))
        self.register_buffer("is_set", torch.tensor(False))

    def forward(self, values: Tensor) -> Tensor:
        """What lies far outside is clipped. Until a number has varied, its range is 1 wide."""
        span = self.high - self.low
        return ((values - self.low) / span.where(span > 0, 1)).clamp_(-1, 2)

    def widen(self, values: np.ndarray) -> None:
        low, high = (self.low.new_tensor(bound) for bound in (values.min(axis=0), values.max(axis=0)))
        self.low.copy_(self.low.minimum(low) if self.is_set else low)
        self.high.copy_(self.high.maximum(high) if self.is_set else high)
        self.is_set.fill_(True)


def _embedding(kind: str, inputs: int, size: int, settings: ModelSettings) -> nn.Module:
    if kind == "state" and settings.harmonics:
        rest = _embedding(kind, inputs * (1 + settings.harmonics), size, replace(settings, harmonics=0))
        return nn.Sequential(_Harmonics(settings.harmonics), rest)
    if kind == "state" and settings.waves:
        return nn.Sequential(_Waves(inputs, settings), Linear(settings.waves, size))
    return Linear(inputs, size)


class Encoder(Module):
    """A belief is a Gaussian's mean, then its log-variance."""

    def __init__(self, spec: Spec, settings: ModelSettings) -> None:
        super().__init__()
        shapes = {
            "action": (spec.action.width, settings.action_embedding),
            "state": (spec.obs[PLAIN].size, settings.state_embedding),
            "reward": (1, settings.reward_embedding),
        }
        self.embed = nn.ModuleDict(
            {kind: _embedding(kind, *shape, settings) for kind, shape in shapes.items() if shape[1]}
        )
        self.gru = cudnn.GRU(sum(size for _, size in shapes.values()), settings.memory)
        for name, parameter in self.gru.named_parameters():
            (nn.init.orthogonal_ if name.startswith("weight") else nn.init.zeros_)(parameter)
        self.mean, self.log_variance = (Linear(settings.memory, settings.latent) for _ in range(2))
        self._reward_gain = settings.reward_gain
        self._is_blind = settings.blind
        self.obs_range = _Range(spec.obs[PLAIN].size) if settings.rescale else None
        self.reward_range = _Range() if settings.rescale else None

    def widen_ranges(self, logs: TrialLogs) -> None:
        if self.obs_range and self.reward_range:
            self.obs_range.widen(logs.obs.reshape(-1, logs.obs.shape[2]))
            self.reward_range.widen(logs.reward[logs.is_real])

    def rescaled(self, steps: Steps) -> Steps:
        """As the decoders read them. Rewards stay as they were paid."""
        if not self.obs_range:
            return steps
        return steps._replace(obs=self.obs_range(steps.obs), next_obs=self.obs_range(steps.next_obs))

    def forward(self, steps: Steps) -> Tensor:
        """Beliefs [T + 1, B, 2 * latent]: before the first step, and after each. Nothing resets them in a trial."""
        return self.belief(gru_states(self.gru, self._inputs(steps.action, steps.next_obs, steps.reward)))

    def advance(self, memory: Tensor, action: Tensor, next_obs: Tensor, reward: Tensor) -> Tensor:
        """The memory [B, H] after one more step."""
        return self.gru(self._inputs(action, next_obs, reward)[None], memory[None])[1][0]

    def belief(self, memory: Tensor) -> Tensor:
        belief = torch.cat([self.mean(memory), self.log_variance(memory)], dim=-1)
        return 0 * belief if self._is_blind else belief

    def _inputs(self, action: Tensor, next_obs: Tensor, reward: Tensor) -> Tensor:
        if self.obs_range and self.reward_range:
            next_obs = self.obs_range(next_obs)
            reward = self.reward_range(reward).clamp_(0, 1)
        parts = {"action": action, "state": next_obs, "reward": reward[..., None]}
        embedded = torch.cat([embed(parts[name]) for name, embed in self.embed.items()], dim=-1).relu_()
        return embedded * (1 + self._reward_gain * parts["reward"]) if self._reward_gain else embedded


class _StepEmbedding(nn.ModuleDict):
    """Of the `inputs` of a step. Both observations share one embedding."""

    def __init__(self, spec: Spec, settings: ModelSettings, inputs: tuple[str, ...]) -> None:
        shapes = {
            "state": (spec.obs[PLAIN].size, settings.state_embedding or 32),
            "action": (spec.action.width, settings.action_embedding or 16),
        }
        kinds = {name: name.removeprefix("next_") for name in inputs}
        super().__init__({kind: _embedding(kind, *shapes[kind], settings) for kind in shapes if kind in kinds.values()})
        self._kinds = kinds
        self.width = sum(shapes[kind][1] for kind in kinds.values())

    def forward(self, steps: Steps) -> Tensor:
        parts = {"next_state": steps.next_obs, "action": steps.action, "state": steps.obs}
        return torch.cat([self[kind](parts[name]) for name, kind in self._kinds.items()], dim=-1).relu_()


class Decoder(nn.Module):
    """An MLP on a latent and the embedded `inputs` of a step."""

    def __init__(self, spec: Spec, settings: ModelSettings, inputs: tuple[str, ...], outputs: int) -> None:
        super().__init__()
        self.embed = _StepEmbedding(spec, settings, inputs)
        width = settings.latent + self.embed.width
        self.layers = nn.ModuleList(Linear(*shape) for shape in pairwise((width, *settings.decoder_hidden)))
        self.output = Linear(settings.decoder_hidden[-1], outputs)

    def forward(self, latent: Tensor, steps: Steps | None = None) -> Tensor:
        """`latent` broadcasts against the steps' [T, B]. The first layer is applied to each before they meet."""
        weight, bias = self.layers[0].parameters()
        size = latent.shape[-1]
        x = linear(latent, weight[:, :size], bias)
        if self.embed.width:
            x = x + linear(self.embed(steps), weight[:, size:])
        shape = x.shape[:-1]
        x = x.flatten(0, -2).relu()
        for layer in list(self.layers)[1:]:
            x = layer(x).relu_()
        return self.output(x).view(*shape, -1)


class FactoredDecoder(nn.Module):
    """One number: the inner product of features of the latent and features of the step.

    Each latent and each step passes through its network once, so all pairs of them cost one matrix product.
    """

    def __init__(self, spec: Spec, settings: ModelSettings, inputs: tuple[str, ...]) -> None:
        super().__init__()
        rank = settings.decoder_hidden[-1]
        self.embed = _StepEmbedding(spec, settings, inputs)
        self.of_step = MLP((self.embed.width, rank), "relu", activate_output=True)
        self.of_latent = MLP((settings.latent, *settings.decoder_hidden), "relu", activate_output=True)
        self.mixer = orthogonal(Linear(rank, rank), gain=0.1)
        self.output = Linear(rank, 1)

    def forward(self, latent: Tensor, steps: Steps) -> Tensor:
        """As `Decoder`."""
        of_step = self.of_step(self.embed(steps))
        product = torch.einsum("...r,...r->...", self.mixer(self.of_latent(latent)), of_step[None])
        return product[..., None] + self.output(of_step)


class VAE(Module):
    def __init__(self, family: Family, settings: ModelSettings, tasks: np.ndarray) -> None:
        """`tasks` [K, P] are those that the logs number, for the task decoder."""
        super().__init__()
        self.settings = settings
        self._family = family
        self._tasks = tasks
        spec = family.spec
        self.encoder = Encoder(spec, settings)
        self.decoders = nn.ModuleDict()
        if settings.reward_decoder == "cells":
            if not family.cells:
                raise InputError(f"{type(family).__name__} has no cells. Use --model.reward_decoder squared.")
            self.decoders["reward"] = Decoder(spec, settings, (), family.cells)
        elif settings.reward_decoder != "none":
            inputs = tuple(name for name in ("next_state", "action", "state") if name in settings.reward_inputs)
            is_factored = settings.reward_decoder == "factored"
            decoder = FactoredDecoder(spec, settings, inputs) if is_factored else Decoder(spec, settings, inputs, 1)
            self.decoders["reward"] = decoder
        if settings.state_decoder:
            self.decoders["state"] = Decoder(spec, settings, ("state", "action"), family.width)
        if settings.task_decoder != "none":
            self.decoders["task"] = Decoder(spec, settings, (), tasks.shape[settings.task_decoder == "vector"])
        if settings.quick_start:
            self._start_quickly()

    def steps(self, logs: TrialLogs, places: tuple[np.ndarray, np.ndarray] | None = None) -> Steps:
        """Each trial's in order, or those at `places`: a trial and a step for each of [T, B]."""
        trial, step = places or (np.arange(len(logs)), np.arange(logs.length)[:, None])
        action = as_read(logs.action[trial, step], self._family.spec.action)
        return self.as_steps(logs.obs[trial, step], action, logs.reward[trial, step], logs.obs[trial, step + 1])

    def as_steps(self, obs: np.ndarray, action: np.ndarray, reward: np.ndarray, next_obs: np.ndarray) -> Steps:
        parts = [obs, action, reward, next_obs]
        if self.settings.reward_decoder == "cells":
            parts.append(cast(TaskFamily, self._family).cell_of(next_obs))
        return Steps(*(on_device(part, self.device) for part in parts))

    def losses(
        self, logs: TrialLogs, settings: VAESettings, decoded: Steps | None = None, noise: float = 1.0
    ) -> dict[str, Tensor]:
        """Each term of the bound, unweighted, summed over a trial's T + 1 beliefs and averaged over the trials.

        Every belief decodes all of its trial's steps, past and future, unless others are given. The term `past` is
        ours: without it, a belief is slow to learn which places it has already found empty.
        """
        steps = self.steps(logs)
        beliefs = self.encoder(steps)
        moments, count = beliefs.shape[:2]
        device = self.device
        lengths = on_device(logs.lengths(), device)
        is_padded = bool((logs.lengths() < logs.length).any())
        times = torch.arange(moments, device=device)[:, None].expand(-1, count)
        weights = (times <= lengths).float()
        kl = divergences(beliefs, settings)
        terms = {"kl": (kl * weights[-len(kl) :]).sum(0).mean()}
        if 0 < settings.beliefs < moments:
            times = torch.randint(moments, (settings.beliefs, count), device=device)
            if is_padded:
                times = (torch.rand(times.shape, device=device) * (lengths + 1)).long().minimum(lengths)
            weights = (lengths + 1) / moments
            beliefs = beliefs.take_along_dim(times[..., None], dim=0)
        ends = times if settings.only_past else lengths[None] if is_padded and not decoded else None
        latent = sample(beliefs, noise)
        errors = self._errors(latent, ends, self.encoder.rescaled(decoded or steps), logs)
        if settings.past_weight:
            errors["past"] = self._reward_errors(latent, times, self.encoder.rescaled(steps))
        return terms | {name: (error * weights).mean() * moments for name, error in errors.items()}

    @torch.no_grad()
    def expected_rewards(self, beliefs: Tensor, steps: Steps, samples: int) -> Tensor:
        """What beliefs [T, B, 2 * latent] expect each step to pay, [T, B]."""
        form = self.settings.reward_decoder
        latent = sample(beliefs.expand(samples, *beliefs.shape))
        outputs = self.decoders["reward"](latent, self.encoder.rescaled(steps))
        if steps.cell is not None:
            outputs = outputs.take_along_dim(steps.cell[None, ..., None], dim=-1)
        span = self.encoder.reward_range
        if form == "squared":
            low, high = (span.low, span.high) if span else (0.0, 1.0)
        else:
            low, high = (span.low, span.high) if span and form == "factored" else self._family.reward_levels
            outputs = outputs.sigmoid()
        return low + (high - low) * outputs.mean(0).squeeze(-1)

    @torch.no_grad()
    def _start_quickly(self) -> None:
        """From the usual start, a rare reward barely reaches a decoder, and the loss lies flat for a long time."""
        encoder = self.encoder
        # The gate that keeps the state, set for 1 to 100 steps (Tallec and Ollivier 2018, arXiv 1804.11188).
        encoder.gru.get_parameter("bias_hh_l0").view(3, -1)[1].uniform_(1, 100).log_()
        orthogonal(encoder.mean, gain=3.0)
        encoder.log_variance.bias.sub_(5.0)
        for name, layer in self.decoders.named_modules():
            if ".layers." in name and isinstance(layer, nn.Linear):
                orthogonal(layer)
        if self.settings.reward_decoder in ("cells", "bernoulli", "factored"):
            self.decoders.get_parameter("reward.output.bias").sub_(4.0)

    def _errors(self, latent: Tensor, times: Tensor | None, steps: Steps, logs: TrialLogs) -> dict[str, Tensor]:
        """Each decoder's loss [M, B] for latents [M, B, L], on all steps or on those before `times` [M, B]."""
        errors = {}
        if "reward" in self.decoders:
            errors["reward"] = self._reward_errors(latent, times, steps)
        if "state" in self.decoders:
            miss = self.decoders["state"](latent[:, None], steps) - steps.next_obs[..., : self._family.width]
            errors["state"] = _mean_over_steps(miss.square().sum(-1), times)
        if self.settings.task_decoder == "vector":
            task = torch.tensor(self._tasks[logs.task], dtype=torch.float32, device=self.device)
            errors["task"] = (self.decoders["task"](latent) - task).square().sum(-1)
        elif self.settings.task_decoder == "id":
            task = torch.tensor(logs.task, device=self.device).expand(len(latent), -1)
            errors["task"] = cross_entropy(self.decoders["task"](latent).transpose(1, 2), task, reduction="none")
        return errors

    def _reward_errors(self, latent: Tensor, times: Tensor | None, steps: Steps) -> Tensor:
        form = self.settings.reward_decoder
        span = self.encoder.reward_range
        reward = span(steps.reward) if span else steps.reward
        paid = reward.clamp(0, 1) if form == "factored" else (steps.reward == 1).float()
        if steps.cell is not None:  # a sum over the steps, where the others are means: beta is tuned to that
            visits = one_hot(steps.cell, self._family.cells).float()
            logits = self.decoders["reward"](latent)
            seen, rewarded = (_counts(part, times) for part in (visits, visits * paid[..., None]))
            return (seen * softplus(logits) - rewarded * logits).sum(-1)
        output = self.decoders["reward"](latent[:, None], steps).squeeze(-1).expand(-1, len(paid), -1)
        if form == "squared":
            return _mean_over_steps((output - reward).square(), times)
        losses = binary_cross_entropy_with_logits(output, paid.expand_as(output), reduction="none")
        return _mean_over_steps(losses, times)


def total_loss(terms: dict[str, Tensor], settings: VAESettings) -> Tensor:
    weights = {
        "kl": settings.kl_weight,
        "reward": 1.0,
        "past": settings.past_weight,
        "state": settings.state_weight,
        "task": settings.task_weight,
    }
    return torch.stack([weights[name] * term for name, term in terms.items()]).sum()


def sample(beliefs: Tensor, noise: float = 1.0) -> Tensor:
    mean, log_variance = beliefs.chunk(2, dim=-1)
    return torch.addcmul(mean, (0.5 * log_variance).exp(), torch.randn(mean.shape, device=mean.device), value=noise)


def divergences(beliefs: Tensor, settings: VAESettings) -> Tensor:
    """KL(b_t || b_{t-1}) [T + 1, B], where b_{-1} is N(0, I). Gradient flows into both sides."""
    standard = torch.zeros_like(beliefs)
    priors = standard if settings.kl_to_standard else torch.cat([standard[:1], beliefs[:-1]])
    shift, log_ratio = (beliefs - priors).chunk(2, dim=-1)
    kl = 0.5 * (log_ratio.exp() - log_ratio - 1 + shift.square() * (-priors.chunk(2, dim=-1)[1]).exp()).sum(-1)
    return kl[1:] if settings.learn_prior else kl


def _mean_over_steps(losses: Tensor, times: Tensor | None) -> Tensor:
    """Of losses [M, T, B], over all steps or for each of `times` [M, B] over those before it."""
    if times is None:
        return losses.mean(1)
    is_past = torch.arange(losses.shape[1], device=losses.device)[:, None] < times[:, None]
    return (losses * is_past).sum(1) / times.clamp(min=1)


def _counts(events: Tensor, times: Tensor | None) -> Tensor:
    """Sums of events [T, B, C] over all steps, or for each of `times` [M, B] over those before it."""
    if times is None:
        return events.sum(0)
    return nn.functional.pad(events.cumsum(0), (0, 0, 0, 0, 1, 0)).take_along_dim(times[..., None], dim=0)
