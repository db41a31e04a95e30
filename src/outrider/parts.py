"""The shared parts from which a method of the user's own is made (docs/api.md)."""

from outrider.agents.collector import Collector
from outrider.agents.evaluator import Evaluator
from outrider.agents.rollout import Rollout
from outrider.agents.training_envs import training_envs
from outrider.core.settings import group, setting
from outrider.nets.encoders import Encoder, EncoderSettings
from outrider.nets.layers import tensors
from outrider.nets.optimiser import Optimiser

__all__ = [
    "Collector",
    "Encoder",
    "EncoderSettings",
    "Evaluator",
    "Optimiser",
    "Rollout",
    "group",
    "setting",
    "tensors",
    "training_envs",
]
