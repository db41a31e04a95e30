"""Learning a belief, storing it, and attaching it to logged states."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from outrider.core import archive
from outrider.core.errors import InputError
from outrider.core.settings import as_table, overlay
from outrider.methods.borel.families import Family
from outrider.methods.borel.mixing import trials_of
from outrider.methods.borel.settings import BeliefRewardSettings, ModelSettings, VAESettings
from outrider.methods.borel.trial_logs import TrialLogs
from outrider.methods.borel.vae import VAE, total_loss
from outrider.nets.layers import Tensors, array
from outrider.nets.optimiser import Optimiser

VAE_FILE = "vae.safetensors"


class VAELearner:
    def __init__(self, vae: VAE, settings: VAESettings, rng: np.random.Generator) -> None:
        self._vae = vae
        self._settings = settings
        self._rng = rng
        self.optimiser = Optimiser(vae.parameters(), settings.lr, max_norm=settings.max_grad_norm)

    def update(self, logs: TrialLogs, trials: np.ndarray) -> Tensors:
        """One gradient step on those `trials` of the logs."""
        decoded = None
        if count := self._settings.task_steps:
            others = trials_of(logs.task, np.tile(logs.task[trials], (count, 1)), self._rng)
            decoded = self._vae.steps(logs, (others, self._rng.integers(logs.lengths(others))))
        terms = self._vae.losses(logs[trials].trimmed(), self._settings, decoded)
        norm = self.optimiser.step(total_loss(terms, self._settings))
        return {f"vae/{name}": term.detach() for name, term in terms.items()} | {"vae/grad_norm": norm}

    def state_dict(self) -> dict[str, Any]:
        return {"vae": self._vae.state_dict(), "optimiser": self.optimiser.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._vae.load_state_dict(state["vae"])
        self.optimiser.load_state_dict(state["optimiser"])


@torch.no_grad()
def with_beliefs(logs: TrialLogs, vae: VAE, family: Family, rewards: BeliefRewardSettings) -> TrialLogs:
    """Each observation followed by the belief held on seeing it. The encoder always reads the reward that was paid."""
    steps = vae.steps(logs)
    reward = logs.reward
    beliefs = vae.encoder(steps)
    if rewards.source == "decoder":
        held = beliefs[:-1] if rewards.belief == "before" else beliefs[1:]
        reward = array(vae.expected_rewards(held, steps, rewards.samples)).T
    elif rewards.source == "oracle":
        reward = family.expected_rewards(logs.obs, logs.reward)  # type: ignore[union-attr]
    return replace(logs, obs=np.concatenate([logs.obs, array(beliefs).swapaxes(0, 1)], axis=2), reward=reward)


def write_vae(path: Path, settings: ModelSettings, weights: Tensors) -> None:
    archive.write(path, {"model": as_table(settings), "vae": weights})


def read_vae(path: Path) -> tuple[ModelSettings, Tensors]:
    state = archive.read(path)
    if not isinstance(state, dict) or not {"model", "vae"} <= state.keys():
        raise InputError(f"{path} holds no VAE.")
    return overlay(ModelSettings(), state["model"]), state["vae"]


def built_vae(settings: ModelSettings, weights: Tensors, family: Family) -> VAE:
    """Without its task decoder, which only training uses."""
    vae = VAE(family, settings, np.zeros((1, 1)))
    if "task" in vae.decoders:
        del vae.decoders["task"]
    try:
        vae.load_state_dict({name: weights[name] for name in vae.state_dict()})
    except (KeyError, RuntimeError) as error:
        fault = " ".join(str(error).split())[:300]
        raise InputError(f"The trained VAE does not fit this environment: {fault}") from None
    return vae
