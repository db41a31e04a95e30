"""Behaviour cloning (Pomerleau 1989): raising the likelihood of a dataset's actions."""

from dataclasses import dataclass

import torch
from torch import Tensor

from outrider.core.protocols import Compiler, plain
from outrider.core.settings import setting
from outrider.core.spec import MASK
from outrider.learners.learning_rate import anneal_setting, final_lr_setting, learning_rate
from outrider.nets.layers import Tensors, on_device, tensors
from outrider.nets.optimiser import Optimiser
from outrider.ops.losses import masked_mean
from outrider.policies.actor_critic import ActorCritic
from outrider.replay.batches import Sequences


@dataclass(frozen=True)
class BCSettings:
    batch_size: int = setting(256, "steps in an update; with a memory, batch_size / window sequences", least=1)
    window: int = setting(32, "with a memory: steps in a sequence, which starts with a blank one", least=1)
    lr: float = setting(1e-3, "Adam's step size", above=0)
    final_lr: float = final_lr_setting()
    anneal_updates: int = anneal_setting("updates")
    weight_decay: float = setting(0.0, "AdamW's weight decay", least=0)
    max_grad_norm: float = setting(1.0, "gradients are clipped to this norm; 0 for no clipping", least=0)

    def lr_at(self, updates: int) -> float:
        return learning_rate(self, "anneal_updates", updates)


class BehaviourCloning:
    """All its state is the optimiser's."""

    def __init__(self, policy: ActorCritic, settings: BCSettings, compiler: Compiler = plain) -> None:
        self.policy = policy
        self.settings = settings
        self.optimiser = Optimiser(
            policy.parameters(), settings.lr, max_norm=settings.max_grad_norm, weight_decay=settings.weight_decay
        )
        self._learn = compiler(self._gradient_step)

    def update(self, batch: Sequences, updates_done: int) -> Tensors:
        device = self.policy.device
        obs = {key: value.flatten(0, 1) for key, value in tensors(batch.obs, device).items()}
        action = on_device(batch.action, device).flatten(0, 1)
        real = on_device(batch.real, device)
        self.optimiser.lr = self.settings.lr_at(updates_done)
        return self._learn(obs, action, real)

    def _gradient_step(self, obs: Tensors, action: Tensor, real: Tensor) -> Tensors:
        """`real` is [T, B], and the others have T * B rows."""
        policy = self.policy
        distribution = policy(obs, torch.zeros_like(real), policy.initial(real.shape[1])).distribution
        log_prob, _ = policy.head.score(distribution, obs.get(MASK), action)  # type: ignore[arg-type]
        loss = -masked_mean(log_prob, real.flatten())
        return {"loss/total": loss.detach(), "policy/grad_norm": self.optimiser.step(loss)}
