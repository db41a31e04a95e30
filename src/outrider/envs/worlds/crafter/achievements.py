"""Crafter's own measure (Hafner 2021, arXiv 2109.06780): how often each achievement is unlocked, and one score."""

from collections.abc import Sequence

import numpy as np

ACHIEVED = "crafter_achieved"
"""The fact that holds an episode's achievements so far, one in each bit."""
ACHIEVEMENTS = (
    *("collect_drink", "collect_sapling", "collect_wood", "collect_stone"),
    *("collect_coal", "collect_iron", "collect_diamond"),
    *("place_stone", "place_table", "place_furnace", "place_plant"),
    *("make_wood_pickaxe", "make_stone_pickaxe", "make_iron_pickaxe"),
    *("make_wood_sword", "make_stone_sword", "make_iron_sword"),
    *("eat_cow", "defeat_zombie", "defeat_skeleton", "wake_up", "eat_plant"),
)
"""In the order of their bits: that of a placing or making is its action, and the last five follow the kinds."""


def achievement_rates(achieved: Sequence[float]) -> dict[str, float]:
    """The share of episodes that unlocked each."""
    bits = np.array(achieved, np.int64)
    return {name: float((bits >> bit & 1).mean()) for bit, name in enumerate(ACHIEVEMENTS)}


def crafter_score(rates: dict[str, float]) -> float:
    """In percent. It is a geometric mean, so a rare achievement counts for more than one more of a common one."""
    return float(np.expm1(np.log1p(100 * np.array(list(rates.values()))).mean()))
