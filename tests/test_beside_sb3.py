"""Working beside the real Stable-Baselines3, and bonuses for any other learner."""

import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import outrider
from outrider import datasets
from outrider.cli.main import main
from outrider.core import archive
from tests.support import tiny

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples/sb3_bonus.py"))
Ladder = EXAMPLE["Ladder"]


def test_sb3s_ppo_climbs_with_a_bonus_and_not_without():
    assert [EXAMPLE["learnt_return"](has_bonus, 0) for has_bonus in (True, False)] == [10, 0]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_the_gate_pays_each_first_visit_of_an_episode_in_any_mode(mode):
    inner = gym.vector.SyncVectorEnv([lambda: gym.wrappers.TimeLimit(Ladder(), 4)], autoreset_mode=mode)
    envs = outrider.with_bonus(inner, "constant")
    envs.reset()
    for _ in range(2):
        steps = [envs.step(np.array([action])) for action in (0, 0, 0, 1)]  # rungs 1, 0, 1 and 2
        assert [step[4]["bonus"][0] > 0 for step in steps] == [True, False, False, True]
        assert all(step[1] == step[4]["bonus"] for step in steps)
        if mode == "NextStep":
            assert envs.step(np.array([0]))[1] == 0
        elif mode == "Disabled":
            envs.reset(options={"reset_mask": np.array([True])})


@pytest.mark.parametrize("kind", ["rnd", "noveld", "e3b", "ngu", "icm", "dynamics"])
def test_every_bonus_pays_and_learns_and_its_state_carries_over(kind):
    def wrapped(seed):
        envs = outrider.with_bonus(gym.make_vec("Pendulum-v1", 32), kind, seed=seed)
        envs.reset(seed=0)
        return envs

    envs, fresh, actions = wrapped(0), wrapped(1), np.ones((32, 1), np.float32)
    paid = np.array([envs.step(actions)[4]["bonus"] for _ in range(33)])
    assert np.isfinite(paid).all() and paid.any()
    fresh.bonus.load_state_dict(envs.bonus.state_dict())
    assert archive.digest(fresh.bonus.state_dict()) == archive.digest(envs.bonus.state_dict())


@pytest.mark.parametrize(
    "settings", [{}, {"env.frames": 3}, {"net.memory": "gru", "env.feedback": True, "ppo.minibatches": 2}]
)
def test_evaluate_policy_gets_what_act_gets(settings):
    def make():
        return gym.make("Pendulum-v1", max_episode_steps=6)

    agent = outrider.load(tiny(env="Pendulum-v1", out="run", **settings)["folder"], greedy=True)
    expected = []
    for slot in range(2):
        env = make()
        for seed in (slot, None):
            (observation, _), reward, total = env.reset(seed=seed), 0, 0
            agent.reset()
            for _ in range(6):
                observation, reward, *_ = env.step(agent.act(observation, reward=reward))
                total += reward
            expected.append(total)
    returns, _ = evaluate_policy(agent, agent.prepare(make_vec_env(make, 2, 0)), 4, return_episode_rewards=True)
    assert sorted(returns) == pytest.approx(sorted(expected), rel=1e-5)
    if "env.feedback" in settings:
        with pytest.raises(outrider.InputError, match=r"agent\.prepare"):
            evaluate_policy(outrider.load("run"), make_vec_env(make), 1)


def test_predict_takes_one_observation_and_leaves_its_state_as_it_was():
    agent = outrider.load(
        tiny(env="Pendulum-v1", **{"net.memory": "gru", "env.frames": 2, "ppo.minibatches": 2})["folder"]
    )
    first, state = agent.predict(np.ones(3), deterministic=True)
    once, again = (agent.predict(np.ones(3), state, deterministic=True)[0] for _ in range(2))
    assert first.shape == (1,) and once == again != first
    assert agent.predict(np.ones(3), state, np.array([True]), deterministic=True)[0] == first


def test_a_model_of_sb3_is_named_and_can_teach_through_a_function(capfd):
    model = PPO("MlpPolicy", "CartPole-v1", seed=0)
    model.save("model.zip")
    for command in ("train ppo --init", "train finetune --base", "data record --out data", "eval"):
        words = command.split()
        words.insert(2 if "record" in words else len(words), "model.zip")
        assert main([*words, "--env", "CartPole-v1"]) == 2
        assert "model of Stable-Baselines3" in capfd.readouterr().err
    assert datasets.record(lambda obs: model.predict(obs)[0], "data", env="CartPole-v1", episodes=2)["episodes"] == 2
