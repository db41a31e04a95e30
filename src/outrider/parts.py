"""The parts from which a user changes a method, or makes one (docs/api.md)."""

from outrider.collection.collector import Collector
from outrider.collection.rollout import Rollout
from outrider.core.settings import group, setting
from outrider.evaluation.evaluator import Evaluator
from outrider.exploration.constant import ConstantBonus
from outrider.exploration.distillation import RND
from outrider.exploration.e3b import E3B
from outrider.exploration.icm import ICM
from outrider.exploration.inverse_dynamics import InverseDynamics
from outrider.exploration.ngu import NGU
from outrider.exploration.noveld import NovelD
from outrider.learners.behaviour_cloning import BehaviourCloning
from outrider.learners.dqn import DQN, DQNSettings
from outrider.learners.ppo import PPO, PPOSettings, Stream
from outrider.learners.sac import SAC, SACSettings
from outrider.methods.amago.learner import AMAGO
from outrider.methods.amago.losses import binary_filter, exponential_filter
from outrider.methods.skipper.learner import EstimatorLearner
from outrider.nets.cells import Cell
from outrider.nets.encoders import Encoder, EncoderSettings
from outrider.nets.frozen import Frozen
from outrider.nets.layers import tensors
from outrider.nets.memory import MemorySettings, make_memory
from outrider.nets.optimiser import Optimiser
from outrider.ops.losses import clipped_surrogate
from outrider.ops.q_learning import double_q_value, td_target
from outrider.ops.returns import generalised_advantages
from outrider.policies.actor_critic import ActorCritic, ActorCriticSettings
from outrider.policies.q_network import QNetworkSettings, QPolicy
from outrider.replay.batches import n_step_batch
from outrider.replay.ring import Ring
from outrider.replay.samplers import ReplaySettings, make_sampler
from outrider.training.envs import training_envs

__all__ = [
    "AMAGO",
    "DQN",
    "E3B",
    "ICM",
    "NGU",
    "PPO",
    "RND",
    "SAC",
    "ActorCritic",
    "ActorCriticSettings",
    "BehaviourCloning",
    "Cell",
    "Collector",
    "ConstantBonus",
    "DQNSettings",
    "Encoder",
    "EncoderSettings",
    "EstimatorLearner",
    "Evaluator",
    "Frozen",
    "InverseDynamics",
    "MemorySettings",
    "NovelD",
    "Optimiser",
    "PPOSettings",
    "QNetworkSettings",
    "QPolicy",
    "ReplaySettings",
    "Ring",
    "Rollout",
    "SACSettings",
    "Stream",
    "binary_filter",
    "clipped_surrogate",
    "double_q_value",
    "exponential_filter",
    "generalised_advantages",
    "group",
    "make_memory",
    "make_sampler",
    "n_step_batch",
    "setting",
    "td_target",
    "tensors",
    "training_envs",
]
