"""Settings of `amago`. The defaults are the published ones."""

from dataclasses import dataclass
from typing import Any, Literal

from outrider.config import EvalSettings, LearnerConfig
from outrider.core.errors import InputError
from outrider.core.own_parts import check_kind, own_settings
from outrider.core.settings import group, setting
from outrider.envs.settings import EnvSettings
from outrider.exploration.action_noise import NoiseSettings
from outrider.exploration.settings import BonusSettings
from outrider.learners.learning_rate import anneal_setting, final_lr_setting, learning_rate
from outrider.nets.layers import Bf16
from outrider.nets.memory import MemorySettings
from outrider.ops.schedules import linear
from outrider.replay.disk import DiskSettings

ENCODERS = ("auto", "mlp", "nature", "impala", "drq", "gridworld")
_FIRST_ENTROPY = 0.8


@dataclass(frozen=True)
class StepEncoderSettings:
    kind: str = setting("auto", f"{', '.join(ENCODERS)}; or your own file.py:factory", code=True)
    kwargs: dict[str, Any] = own_settings("encoder")
    width: int = setting(256, "size of the memory's output", least=1)
    hidden: tuple[int, ...] = setting((512, 512), "sizes of the mlp encoder's hidden layers", least=1)
    keys: tuple[str, ...] = setting((), "the observation's entries to read; empty for all")
    normalise: bool = setting(True, "standardise the mlp's input by its running moments")
    symlog: bool = setting(False, "compress the mlp's input first, as for rewards of very different sizes")
    shift: int = setting(0, "training moves each frame by up to this many pixels", least=0)
    chunk: int = setting(
        512, "frames whose activations are held at once, the rest being recomputed; 0 for all", least=0
    )
    start: Literal["centre", "dense"] = setting("dense", "taps of nature's and drq's filters that do not start at 0")
    batch_norm: bool = setting(False, "standardise each image's features over the batch, so that they cannot collapse")
    whiten: bool = setting(False, "first standardise each vector entry by its exact moments, whatever its units")

    def __post_init__(self) -> None:
        check_kind("encoder", self.kind, ENCODERS, self.kwargs)


@dataclass(frozen=True)
class ActorSettings:
    hidden: tuple[int, ...] = setting((256, 256), "sizes of the hidden layers", least=1)
    continuous: Literal["gaussian", "mixture", "beta"] = setting("gaussian", "the distribution of box actions")


@dataclass(frozen=True)
class CriticSettings:
    hidden: tuple[int, ...] = setting((256, 256), "sizes of the hidden layers", least=1)
    count: int = setting(4, "number of critics", least=1)
    tau: float = setting(0.003, "how far the targets move at each update", above=0, most=1)
    action_gain: float = setting(1.0, "multiplies the initial weights on the action, so it is noticed sooner", above=0)
    popart: bool = setting(True, "normalise values by the running moments of their targets")
    bins: int = setting(128, "multitask: classes of the value", least=2)
    limit: float = setting(1e5, "multitask: the largest value, in multiplied rewards", above=0)
    symlog: bool = setting(True, "multitask: space the classes logarithmically")
    labels: Literal["two_hot", "gaussian"] = setting(
        "two_hot", "multitask: how a target is spread over the classes of the value"
    )
    output_gain: float = setting(1.0, "multiplies the initial last layer; near 0, all actions start equal", above=0)


@dataclass(frozen=True)
class UpdateSettings:
    kind: Literal["agent", "multitask"] = setting("agent", "AMAGO's regression, or AMAGO-2's classification")
    gamma: float = setting(0.999, "discount of the policy that acts", least=0, most=0.999_999)
    other_gammas: tuple[float, ...] = setting(
        (0.1, 0.9, 0.95, 0.97, 0.99, 0.995),
        "further discounts, whose values and policies are learnt beside those of gamma",
        least=0,
        most=0.999_999,
    )
    reward_multiplier: float = setting(10.0, "multiplies rewards in the loss only", above=0)
    normalise_reward: bool = setting(
        False, "divide rewards by the root mean square of those that are not 0, before the multiplier"
    )
    n_step: int = setting(1, "rewards summed before bootstrapping", least=1)
    online_weight: Literal["auto"] | float = setting(
        "auto", "weight of maximising the critic; auto is 1 for agent with a differentiable policy, else 0", least=0
    )
    cloning_weight: Literal["auto"] | float = setting(
        "auto", "weight of cloning the better actions; auto is 0.1 beside an online term, else 1", least=0
    )
    critic_weight: float = setting(10.0, "weight of the critics' loss", least=0)
    filter: Literal["binary", "exponential", "none"] = setting("binary", "how advantages weigh the cloned actions")
    filter_beta: float = setting(1.0, "the exponential filter is exp(beta * advantage), up to 100", above=0)
    entropy_floor: Literal["auto"] | float = setting(
        "auto",
        "share of a uniform choice's entropy that the policy keeps at first; auto is 0.8 for multitask, else 0",
        least=0,
        most=1,
    )
    entropy_updates: int = setting(5_000, "updates over which entropy_floor falls to 0", least=1)
    value_samples: Literal["auto"] | int = setting(
        "auto", "actions drawn to value a state; auto sums over up to 8 choices, else draws 1 (multitask: 3)", least=1
    )
    batch_size: int = setting(24, "windows in a batch", least=1)
    lr: float = setting(1e-4, "AdamW's step size", above=0)
    final_lr: float = final_lr_setting()
    anneal_updates: int = anneal_setting("updates")
    warmup_updates: int = setting(500, "updates over which the step size rises from 0", least=0)
    weight_decay: float = setting(1e-3, "AdamW's weight decay", least=0)
    max_grad_norm: float = setting(1.0, "gradients are clipped to this norm; 0 for no clipping", least=0)
    bf16: Bf16 = setting(False, "the encoders of an update compute in bfloat16; auto is yes where that is fast")

    def lr_at(self, updates: int) -> float:
        return learning_rate(self, "anneal_updates", updates)

    def entropy_floor_at(self, updates: int) -> float:
        """Young critics rank the actions alike in every state, and cloning the better ones would leave only one."""
        usual = _FIRST_ENTROPY if self.kind == "multitask" else 0.0
        return linear(usual if self.entropy_floor == "auto" else self.entropy_floor, 0.0, self.entropy_updates, updates)

    @property
    def gammas(self) -> tuple[float, ...]:
        """Each once, and the one that acts last."""
        return (*dict.fromkeys(gamma for gamma in self.other_gammas if gamma != self.gamma), self.gamma)


@dataclass(frozen=True)
class EpochSettings:
    steps: int = setting(1000, "steps that each environment plays in an epoch", least=1)
    updates: int = setting(1000, "gradient steps at the end of each epoch", least=1)
    learn_after: int = setting(0, "steps, of all environments together, before the first update", least=0)
    backlog: int = setting(4, "epochs that separate collectors may be ahead of the learner", least=1)


@dataclass(frozen=True)
class AmagoConfig(LearnerConfig):
    steps: int = setting(12_000_000, "the budget; training stops at the first epoch that reaches it", least=1)
    env: EnvSettings = group(EnvSettings(count=12, feedback=True), "the environment")
    eval: EvalSettings = group(EvalSettings(every=240_000), "validation and test")
    mode: Literal["both", "collect", "learn"] = setting(
        "both", "whether this process learns, collects or does both; several can share a run's folder", per_process=True
    )
    encoder: StepEncoderSettings = group(StepEncoderSettings(), "from one step to a vector")
    memory: MemorySettings = group(MemorySettings("transformer", context=256), "from those vectors to a state")
    actor: ActorSettings = group(ActorSettings(), "the policy's head")
    critic: CriticSettings = group(CriticSettings(), "the critics")
    update: UpdateSettings = group(UpdateSettings(), "the loss and its optimiser")
    explore: NoiseSettings = group(NoiseSettings(), "noise on the actions of training")
    epoch: EpochSettings = group(EpochSettings(), "how collecting and learning alternate")
    replay: DiskSettings = group(DiskSettings(), "the replay on disk")
    relabel: Literal["none", "some", "all"] = setting("none", "unfinished goals that hindsight replaces")
    bonus: BonusSettings = group(BonusSettings(), "a reward for novel states")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.record and self.mode != "both":
            raise InputError("Separate collectors cannot record. Use `outrider data record` on the run afterwards.")
        self.bonus.check_for_replay()

    def ignored_settings(self) -> dict[str, str]:
        ignored = super().ignored_settings()
        ignored.pop("memory.context", None)  # it is the length of a window, whatever the memory
        return ignored | dict.fromkeys(("compile", "cuda_graphs"), "amago's update is never compiled")
