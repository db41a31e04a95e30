"""Presets on a task that they were not written for."""

import tomllib
from pathlib import Path

import pytest

import outrider
from outrider import registry
from outrider.core import notes
from outrider.envs.profile import profile
from outrider.envs.settings import EnvSettings, TrialSettings
from outrider.presets import note_derived
from outrider.runtime.forecast import Forecast
from outrider.training.ignored_settings import note_ignored_settings


def configured(method, preset, **settings):
    told = []
    with notes.listening(told.append):
        config = registry.configure(method, preset, None, settings)
        note_derived(config)
    return config, " ".join(told)


@pytest.mark.parametrize("method", registry.METHODS)
def test_every_method_has_a_small_preset_with_no_task_in_it(method):
    env = registry.configure(method, "small").env
    assert (env.id, env.kwargs) == (registry.configure(method).env.id, {}) and env.backend in ("gymnasium", "auto")


@pytest.mark.parametrize(
    ("settings", "lengths"),
    [
        (EnvSettings("CartPole-v1"), (500, 500)),
        (EnvSettings("CartPole-v1", backend="batched"), (500, 500)),
        (EnvSettings("CartPole-v1", max_episode_steps=30, trial=TrialSettings(attempts=3)), (30, 90)),
        (EnvSettings("popgym-RepeatPreviousEasy-v0"), (51, 51)),
        (EnvSettings("GridNavi"), (15, 60)),
        (EnvSettings("gymnasium.envs.classic_control:CartPoleEnv"), (64, 64)),
    ],
)
def test_the_length_of_a_task_is_its_limit_or_else_what_random_play_shows(settings, lengths):
    task = profile(settings)
    assert (task.attempt_steps, task.episode_steps) == lengths


@pytest.mark.parametrize("method", ["ppo", "rnd", "dqn", "sac", "amago"])
def test_a_small_preset_sets_nothing_that_its_run_ignores(method):
    config, _ = configured(method, "small", env="Pendulum-v1" if method == "sac" else "CartPole-v1")
    with notes.listening(pytest.fail):
        note_ignored_settings(config)


def test_derived_settings_follow_the_task_and_give_way_to_the_users():
    config, told = configured("amago", "small", env="GridNavi")
    assert (config.memory.context, config.update.gamma) == (60, 0.983)
    assert "memory.context = 60" in told
    config, told = configured("amago", "small", env="GridNavi", memory={"context": 7})
    assert config.memory.context == 7 and "memory.context" not in told


def test_derived_settings_are_stored_and_the_budget_can_grow():
    settings = {"preset": "small", "env": "GridNavi", "out": "run", "quiet": True, "eval.episodes": 1, "env.count": 4}
    first = outrider.train("ppo", steps=1, **settings)["env_steps"]
    assert tomllib.loads(Path("run/config.toml").read_text())["ppo"]["gamma"] == 0.983
    assert "ppo.gamma = 0.983" in Path("run/log.txt").read_text()
    assert outrider.train("ppo", steps=first + 1, **settings)["env_steps"] == 2 * first


def test_the_settings_of_a_presets_own_task_give_way_only_where_they_do_not_fit():
    config, told = configured("amago", "frozenlake", env="CartPole-v1")
    assert (config.env.kwargs, config.env.trial.attempts) == ({}, 5) and "env.kwargs.size = 4" in told
    config, told = configured("amago", "frozenlake", env="outrider/MetaFrozenLake-v0")
    assert config.env.kwargs == {"size": 4} and "Left out" not in told
    config, _ = configured("rnd", "keycorridor", env="gymnasium.envs.classic_control:CartPoleEnv")
    assert config.env.backend == "gymnasium"
    assert configured("rnd", "keycorridor", env="CartPole-v1")[0].env.backend == "envpool"


def test_a_setting_of_the_users_never_gives_way():
    with pytest.raises(outrider.InputError, match="size"):
        outrider.train("amago", preset="frozenlake", env="CartPole-v1", **{"env.kwargs.size": 5})


def hours_told(progress):
    forecast = Forecast(0, 0)
    return [hours for now, done in progress if (hours := forecast.hours_left(now, done, 3_600_000))]


def test_a_long_run_is_told_once_and_a_slow_start_is_not_taken_for_one():
    assert hours_told((second, 100 * second) for second in range(20)) == [pytest.approx(10, abs=0.01)]
    assert hours_told((second, max(1, 10_000 * (second - 30))) for second in range(30, 60)) == []


def test_a_clock_does_not_make_the_default_take_a_game_of_symbols_for_another_kind_of_task():
    def trace(env, clock):
        settings = {"env.id": env, "env.clock": clock, "net.memory.kind": "linear"}
        return registry.configure("ppo", settings=settings).ppo.gae_lambda

    assert trace("popgym-RepeatPreviousEasy-v0", 51) == trace("popgym-RepeatPreviousEasy-v0", 0)
    assert trace("popgym-RepeatPreviousEasy-v0", 51) < trace("CartPole-v1", 500)


def test_with_a_memory_the_default_has_a_larger_budget_which_its_schedule_spans_unless_the_user_names_one():
    task = {"env.id": "CartPole-v1", "net.memory.kind": "gru"}
    for given, steps in [({}, 1_000_000), ({"steps": 5_000}, 5_000)]:
        config = registry.configure("ppo", settings=task | given)
        assert (config.steps, config.ppo.anneal_steps, config.ppo.rollout_steps) == (steps, steps, 500)


@pytest.mark.parametrize(("limit", "kind", "context"), [(200, "linear", 200), (500, "gru", 64)])
def test_amago_takes_linear_attention_only_where_a_window_holds_the_whole_episode(limit, kind, context):
    memory = registry.configure("amago", settings={"env.id": "FrozenLake-v1", "env.max_episode_steps": limit}).memory
    assert (memory.kind, memory.context) == (kind, context)


def test_a_policy_that_reads_rewards_says_so_if_it_is_given_none():
    small = {"net.memory.kind": "linear", "steps": 1, "env.count": 4, "ppo.rollout_steps": 4, "eval.episodes": 1}
    agent = outrider.load(outrider.train("ppo", env="CartPole-v1", quiet=True, **small)["folder"])
    told = []
    with notes.listening(told.append):
        for given in ({}, {"reward": 0.0}):
            agent.act([0.0] * 4, **given)
        assert not told
        agent.act([0.0] * 4)
    assert "reads the previous reward" in told[0]
