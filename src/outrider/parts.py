"""The shared parts from which a method of the user's own is made (docs/api.md)."""

from outrider.collection.collector import Collector
from outrider.collection.rollout import Rollout
from outrider.core.settings import group, setting
from outrider.evaluation.evaluator import Evaluator
from outrider.nets.encoders import Encoder, EncoderSettings
from outrider.nets.layers import tensors
from outrider.nets.optimiser import Optimiser
from outrider.training.envs import training_envs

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
