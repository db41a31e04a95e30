"""Settings of the exploration bonuses."""

from dataclasses import dataclass
from typing import Any, Literal

from outrider.core.errors import InputError
from outrider.core.imports import names_code
from outrider.core.own_parts import check_kind, own_settings
from outrider.core.settings import setting
from outrider.nets.layers import Bf16

WITHOUT_A_GATE = ("noveld", "e3b", "ngu", "icm", "symbols")
"""Each brings whatever episodic part it is meant to have."""
_BUILT_IN = ("none", "rnd", "dynamics", "constant", *WITHOUT_A_GATE)
OF_NETWORKS = ("width", "lr", "train_share", "pool_whitening", "bf16")
"""The settings that only our own predictors read."""


@dataclass(frozen=True)
class BonusSettings:
    kind: str = setting(
        "none",
        "reward for novelty: none, rnd, noveld, e3b, ngu, icm, symbols, dynamics, constant (with the gate, the gate "
        "alone) or your own file.py:factory",
        code=True,
    )
    kwargs: dict[str, Any] = own_settings("bonus")
    weight: float = setting(1.0, "weight of the bonus beside the task's reward", least=0)
    final_weight: float = setting(0.0, "PPO: the bonus's weight after anneal_steps", least=0)
    anneal_steps: int = setting(
        0, "PPO: steps over which the bonus's weight falls to final_weight; 0 keeps it constant", least=0
    )
    gamma: float = setting(0.99, "discount of the bonus, and of the sums that scale it", least=0, most=1)
    scale_steps: int = setting(
        0, "scale the bonus by about so many recent steps, so that it never fades; 0 for all", least=0
    )
    episodic: bool = setting(False, "PPO cuts the bonus's return at the ends of episodes")
    gate: bool = setting(False, "pay only on the first visit to an observation within an episode")
    tolerance: float = setting(
        0.0, "the gate ignores a difference of up to so many of a number's small changes; 0 compares exactly", least=0
    )
    rise: float = setting(0.0, "pay max(novelty - this * the previous state's novelty, 0)", least=0)
    width: int = setting(512, "size of the embedding and of the predictor's dense layers", least=2)
    lr: float = setting(1e-4, "Adam's step size for the predictors", above=0)
    train_share: float = setting(0.25, "chance that a sample trains a predictor, in each pass", least=0, most=1)
    whiten: Literal["rollout", "step", "never"] = setting(
        "rollout", "when the statistics that standardise the bonus's inputs are updated"
    )
    pool_whitening: bool = setting(True, "share the statistics of the bonus's inputs between the ranks of one run")
    warmup_steps: int = setting(
        0, "uncounted random steps of each environment that start the statistics of the bonus's inputs", least=0
    )
    bf16: Bf16 = setting(
        False, "the convolutions of rnd and dynamics compute in bfloat16; auto is yes where that is fast"
    )

    def __post_init__(self) -> None:
        check_kind("bonus", self.kind, _BUILT_IN, self.kwargs)

    def ignored_settings(self) -> dict[str, str]:
        ignored = {} if self.gate else {"tolerance": "bonus.gate is off"}
        if self.kind == "symbols":
            return ignored | dict.fromkeys(OF_NETWORKS, "symbols has no network")
        if self.kind in ("e3b", "icm"):
            return ignored | {"train_share": f"{self.kind} has no random network to copy"}
        unread = OF_NETWORKS if names_code(self.kind) else ()
        return ignored | dict.fromkeys(unread, "a bonus of your own is given only bonus.kwargs")

    def check_for_replay(self) -> None:
        if self.episodic or self.warmup_steps or self.anneal_steps or self.final_weight:
            raise InputError(
                "bonus.episodic, warmup_steps, anneal_steps and final_weight are PPO's. Here the bonus has one weight, "
                "is always cut with the task's reward, and its warm-up is the play before the first update."
            )


@dataclass(frozen=True)
class BalanceSettings:
    coef: float = setting(0.0, "how far the logits of unfamiliar actions are raised; 0 turns it off", least=0)
    channel: bool = setting(True, "show the action to the target network as an image plane too")
    train_on: Literal["taken", "all"] = setting("taken", "which actions train the predictor; the original uses all")
