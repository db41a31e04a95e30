"""The learning-rate schedule of every learner: linear from `lr` to `final_lr`, then flat."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from outrider.core.notes import note
from outrider.core.settings import setting
from outrider.ops import schedules


@dataclass(frozen=True, kw_only=True)
class _Schedule:
    """A learner's settings inherit from one of the two below, and declare their own `lr`."""

    final_lr: float = setting(0.0, "the step size at the end of annealing", least=0)

    if TYPE_CHECKING:

        @property
        def lr(self) -> float: ...

    def _lr_at(self, now: int, duration: int, name: str) -> float:
        if 0 < duration < now and not self.final_lr:
            note(
                f"The learning rate is 0 from here on, since {name} ({duration:,}) has passed. To learn for longer, "
                f"start a run with a larger {name}, or with a final_lr above 0."
            )
        return schedules.linear(self.lr, self.final_lr, duration, now)


@dataclass(frozen=True, kw_only=True)
class AnnealedByUpdates(_Schedule):
    anneal_updates: int = setting(0, "updates over which lr falls to final_lr; 0 keeps it constant", least=0)

    def lr_at(self, updates: int) -> float:
        return self._lr_at(updates, self.anneal_updates, "anneal_updates")


@dataclass(frozen=True, kw_only=True)
class AnnealedBySteps(_Schedule):
    anneal_steps: int = setting(0, "steps over which lr falls to final_lr; 0 keeps it constant", least=0)

    def lr_at(self, env_steps: int) -> float:
        return self._lr_at(env_steps, self.anneal_steps, "anneal_steps")
