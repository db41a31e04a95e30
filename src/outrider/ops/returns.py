"""Return recursions over [time, slot] arrays. Episode ends enter as per-step discounts, never as branches."""

import numpy as np


def generalised_advantages(
    reward: np.ndarray, value: np.ndarray, next_value: np.ndarray, discount: np.ndarray, trace: np.ndarray
) -> np.ndarray:
    """A_t = r_t + discount_t V(s'_t) - V(s_t) + discount_t trace_t A_t+1 (Schulman et al. 2016, eq. 16).

    All are [T, E]. `discount` is 0 at a termination; `trace` is lambda, or 0 at any episode end.
    """
    errors = reward + discount * next_value - value
    return forward_sums(errors[::-1], (discount * trace)[::-1], np.zeros(reward.shape[1]))[::-1].astype(np.float32)


def forward_sums(reward: np.ndarray, discount: np.ndarray, before: np.ndarray) -> np.ndarray:
    """F_t = discount_t F_t-1 + r_t, running forward in time from F_-1 = `before` [E]. Returns [T, E]."""
    sums = reward.astype(np.float64)
    for row, factor in zip(sums, discount, strict=True):
        row += factor * before
        before = row
    return sums


def explained_variance(prediction: np.ndarray, target: np.ndarray) -> float:
    """1 - Var(target - prediction) / Var(target), floored at -1; 0 for a constant target."""
    variance = float(target.var())
    return max(-1.0, 1 - float((target - prediction).var()) / variance) if variance > 0 else 0.0
