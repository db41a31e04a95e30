"""Crafter's own measure."""

import crafter
import pytest

import outrider
from outrider.envs.worlds.crafter.achievements import ACHIEVEMENTS, achievement_rates, crafter_score
from tests.support import tiny


def test_the_score_is_the_geometric_mean_of_one_plus_each_percentage_less_one():
    assert sorted(ACHIEVEMENTS) == sorted(crafter.constants.achievements)
    drink_and_wood, wood = 0b101, 0b100
    rates = achievement_rates([drink_and_wood, wood, wood, 0])
    assert {name: rate for name, rate in rates.items() if rate} == {"collect_drink": 0.25, "collect_wood": 0.75}
    assert crafter_score(rates) == pytest.approx((26 * 76) ** (1 / 22) - 1)
    assert crafter_score(achievement_rates([0])) == 0
    assert crafter_score(achievement_rates([2**22 - 1])) == pytest.approx(100)


def test_a_run_reports_the_achievements_that_the_game_paid_for():
    # No life lasts long enough to be hurt, so each point is one achievement.
    settings = {"env.max_episode_steps": 12, "eval.episodes": 24, "steps": 256}
    result = tiny(env="outrider/Crafter-v0", **settings)
    test = result["eval"]["test"]
    assert sum(test["achievements"].values()) == pytest.approx(test["return_mean"], abs=0.05)
    assert test["crafter_score"] == crafter_score(test["achievements"]) > 0
    assert "episode/crafter_score" in outrider.curves(result["folder"])["metric"]


def test_under_a_task_its_success_is_the_rate_of_that_achievement():
    settings = {"env.task": {"spec": "wood", "steps": 60}, "eval.episodes": 24}
    test = tiny(env="outrider/Crafter-v0", **settings)["eval"]["test"]
    assert test["achievements"]["collect_wood"] == test["success_rate"] > 0
