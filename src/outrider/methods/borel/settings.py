"""The settings of `borel` and `varibad`."""

from dataclasses import dataclass, replace
from typing import Literal

from outrider.config import EvalSettings, LearnerConfig
from outrider.core.errors import InputError
from outrider.core.imports import names_code
from outrider.core.settings import group, setting
from outrider.envs.settings import EnvSettings
from outrider.envs.tasks.family import Starts
from outrider.envs.trials import Rules
from outrider.exploration.epsilon_greedy import ExploreSettings
from outrider.exploration.settings import BonusSettings
from outrider.learners.dqn import DQNSettings
from outrider.learners.sac import SACSettings
from outrider.runtime.settings import LogSettings

Remedy = Literal["relabel", "replay", "none"]


@dataclass(frozen=True)
class ModelSettings:
    latent: int = setting(5, "dimensions of the Gaussian belief", least=1)
    memory: int = setting(64, "size of the GRU", least=1)
    places: int = setting(0, "belief and policy also read which of so many places a trial has visited", least=0)
    action_embedding: int = setting(16, "size of the action's embedding; 0 hides the action from the encoder", least=0)
    state_embedding: int = setting(32, "size of the observation's embedding; 0 hides it from the encoder", least=0)
    reward_embedding: int = setting(16, "size of the reward's embedding; 0 hides it from the encoder", least=0)
    waves: int = setting(0, "an observation is embedded from so many random Fourier features; 0 from itself", least=0)
    wave_scale: float = setting(1.0, "the distance beyond which the Fourier features tell observations apart", above=0)
    rescale: bool = setting(False, "observations and rewards are read as shares of the range seen so far")
    harmonics: int = setting(0, "each number of an observation is also read as so many cosines", least=0, most=64)
    reward_gain: float = setting(0.0, "the encoder scales a step's embedding by 1 + this times its reward", least=0)
    quick_start: bool = setting(False, "start with a long memory, narrow beliefs, and decoders that expect no reward")
    reward_decoder: Literal["squared", "bernoulli", "cells", "factored", "none"] = setting(
        "squared", "predict the reward, or whether it is 1, or that for every cell, or its share of the range"
    )
    reward_inputs: tuple[Literal["next_state", "action", "state"], ...] = setting(
        ("next_state",), "what the reward decoder sees besides the latent, unless it has cells"
    )
    state_decoder: bool = setting(False, "predict the next observation, for tasks that differ in their dynamics")
    task_decoder: Literal["none", "vector", "id"] = setting("none", "predict the task itself: privileged training")
    decoder_hidden: tuple[int, ...] = setting((32, 32), "hidden layers of each decoder", least=1)
    blind: bool = setting(False, "the belief stays N(0, I) whatever is seen: the control that has none")

    def __post_init__(self) -> None:
        if not (self.action_embedding or self.state_embedding or self.reward_embedding):
            raise InputError("The encoder would see nothing. Give one of model's embeddings a size above 0.")
        if self.reward_decoder == self.task_decoder == "none" and not self.state_decoder:
            raise InputError("Nothing would train the belief. Set model.reward_decoder, state_decoder or task_decoder.")
        if not self.rescale and (self.harmonics or self.places or self.reward_decoder == "factored"):
            raise InputError("model.harmonics, places and the factored decoder need ranges. Add --model.rescale true.")
        if self.rescale and self.reward_decoder == "cells":
            raise InputError("Cells are read off observations as they are. Add --model.rescale false.")
        if self.reward_decoder == "factored" and not self.reward_inputs:
            raise InputError("The factored reward decoder needs at least one of model.reward_inputs.")
        if not self.decoder_hidden:
            raise InputError("model.decoder_hidden needs at least one layer.")

    @property
    def shown(self) -> int:
        """The numbers that the policy is shown beside an observation."""
        return 2 * (self.latent + self.places)


@dataclass(frozen=True)
class VAESettings:
    updates: int = setting(4_000, "updates of the VAE: in borel altogether, and in varibad in each iteration", least=1)
    batch_size: int = setting(32, "trials in an update", least=1)
    lr: float = setting(3e-3, "Adam's step size", above=0)
    anneal_share: float = setting(0.5, "borel: the last share of updates, over which lr falls to 0", least=0, most=1)
    max_grad_norm: float = setting(0.0, "gradients are clipped to this norm; 0 for no clipping", least=0)
    kl_weight: float = setting(0.05, "weight of the KL terms", least=0)
    state_weight: float = setting(1.0, "weight of the state decoder's loss", least=0)
    task_weight: float = setting(1.0, "weight of the task decoder's loss", least=0)
    beliefs: int = setting(0, "beliefs of a trial that are decoded, drawn at random; 0 for all", least=0)
    task_steps: int = setting(0, "decode so many steps from all the task's trials; 0 for the trial's own", least=0)
    past_weight: float = setting(0.0, "weight of a further loss, on the rewards that a belief has seen", least=0)
    only_past: bool = setting(False, "a belief decodes only the steps that it has seen")
    kl_to_standard: bool = setting(False, "every belief's prior is N(0, I), and not the belief before it")
    learn_prior: bool = setting(False, "leave the first belief free of N(0, I)")

    def __post_init__(self) -> None:
        if self.only_past and self.task_steps:
            raise InputError("The steps of other trials are not a belief's past. Set vae.task_steps to 0.")


@dataclass(frozen=True)
class NetSettings:
    hidden: tuple[int, ...] = setting((64, 64), "hidden layers of the Q-network, or the actor and each critic", least=1)
    dueling: bool = setting(False, "the Q-network learns a value and advantages apart")
    normalise: bool = setting(True, "standardise the observation and the belief")


@dataclass(frozen=True)
class BeliefRewardSettings:
    source: Literal["none", "decoder", "oracle"] = setting(
        "none", "learn from the reward that the belief expects; oracle is GridNavi's exact belief, an ablation"
    )
    samples: int = setting(20, "samples of the latent, over which the decoder's prediction is averaged", least=1)
    belief: Literal["before", "after"] = setting(
        "after", "whose expected reward is paid: the belief's before the step, or after it"
    )


@dataclass(frozen=True)
class CollectSettings:
    env: str = setting("", "collect in this family instead, such as a dense twin; rewards are recomputed", code=True)
    starts: Starts = setting("spread", "where the collectors' attempts start")
    random_trials: int = setting(10, "random trials of each task, before its collector starts to learn", least=0)
    iterations: int = setting(100, "rounds of playing and learning", least=1)
    trials: int = setting(5, "trials of each task in each of the collectors' iterations", least=1)
    updates: int = setting(60, "updates in each of the collectors' iterations", least=1)
    batch_size: int = setting(64, "transitions of each task in an update", least=1)
    hidden: tuple[int, ...] = setting((32, 32), "hidden layers of each agent's networks", least=1)
    lr: float = setting(1e-3, "Adam's step size", above=0)
    gamma: float = setting(0.99, "discount of future rewards", least=0, most=1)
    tau: float = setting(0.02, "share of the way that the target networks move", above=0, most=1)
    temperature: float = setting(0.01, "SAC: weight of the entropy", above=0)
    epsilon_iterations: int = setting(50, "DQN: iterations over which the chance of a random action falls", least=1)
    final_epsilon: float = setting(
        0.0, "DQN: the chance of a random action once it has stopped falling", least=0, most=1
    )
    normalise: bool = setting(False, "each agent standardises its observations by their running moments")
    normalise_reward: bool = setting(False, "divide rewards by the root mean square of those that are not 0")


@dataclass(frozen=True)
class MixSettings:
    remedy: Remedy = setting(
        "relabel", "put other tasks' behaviour into a trial: by relabelling its rewards, or by replaying their policies"
    )
    share: float = setting(0.63, "share of the trials that are mixed", least=0, most=1)
    attempts: Literal["auto", "until_found"] | int = setting(
        "auto", "leading attempts that are replaced: half, or those until one reaches the goal, or so many", least=1
    )
    copies: int = setting(1, "copies of each trial, each mixed anew", least=1, most=1_000)
    policies: int = setting(20, "replay: collectors that are run in each task", least=1)
    trials: int = setting(10, "replay: trials that each such collector plays in each task", least=1)
    epsilon: Literal["auto"] | float = setting(
        "auto", "replay: chance of a random action; auto is what the collectors ended with", least=0, most=1
    )
    replays: str = setting("", "replay: a dataset of replayed trials, if there are no collectors to run", file=True)
    searched: float = setting(
        0.0, "share of trials that start as if they had visited some places that never paid", least=0, most=1
    )
    first_trials: int = setting(0, "use only so many of each task's trials, the earliest; 0 for all", least=0)
    first_tasks: int = setting(0, "use only so many of the logs' tasks, the first; 0 for all", least=0)
    tasks: tuple[int, ...] = setting((), "use only the tasks at these places in the logs' list, from 0", least=0)

    def __post_init__(self) -> None:
        if self.first_tasks and self.tasks:
            raise InputError("mix.first_tasks and mix.tasks both choose the tasks. Leave out one of them.")


@dataclass(frozen=True)
class BeliefConfig(LearnerConfig):
    train_tasks: int = setting(80, "seeds that are trained on, unless a TaskFamily lists tasks", least=1, most=10**6)
    goal_terminals: bool = setting(True, "values stop at a TaskFamily's goal, unless keeping away would then pay")
    pictures: int = setting(2, "test trials to draw at the end, with the path and the belief", least=0, most=100)
    model: ModelSettings = group(ModelSettings(), "the belief's encoder and decoders")
    vae: VAESettings = group(VAESettings(), "their training")
    belief_reward: BeliefRewardSettings = group(BeliefRewardSettings(), "expected rewards in place of those paid")
    net: NetSettings = group(NetSettings(), "the networks that act on the belief")
    dqn: DQNSettings = group(DQNSettings(lr=1e-3, double=False), "their update, for discrete actions")
    sac: SACSettings = group(
        SACSettings(gamma=0.9, temperature=0.01, learn_temperature=False), "their update, for continuous actions"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.belief_reward.source == "decoder" and self.model.reward_decoder == "none":
            raise InputError("belief_reward.source decoder needs a model.reward_decoder.")
        if self.vae.past_weight and self.model.reward_decoder == "none":
            raise InputError("vae.past_weight needs a model.reward_decoder. Set it to 0.")
        trial = self.env.trial
        if names_code(self.env.id) and trial.marks == "auto" and Rules().changed(trial).is_trial:
            # A family marks its own attempts. That is unknown of the user's class until it is imported, which opening
            # a policy must not do.
            object.__setattr__(self, "env", replace(self.env, trial=replace(trial, marks=False)))


@dataclass(frozen=True)
class BorelConfig(BeliefConfig):
    revisable = (
        *("until", "pretrained", "relabelled", "meta_batch", "pictures", "compile", "cuda_graphs"),
        *("mix", "model", "vae", "belief_reward", "net", "dqn", "sac", "eval"),
    )

    steps: int = setting(24_000, "the budget: offline updates", least=1)
    dataset: str = setting("", "training logs to learn from, in place of the stage collect", file=True)
    pretrained: str = setting(
        "", "a trained VAE, in place of the stage vae; it brings its own model settings", file=True
    )
    relabelled: bool = setting(
        False, "the dataset's states hold the beliefs of the pretrained VAE: use them as they are"
    )
    until: Literal["collect", "vae", "relabel", "offline"] = setting("offline", "the last stage to run")
    meta_batch: int = setting(0, "tasks drawn for each hundred offline updates; 0 draws from all steps", least=0)
    log: LogSettings = group(LogSettings(every=2_000), "logs")
    eval: EvalSettings = group(EvalSettings(every=4_000, validation_episodes=20, greedy=True), "validation and test")
    collect: CollectSettings = group(CollectSettings(), "one ordinary agent for each training task")
    mix: MixSettings = group(MixSettings(), "the remedy for logs in which behaviour gives the task away")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.record:
            raise InputError("borel always keeps what it collects, in stages/collect/dataset. Leave out --record.")
        if self.relabelled and not (self.dataset and self.pretrained):
            raise InputError("relabelled needs a --dataset, and as --pretrained the VAE whose beliefs it holds.")
        if self.mix.remedy == "replay" and self.dataset and not (self.mix.replays or self.relabelled):
            raise InputError("A dataset has no collectors to replay. Add --mix.replays PATH, or choose --mix none.")

    def ignored_settings(self) -> dict[str, str]:
        of_mixing = ("remedy", "share", "attempts", "copies", "policies", "trials", "epsilon", "replays", "searched")
        skipped = ["belief_reward", *(f"mix.{name}" for name in of_mixing)] if self.relabelled else []
        of_map = {} if self.model.places or self.pretrained else {"mix.searched": "model.places is 0"}
        return super().ignored_settings() | of_map | dict.fromkeys(skipped, "the dataset is relabelled already")


@dataclass(frozen=True)
class OnlineSettings:
    updates: int = setting(100, "updates of the policy in each iteration", least=1)
    capacity: int = setting(20_000, "trials that the replay keeps", least=1)
    vae_capacity: int = setting(20_000, "the newest trials, from which the VAE learns", least=1)
    meta_batch: int = setting(0, "tasks drawn for an iteration's updates; 0 draws from all trials", least=0)
    pool: int = setting(256, "trials drawn for an iteration's updates of the policy", least=1)
    fresh_beliefs: bool = setting(True, "encode drawn trials anew; otherwise beliefs stay as they were when played")
    pretrain_updates: int = setting(0, "updates of the VAE on the random trials, before the policy learns", least=0)
    vae_anneal_steps: int = setting(0, "steps over which the VAE's lr falls to 0; 0 keeps it constant", least=0)
    belief_reward_from: int = setting(0, "the step from which belief_reward applies", least=0)


@dataclass(frozen=True)
class VaribadConfig(BeliefConfig):
    train_tasks: int = setting(1_000, "seeds that are trained on, unless a TaskFamily lists tasks", least=1, most=10**6)
    log: LogSettings = group(LogSettings(every=20_000), "logs")
    env: EnvSettings = group(EnvSettings(count=25), "the environment; an iteration plays one trial in each slot")
    eval: EvalSettings = group(EvalSettings(validation_episodes=20, greedy=True), "validation and test")
    vae: VAESettings = group(VAESettings(updates=10, lr=1e-3), "their training")
    belief_reward: BeliefRewardSettings = group(
        BeliefRewardSettings(samples=40, belief="before"), "expected rewards in place of those paid"
    )
    explore: ExploreSettings = group(ExploreSettings(random_steps=25_000, final_epsilon=0.1), "random actions")
    online: OnlineSettings = group(OnlineSettings(), "what is kept, and how it is learnt from")
    bonus: BonusSettings = group(BonusSettings(), "a reward for novel states")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.bonus.check_for_replay()

    def ignored_settings(self) -> dict[str, str]:
        return super().ignored_settings() | {"vae.anneal_share": "varibad has online.vae_anneal_steps"}
