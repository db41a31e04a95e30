"""The method `skipper`: value iteration on a graph of imagined checkpoints."""

from outrider.config import HandedLoop, Method
from outrider.core.spec import Spec
from outrider.methods.skipper import loop
from outrider.methods.skipper.dense import DensePolicy
from outrider.methods.skipper.graph_policy import GraphPolicy
from outrider.methods.skipper.learner import EstimatorLearner
from outrider.methods.skipper.settings import SkipperConfig
from outrider.methods.skipper.small import derive
from outrider.methods.skipper.sparse import SparsePolicy


def make_policy(config: SkipperConfig, spec: Spec) -> GraphPolicy:
    return (DensePolicy if config.plan.graph == "dense" else SparsePolicy)(config, spec)


_MAIN_SETTINGS = """
    state_space plan.graph plan.vertices plan.every plan.max_edge generator.bits hindsight.strategy
    update.suppression update.lr pretrain.steps
"""
METHOD = Method(
    SkipperConfig,
    HandedLoop(loop.train),
    make_policy,
    EstimatorLearner,
    acting=("plan",),
    reports=("oracle", "pretrain"),
    derive=derive,
    main_settings=tuple(_MAIN_SETTINGS.split()),
)
