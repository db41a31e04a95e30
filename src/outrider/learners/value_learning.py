"""What the learners from replay share: their settings and the form of their answer."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from torch import Tensor

from outrider.core.errors import InputError
from outrider.core.protocols import Stateful
from outrider.core.settings import setting
from outrider.learners.learning_rate import anneal_setting, final_lr_setting, learning_rate
from outrider.ops.reward_unit import RewardUnit
from outrider.replay.batches import Batch


@dataclass(frozen=True)
class ValueSettings:
    batch_size: int = setting(256, "transitions in an update", least=1)
    gamma: float = setting(0.99, "discount of future rewards", least=0, most=1)
    n_step: tuple[int, ...] = setting((1,), "rewards summed before bootstrapping; several add their losses", least=1)
    lr: float = setting(3e-4, "Adam's step size", above=0)
    final_lr: float = final_lr_setting()
    anneal_updates: int = anneal_setting("updates")
    adam_eps: float = setting(1e-8, "Adam's epsilon", above=0)
    max_grad_norm: float = setting(0.0, "gradients are clipped to this norm; 0 for no clipping", least=0)
    tau: float = setting(0.005, "share of the way that the target network moves; 1 copies", above=0, most=1)
    target_every: int = setting(1, "updates between moves of the target network", least=1)
    cql: float = setting(0.0, "weight of the conservative penalty, for offline data; 0 for none", least=0)
    normalise_reward: bool = setting(False, "divide rewards by the root mean square of those that are not 0")

    def lr_at(self, updates: int) -> float:
        return learning_rate(self, "anneal_updates", updates)

    def __post_init__(self) -> None:
        if not self.n_step:
            raise InputError("n_step needs at least one number.")


class UpdateResult(NamedTuple):
    metrics: dict[str, Tensor]
    """Left on the device, so that an update never waits for it."""
    td_errors: Tensor
    """Each transition's absolute error, for its priority."""


class Learner(Stateful, Protocol):
    reward_unit: RewardUnit
    """Whoever makes its batches divides their rewards by this. Its values are in that unit."""

    def update(self, batch: Batch) -> UpdateResult:
        """One gradient step on a batch of tensors, wherever it came from."""


def weighted_mean(losses: Tensor, weight: Tensor | None) -> Tensor:
    """Row by row: `weight` has the shape of the last axes of `losses`."""
    return (losses if weight is None else losses * weight).mean()
