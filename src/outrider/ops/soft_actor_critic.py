"""The objectives of soft actor-critic. Equations are numbered as in Haarnoja et al. 2018, arXiv 1812.05905.

`q_values` [critics, ...] are those of an action drawn from the policy, and `log_prob` [...] is its log-density.
"""

from collections.abc import Sequence

from torch import Tensor


def soft_value(q_values: Tensor, log_prob: Tensor, temperature: Tensor) -> Tensor:
    """V(s) = min_i Q_i(s, a) - alpha log pi(a | s), [...] (eq. 3)."""
    return q_values.amin(0) - temperature * log_prob


def critic_loss(td_errors: Sequence[Tensor]) -> Tensor:
    """J_Q = (Q(s, a) - y) ** 2 for each critic and sample (eq. 5, doubled), summed over several targets y."""
    first, *others = td_errors
    return sum((error.square() for error in others), first.square())


def actor_loss(q_values: Tensor, log_prob: Tensor, temperature: Tensor) -> Tensor:
    """J_pi = alpha log pi(a | s) - min_i Q_i(s, a), [...] (eq. 7). Gradient reaches the policy through a."""
    return temperature * log_prob - q_values.amin(0)


def temperature_loss(log_temperature: Tensor, entropy: Tensor, target_entropy: float) -> Tensor:
    """J_alpha = log(alpha) (H - target): eq. 18 with log(alpha) for alpha, which keeps the step's size as it falls."""
    return log_temperature * (entropy - target_entropy)
