"""Skipper and LEAP as a whole."""

from pathlib import Path

import numpy as np
import pytest

import outrider
from outrider import datasets
from outrider.methods.skipper.sparse import SparsePolicy
from tests.support import same_arrays

BRIEF = {"steps": 400, "eval": {"every": 0, "episodes": 2, "train_episodes": 0, "validation_episodes": 2}}
ORACLE = {"generator.kind": "oracle", "plan": {"optimal_plan": True, "optimal_policy": True}}
GENERATOR = "stages/generator/generator.safetensors"


def train(method="skipper", out="run", **settings):
    return outrider.train(method, preset="smoke", out=out, quiet=True, **BRIEF | {"log.tensorboard": False} | settings)


def success(folder="run", **settings):
    return outrider.evaluate(folder, **settings)["eval"]["test"]["success_rate"]


def test_it_learns_distances_and_ends_and_only_suppression_exposes_cut_off_checkpoints():
    Path("islands.txt").write_text("S...\n.#..\n#.#.\n.#.G")
    small = {
        "env": {"count": 32, "kwargs": {"size": 4, "train_layouts": "islands.txt"}},
        "net": {"hidden": [32], "bottleneck": {"width": 32, "heads": 2}, "distance_atoms": 10},
        "update": {"batch_size": 32, "lr": 1e-2, "anneal_updates": 900, "target_every": 10},
        "generator": {"hidden": 32, "bits": 5, "every": 4, "lr": 1e-2},
        "eval": {"every": 0, "episodes": 1, "train_episodes": 16, "validation_episodes": 1},
        "explore.random_steps": 2_000,
    }

    def learn(out, steps=7_000, suppression=0, **settings):
        settings |= small | {"steps": steps, "update.suppression": suppression}
        result = outrider.train("skipper", preset="lava-small", out=out, quiet=True, **settings)
        return result["eval"]["train"]["success_rate"], result["oracle"]["train"]

    score, errors = learn("run")
    distances = [errors["by_distance"][steps]["distance"] for steps in "1234"]
    assert score > 0.7 and errors["never_arrives"] < 0.35 and learn("untrained", steps=1)[1]["never_arrives"] > 0.6
    assert distances == sorted(distances) and errors["wrong_termination"] == 0
    assert learn("suppressed", suppression=0.25, **{"generator.kind": "oracle"})[1]["deluded"] < errors["deluded"] - 0.5


def test_leap_learns_the_way_round_the_lava():
    Path("detour.txt").write_text("S...\n.##.\n.#G.\n...#")
    small = {
        "env": {"count": 32, "kwargs": {"size": 4, "train_layouts": "detour.txt"}},
        "net": {"hidden": [64], "bottleneck": {"width": 32, "heads": 2}, "distance_atoms": 10},
        "update": {"batch_size": 96, "lr": 5e-3, "anneal_updates": 1_400, "target_every": 5, "suppression": 0},
        "generator": {"hidden": 32, "bits": 5, "lr": 1e-2, "kl_cycle": 100},
        "eval": {"every": 0, "episodes": 1, "train_episodes": 32, "validation_episodes": 1},
        "plan": {"subgoals": 1, "max_edge": 7},
        "explore.random_steps": 1_000,
        "pretrain.steps": 2_000,
        "hindsight.task_goal": 0.3,
    }

    def learn(steps):
        result = outrider.train("leap", preset="lava-small", out=f"run{steps}", steps=steps, quiet=True, **small)
        return result["eval"]["train"]["success_rate"]

    assert learn(11_000) > 0.75
    assert learn(1) < 0.5  # the same generator and search, with untrained estimators


@pytest.mark.parametrize("version", ["v1", "v2", "v3", "key"])
def test_the_oracles_plan_and_policy_always_win_and_an_untrained_policy_does_not(version):
    train(steps=1, **ORACLE, **{"env.kwargs": {"size": 8, "version": version}})
    assert success(episodes=32) == 1
    assert success(episodes=4, **{"plan.optimal_policy": False, "env.max_episode_steps": 20}) == 0


@pytest.mark.parametrize(
    "settings",
    [
        {"net": {"policy": "discount", "distance_as": "discount"}, "plan": {"rebuild": "always", "unique": "codes"}},
        {"net": {"intrinsic": "dense", "bottleneck": {"kind": "flatten", "positions": True}}, "plan.unique": "none"},
        {"generator.kind": "oracle", "plan": {"prune_with_oracle": True, "true_states": "all"}},
        {"env.kwargs": {"size": 6, "version": "key", "tasks": 0, "stochasticity": 0.2}, "hindsight.strategy": "future"},
    ],
)
def test_the_variants_train_and_report_their_errors(settings):
    result = train(**{"env.max_episode_steps": 12} | settings)
    assert result["updates"] > 0 and 0 < result["oracle"]["test"]["distance_error"] < 250


def test_with_the_goals_reward_only_edges_into_the_goal_are_paid():
    train(steps=1, **{"net.reward": "goal"})
    policy = outrider.load("run").policy
    contexts, states = policy.space.split(outrider.make_envs("RandDistShift", 1, kwargs={"size": 6}).reset().obs)
    graph = policy._solve(contexts, np.column_stack([states, [14], policy.space.goal(contexts)]))[0]
    assert "reward" not in policy.estimators.heads and not graph.reward[..., :-1].any()
    assert graph.reward[..., -1] == pytest.approx(graph.discount[..., -1] / 0.99)


def test_the_timer_brings_a_new_plan_in_evaluation(monkeypatch):
    train(steps=1, **{"plan.every": 3, "plan.always_select_goal": True})
    timers, plan = [], SparsePolicy.plan
    monkeypatch.setattr(SparsePolicy, "plan", lambda *given: (timers.append(given[1]["timer"][0]), plan(*given)))
    monkeypatch.setattr(SparsePolicy, "q_values", lambda *_: np.array([[0.0, 1, 0, 0]]))  # up, along a safe column
    outrider.evaluate("run", episodes=1)
    assert max(timers) == 3 and len(timers) >= 64 // 3


def test_a_generator_is_trained_alone_on_recorded_steps_and_another_run_starts_from_it():
    datasets.record("random", "data", episodes=30, env="RandDistShift", **{"env.kwargs": {"size": 6, "tasks": 5}})
    alone = train("leap", "alone", pretrain={"steps": 20, "dataset": "data", "only": True})
    assert alone["pretrain"]["updates"] >= 20 and alone["pretrain"]["env_steps"] == 0
    train("leap", **{"pretrain.steps": 0, "generator.start_from": "alone"})
    train("leap", "again", **{"pretrain.steps": 0, "generator.start_from": f"alone/{GENERATOR}"})
    assert same_arrays("run/policy.safetensors", "again/policy.safetensors")
    with pytest.raises(outrider.InputError, match="no generator for this grid"):
        train("leap", "other", **{"pretrain.steps": 0, "generator": {"start_from": "alone", "bits": 5}})


@pytest.mark.parametrize("method", ["skipper", "leap"])
def test_a_plan_is_filmed_on_the_users_own_layout(method):
    Path("mine.txt").write_text("S....G\n" + ".####.\n" * 5)
    train(method, steps=1, **{"env.max_episode_steps": 4})
    result = outrider.evaluate("run", episodes=1, video=True, **{"env.kwargs.test_layouts": "mine.txt"})
    assert "layout 1" in str(result["eval"]) and next(Path("run/videos").iterdir()).stat().st_size


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("skipper", {"plan.candidates": 19}, "16 codes"),
        ("skipper", {"generator.every": 0}, "never learn"),
        ("skipper", {"net.bottleneck.kernel": 7}, "does not fit"),
        ("skipper", {"generator.start_from": "nowhere"}, "no pretrained generator"),
        ("leap", {"generator.kind": "oracle"}, "cannot be oracle"),
    ],
)
def test_impossible_settings_are_refused(method, settings, message):
    with pytest.raises(outrider.InputError, match=message):
        train(method, **settings)
