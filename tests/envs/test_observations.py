"""Stacks and missions: what a policy is shown now, and what runs that were stored without them still get."""

import tomllib
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import tomli_w

import outrider
from outrider.core import archive
from tests.support import tiny
from tests.worlds import AnySpace, Counter


def store_without(folder, name):
    """As a release would have written the run that did not have the setting `env.NAME`."""
    config = tomllib.loads((path := Path(folder, "config.toml")).read_text())
    del config["env"][name]
    path.write_text(tomli_w.dumps(config))
    policy = archive.read(path := Path(folder, "policy.safetensors"))
    del policy["settings"]["env"][name]
    archive.write(path, policy)


def test_vectors_are_stacked_oldest_first_and_start_again_with_each_episode():
    envs = outrider.make_envs(Counter, 1, frames=3)
    step, shown = envs.reset(), []
    for _ in range(40):
        shown = [0, 0, 0] if step.first[0] else [*shown[1:], shown[-1] + 1]
        assert step.obs["obs"][0, 1::2].tolist() == shown
        step = envs.step(np.zeros(1, np.int64))


def test_beside_an_image_only_the_image_is_stacked_unless_all_are_asked_for():
    def shapes(**settings):
        spec = outrider.make_envs(AnySpace, 1, kwargs={"observation": "dict"}, frames=2, **settings).spec
        return spec.obs["pixels"].shape, spec.obs["inner.x"].shape

    assert shapes() == ((40, 40, 2), (1,))
    assert shapes(stack="all") == ((40, 40, 2), (2,))


@pytest.mark.parametrize("method", ["ppo", "dqn"])
def test_a_loaded_agent_stacks_vectors_too(method):
    settings = {"preset": "smoke", "steps": 256, "env.frames": 4, "eval.episodes": 1, "quiet": True}
    agent = outrider.load(outrider.train(method, **settings)["folder"])
    assert agent.spec.obs["obs"].shape == (16,)
    assert agent.act(np.zeros(4, np.float32)) in (0, 1)


def test_a_run_stored_with_frames_that_did_nothing_opens_and_goes_on_unstacked():
    before = tiny(out="run", **{"env.frames": 4, "env.stack": "images"})
    store_without("run", "stack")
    assert outrider.load("run").spec.obs["obs"].shape == (4,)
    assert outrider.evaluate("run")["eval"] == before["eval"]
    assert tiny(out="run", steps=32, **{"env.frames": 4})["env_steps"] == 32


def numbered_mission():
    env = gym.make("minigrid:MiniGrid-Empty-5x5-v0")
    space = gym.spaces.Dict({**env.observation_space.spaces, "mission": gym.spaces.MultiDiscrete([3, 3])})
    return gym.wrappers.TransformObservation(env, lambda obs: obs | {"mission": np.array([1, 2])}, space)


def mission_outside_minigrid():
    space = gym.spaces.Dict(x=Counter.observation_space, mission=gym.spaces.Discrete(3))
    return gym.wrappers.TransformObservation(Counter(), lambda obs: {"x": obs, "mission": 2}, space)


@pytest.mark.parametrize(("env", "mission"), [(numbered_mission, [1, 2]), (mission_outside_minigrid, [2])])
def test_a_mission_of_numbers_is_shown(env, mission):
    assert outrider.make_envs(env, 1).reset().obs["mission"].tolist() == [mission]


def test_a_mission_of_text_is_left_out_aloud():
    tiny(out="run", env="MiniGrid-Empty-5x5-v0")
    assert "mission is left out" in Path("run/log.txt").read_text()


def test_a_run_stored_without_its_mission_goes_on_without():
    env = f"{__file__}:numbered_mission"
    tiny(out="run", env=env, **{"env.mission": "drop"})
    store_without("run", "mission")
    assert tiny(out="run", env=env, steps=32)["env_steps"] == 32
    assert "mission" not in outrider.load("run").spec.obs
