"""The targets and penalties of learning action values. An episode's end enters as a discount of 0."""

import math

import torch
from torch import Tensor


def td_target(reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
    """y = r + discount * V(s'), for arguments of one shape (Sutton and Barto 2018, eq. 7.1).

    Over n steps, `reward` is their discounted sum, and `discount` is gamma ** n.
    """
    return torch.addcmul(reward, discount, next_value)


def double_q_value(q_values: Tensor, selector_q_values: Tensor) -> Tensor:
    """V(s) = Q(s, argmax_a Q'(s, a)), from [..., A] to [...] (van Hasselt et al. 2016, arXiv 1509.06461, eq. 4).

    With Q' = Q this is the maximum of Q-learning.
    """
    best_action = selector_q_values.argmax(-1, keepdim=True)
    return q_values.gather(-1, best_action).squeeze(-1)


def cql_penalty(q_values: Tensor, q_taken: Tensor) -> Tensor:
    """log sum_a exp Q(s, a) - Q(s, a_data), from [..., A] and [...] (Kumar et al. 2020, arXiv 2006.04779, eq. 4)."""
    return q_values.logsumexp(-1) - q_taken


def sampled_cql_penalty(q_sampled: Tensor, log_density: Tensor, q_taken: Tensor) -> Tensor:
    """log mean_k [exp Q(s, a_k) / p(a_k)] - Q(s, a_data): the same for continuous actions (their appendix F).

    `q_sampled` is [critics, K, N], for K actions that were drawn with `log_density` [K, N]. `q_taken` is [critics, N].
    """
    log_ratios = q_sampled - log_density
    log_integral = log_ratios.logsumexp(1) - math.log(len(log_density))
    return log_integral - q_taken
