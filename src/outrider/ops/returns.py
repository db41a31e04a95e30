"""Return recursions over [time, slot] arrays. Episode ends enter as per-step discounts, never as branches."""

import numba
import numpy as np


@numba.njit(cache=True)
def generalised_advantages(
    reward: np.ndarray, value: np.ndarray, next_value: np.ndarray, discount: np.ndarray, trace: np.ndarray
) -> np.ndarray:
    """A_t = r_t + discount_t V(s'_t) - V(s_t) + discount_t trace_t A_t+1 (Schulman et al. 2016, eq. 16).

    All are [T, E]. `discount` is 0 at a termination; `trace` is lambda, or 0 at any episode end.
    """
    advantage = np.empty(reward.shape, np.float32)
    for slot in range(reward.shape[1]):
        later = 0.0
        for t in range(reward.shape[0] - 1, -1, -1):
            error = reward[t, slot] + discount[t, slot] * next_value[t, slot] - value[t, slot]
            later = error + discount[t, slot] * trace[t, slot] * later
            advantage[t, slot] = later
    return advantage


@numba.njit(cache=True)
def forward_sums(reward: np.ndarray, discount: np.ndarray, before: np.ndarray) -> np.ndarray:
    """F_t = discount_t F_t-1 + r_t, running forward in time from F_-1 = `before` [E]. Returns [T, E]."""
    sums = np.empty(reward.shape, np.float64)
    for slot in range(reward.shape[1]):
        total = before[slot]
        for t in range(reward.shape[0]):
            total = discount[t, slot] * total + reward[t, slot]
            sums[t, slot] = total
    return sums


def explained_variance(prediction: np.ndarray, target: np.ndarray) -> float:
    """1 - Var(target - prediction) / Var(target), floored at -1; 0 for a constant target."""
    variance = float(target.var())
    return max(-1.0, 1 - float((target - prediction).var()) / variance) if variance > 0 else 0.0
