"""The settings of `skipper` and `leap`. The defaults are the published ones."""

from dataclasses import dataclass
from typing import Literal

from outrider.config import EvalSettings, LearnerConfig
from outrider.core.errors import InputError
from outrider.core.imports import names_code
from outrider.core.settings import group, setting
from outrider.envs.settings import EnvSettings, MiniGridSettings
from outrider.exploration.epsilon_greedy import ExploreSettings
from outrider.learners.learning_rate import anneal_setting, final_lr_setting, learning_rate
from outrider.nets.bottlenecks import BottleneckSettings
from outrider.nets.layers import Activation, Bf16
from outrider.replay.samplers import ReplaySettings

_OF_REWARDS = ("net.reward_atoms", "net.value_min", "net.value_max")
_OF_OTHER_GRAPH = {
    "sparse": ("plan.stride",),
    "dense": ("plan.candidates", "plan.unique", "plan.sweeps", "plan.prune_with_oracle"),
}


@dataclass(frozen=True)
class EstimatorSettings:
    bottleneck: BottleneckSettings = group(BottleneckSettings(), "what is kept of a state or a target")
    hidden: tuple[int, ...] = setting((256, 256), "hidden layers of each estimator", least=1)
    activation: Activation = setting("relu", "activation of the estimators' hidden layers")
    policy: Literal["value", "discount", "distance"] = setting(
        "value", "act on a Q of its own, or without one on an edge's discount or its distance"
    )
    intrinsic: Literal["sparse", "dense"] = setting("sparse", "Q is paid 1 at the target, or -1 for every step")
    distance_as: Literal["steps", "discount"] = setting("steps", "what the distance estimator's atoms stand for")
    reward: Literal["task", "goal"] = setting("task", "estimate an edge's reward, or pay 1 for entering the goal")
    value_atoms: int = setting(16, "atoms in the histogram of Q", least=2)
    reward_atoms: int = setting(16, "atoms of an edge's reward", least=2)
    distance_atoms: int = setting(16, "atoms of an edge's distance; the last means this far or never", least=2)
    value_min: float = setting(0.0, "the lowest atom of the reward")
    value_max: float = setting(1.0, "the highest atom of the reward")
    gamma: float = setting(0.99, "the task's discount", above=0, most=0.9999)
    target_gamma: float = setting(0.95, "the discount of Q", above=0, most=1)
    epsilon: float = setting(0.001, "chance of a random action when evaluated with eval.greedy off", least=0, most=1)

    def __post_init__(self) -> None:
        if self.value_min >= self.value_max:
            raise InputError("net.value_min must be below net.value_max.")


@dataclass(frozen=True)
class UpdateSettings:
    batch_size: int = setting(64, "rows in an update", least=1)
    lr: float = setting(2.5e-4, "Adam's step size", above=0)
    final_lr: float = final_lr_setting()
    anneal_updates: int = anneal_setting("updates")
    adam_eps: float = setting(1.5e-4, "Adam's epsilon", above=0)
    max_grad_norm: float = setting(10.0, "gradients are clipped to this norm; 0 for no clipping", least=0)
    target_every: int = setting(2_000, "updates between copies to the target network", least=1)
    suppression: float = setting(0.0, "weight of the distance loss on imagined targets; the paper's is 0.25", least=0)
    borrowed: float = setting(0.0, "share of imagined targets copied from like steps elsewhere", least=0, most=1)

    def lr_at(self, updates: int) -> float:
        return learning_rate(self, "anneal_updates", updates)


@dataclass(frozen=True)
class HindsightSettings:
    strategy: Literal["episode", "future", "final", "random"] = setting(
        "episode", "a target is a state of the same episode, a later one, its last, or any in the replay"
    )
    targets: int = setting(
        4, "targets drawn for each step; each distinct one makes a row of the replay", least=1, most=64
    )
    task_goal: float = setting(0.0, "chance that a drawn target is the task's goal, reached or not", least=0, most=1)
    balance: float = setting(0.0, "draw rare states and targets more often; at 1, all equally", least=0, most=1)


@dataclass(frozen=True)
class GeneratorSettings:
    kind: Literal["residual", "dense", "salient", "oracle"] = setting(
        "residual", "the paper's convolutions; one hidden layer each way; the same, weighing rare cells; true states"
    )
    bits: int = setting(6, "binary variables in each of the generator's codes", least=1, most=12)
    channels: int = setting(32, "residual: width of the first layer", least=1)
    hidden: int = setting(128, "width of the dense layers", least=1)
    every: int = setting(1, "the generator learns in one of this many updates; 0 freezes it", least=0)
    lr: float = setting(2.5e-4, "Adam's step size", above=0)
    kl_weight: float = setting(2.5e-4, "weight of the codes' divergence from uniform", least=0)
    kl_cycle: int = setting(
        10_000, "the generator's updates in a cycle, in whose first half kl_weight climbs from 0", least=2
    )
    start_from: str = setting("", "a run whose pretrained generator is the starting point", file=True)
    bf16: Bf16 = setting(False, "the generator's updates compute in bfloat16; auto is yes where that is fast")


@dataclass(frozen=True)
class PretrainSettings:
    steps: int = setting(0, "steps of random play for the generator alone; with a dataset, updates", least=0)
    dataset: str = setting("", "recorded steps, such as a DQN run's, in place of random play", file=True)
    only: bool = setting(False, "stop when the generator is trained")


@dataclass(frozen=True)
class GraphSettings:
    graph: Literal["sparse", "dense"] = setting(
        "sparse", "the paper's few checkpoints; or all that can be imagined, with edges weighed by their chance"
    )
    rebuild: Literal["once", "always"] = setting("once", "imagine checkpoints once an episode, or for every plan")
    every: int = setting(8, "steps after which a new target is chosen at the latest", least=1)
    candidates: int = setting(32, "vertices before pruning, the present state and the goal included", least=2, most=512)
    vertices: int = setting(12, "vertices of a sparse graph after pruning, or the most in a dense one", least=2)
    unique: Literal["observations", "codes", "none"] = setting("observations", "what makes two vertices the same")
    max_edge: float = setting(8.0, "edges of more steps than this are not trusted", above=0)
    stride: int = setting(0, "dense: the most cells that one step crosses, to rule far edges out; 0 for any", least=0)
    sweeps: int = setting(5, "sweeps of value iteration, and so the most edges in a plan", least=1)
    always_select_goal: bool = setting(False, "ablation: the target is always the goal")
    optimal_plan: bool = setting(False, "ablation: plan on true edges")
    optimal_policy: bool = setting(False, "ablation: go to the target by a shortest way")
    prune_with_oracle: bool = setting(False, "ablation: prune by true distances")
    true_states: Literal["reachable", "reachable_or_lava", "not_lava", "all"] = setting(
        "reachable", "which true states are checkpoints when generator.kind is oracle"
    )


@dataclass(frozen=True)
class ChainSettings:
    subgoals: int = setting(3, "subgoals in a chain", least=1, most=64)
    every: int = setting(8, "steps after which a new target is chosen at the latest", least=1)
    rounds: int = setting(5, "rounds of the cross-entropy method that searches for a chain", least=1)
    samples: int = setting(128, "chains drawn in a round", least=1, most=100_000)
    elites: int = setting(16, "the cheapest chains of a round, from which the next round is drawn", least=1)
    max_edge: float = setting(8.0, "the goal is not headed for from further while a subgoal is left", above=0)

    def __post_init__(self) -> None:
        if self.elites > self.samples:
            raise InputError(f"plan.elites, {self.elites}, cannot be more than plan.samples, {self.samples}.")


@dataclass(frozen=True)
class HindsightConfig(LearnerConfig):
    """What training a generator alone needs."""

    steps: int = setting(1_500_000, "the budget, in environment steps; pretraining is not counted", least=1)
    collect_steps: int = setting(1, "steps of each environment between rounds of updates", least=1)
    updates: int = setting(2, "updates after each collect_steps steps", least=1)
    env: EnvSettings = group(
        EnvSettings(id="RandDistShift", minigrid=MiniGridSettings(navigation=True)), "the environment"
    )
    state_space: str = setting("auto", "file.py:Class of your own StateSpace; auto is a built-in one", code=True)
    replay: ReplaySettings = group(
        ReplaySettings(capacity=1_000_000, prioritised=True, epsilon=1e-4, beta_steps=50_000_000),
        "what is kept, and how it is drawn",
    )
    hindsight: HindsightSettings = group(HindsightSettings(), "the targets that steps are relabelled with")
    generator: GeneratorSettings = group(GeneratorSettings(), "what imagines checkpoints")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.state_space != "auto" and not names_code(self.state_space):
            raise InputError(f"state_space must be auto, file.py:Class or module:Class, not {self.state_space!r}.")
        if self.hindsight.balance and self.replay.prioritised:
            raise InputError("hindsight.balance and replay.prioritised both say how rows are drawn. Turn one off.")


@dataclass(frozen=True)
class PlanningConfig(HindsightConfig):
    eval: EvalSettings = group(
        EvalSettings(episodes=1_000, train_episodes=250, every=50_000, validation_episodes=100, greedy=True, count=64),
        "validation and test",
    )
    explore: ExploreSettings = group(
        ExploreSettings(random_steps=20_000, final_epsilon=0.01, epsilon_steps=980_000), "random actions"
    )
    net: EstimatorSettings = group(EstimatorSettings(), "the estimators")
    update: UpdateSettings = group(UpdateSettings(), "their update")
    pretrain: PretrainSettings = group(PretrainSettings(), "a first stage, for the generator alone")

    def __post_init__(self) -> None:
        super().__post_init__()
        generator = self.generator
        pretrain = self.pretrain
        if (pretrain.only or pretrain.dataset) and not pretrain.steps:
            raise InputError("Give pretrain.steps: without them there is no pretraining.")
        if generator.kind == "oracle" and (pretrain.steps or generator.start_from):
            raise InputError("With generator.kind oracle there is no generator to pretrain or to start from.")
        if generator.kind != "oracle" and not (generator.every or pretrain.steps or generator.start_from):
            raise InputError("The generator would never learn. Set generator.every, start_from or pretrain.steps.")


@dataclass(frozen=True)
class SkipperConfig(PlanningConfig):
    plan: GraphSettings = group(GraphSettings(), "the graph of checkpoints")

    def __post_init__(self) -> None:
        super().__post_init__()
        draws_codes = self.generator.kind != "oracle" and self.plan.graph == "sparse"
        if draws_codes and self.plan.candidates - 2 > (codes := 2**self.generator.bits):
            raise InputError(f"There are {codes} codes, so plan.candidates can be {codes + 2} at most.")

    def ignored_settings(self) -> dict[str, str]:
        of_rewards = _OF_REWARDS if self.net.reward == "goal" else ()
        of_other_graph = dict.fromkeys(_OF_OTHER_GRAPH[self.plan.graph], f"plan.graph is {self.plan.graph}")
        return super().ignored_settings() | dict.fromkeys(of_rewards, "net.reward is goal") | of_other_graph


@dataclass(frozen=True)
class LeapConfig(PlanningConfig):
    explore: ExploreSettings = group(ExploreSettings(random_steps=20_000, final_epsilon=1.0), "random actions")
    net: EstimatorSettings = group(EstimatorSettings(policy="distance"), "the estimators")
    update: UpdateSettings = group(UpdateSettings(suppression=0.25), "their update")
    generator: GeneratorSettings = group(GeneratorSettings(every=0, kl_cycle=5_000), "what imagines subgoals")
    pretrain: PretrainSettings = group(PretrainSettings(steps=1_500_000), "the first stage, for the generator alone")
    plan: ChainSettings = group(ChainSettings(), "the chain of subgoals")

    def __post_init__(self) -> None:
        if self.generator.kind == "oracle":
            raise InputError("LEAP searches a generator's codes, so generator.kind cannot be oracle.")
        super().__post_init__()

    def ignored_settings(self) -> dict[str, str]:
        of_rewards = ("net.reward", *_OF_REWARDS)
        return super().ignored_settings() | dict.fromkeys(
            of_rewards, "LEAP plans on distances, and estimates no reward"
        )
