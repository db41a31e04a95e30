"""A memory in a network that learns from replay: its settings, and its passes over one step and over histories."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from outrider.core.errors import InputError
from outrider.core.protocols import Carry
from outrider.core.settings import group, setting
from outrider.core.spec import MASK
from outrider.nets.layers import on_device
from outrider.nets.memory import MemorySettings, from_blank
from outrider.nets.tracing import TracedStep
from outrider.nets.transformer import TransformerSettings
from outrider.nets.windows import Windows
from outrider.replay.batches import Histories, Observations


@dataclass(frozen=True)
class ReplayedMemorySettings(MemorySettings):
    width: int = setting(128, "size of the memory's output", least=1)
    layers: int = setting(2, "layers of any built-in memory but gru", least=1)
    context: int = setting(16, "steps that a transformer attends to", least=1)
    transformer: TransformerSettings = group(
        TransformerSettings(heads=4, dropout=0.0, position="rotary", spectral=False),
        "the transformer; vpt reads heads and expansion",
    )
    window: int = setting(16, "consecutive steps that are learnt from together", least=1, most=100_000)
    burn_in: int = setting(16, "steps before a window that only fill the memory", least=0, most=100_000)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.transformer.dropout:
            raise InputError("Values are learnt without dropout. Leave net.memory.transformer.dropout at 0.")


def remember_step(memory: Any, features: Tensor, first: np.ndarray, carry: Carry) -> tuple[Tensor, Carry]:
    """For acting: what the memory, if there is one, makes of one more step's features [N, width]."""
    if memory is None:
        return features, carry
    outputs, carry = memory(features[None], on_device(first[None], features.device), carry)
    return outputs[0], carry


def remember_traced(memory: Any, features: Tensor, step: TracedStep, carry: Carry) -> tuple[Tensor, Carry]:
    if memory is None:
        return features, {}
    outputs, carry = memory(features[None], step.first[None], carry)
    return outputs[0], carry


def remember_histories(memory: Any, features: Tensor, histories: Histories) -> Tensor:
    """For learning: its outputs at the rows that are meant, given the features of all. Each sequence starts blank."""
    windows = Windows(histories.lengths, histories.starts, features.device)
    return from_blank(memory, features, windows)[histories.rows]


def features_of(encoder: Any, memory: Any, obs: Observations) -> Tensor:
    """[N, width]. A network with a memory must be given histories."""
    if isinstance(obs, Histories):
        return remember_histories(memory, encoder(obs.obs), obs)
    assert memory is None
    return encoder(obs)


def action_mask(obs: Observations) -> Tensor | None:
    if isinstance(obs, Histories):
        return obs.obs[MASK][obs.rows] if MASK in obs.obs else None
    return obs.get(MASK)
