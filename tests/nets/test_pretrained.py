"""The user's encoder with whole texts, and with a frozen network."""

import shutil
from pathlib import Path

import gymnasium as gym
import pytest
import torch
from gymnasium import spaces
from torch import nn

import outrider
from outrider import parts
from outrider.nets import frozen
from tests.support import assert_same_run, smoke, tiny

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/missions.py"
TEXT = "Hol den Schlüssel 🔑"
built, heard = [], set()


class Saying(gym.Env):
    observation_space = spaces.Text(40)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return TEXT, {}

    def step(self, action):
        return TEXT, float(action), True, False, {}


def large(file):
    network = nn.Linear(1, 500_000)
    network.bias.data.fill_(float(Path(file).read_text()))
    built.append(file)
    return network


class Listener(nn.Module):
    def __init__(self, spec, file):
        super().__init__()
        self.frozen = parts.Frozen(large, file)

    def forward(self, obs):
        heard.update(obs["obs"])
        return self.frozen(torch.tensor([[float(len(text))] for text in obs["obs"]]))[:, :4]


@pytest.mark.parametrize("method", ["ppo", "dqn"])
def test_a_text_arrives_whole_and_a_frozen_network_is_built_once_and_never_stored(method, tmp_path):
    (file := tmp_path / "weights.txt").write_text("1")
    own = {"env": Saying, "env.text": "whole", "net": {"encoder": Listener, "kwargs": {"file": str(file)}}}
    brief = {"env.count": 2, "log.every": 32, "quiet": True, "changed_inputs": "continue"}
    brief |= {"ppo.rollout_steps": 16} if method == "ppo" else {"explore.random_steps": 8, "dqn.batch_size": 4}
    for out, steps in (("whole", 256), ("parts", 64), ("parts", 256)):
        outrider.train(method, out=out, steps=steps, **smoke(method) | own | brief)
    assert_same_run("whole", "parts")
    assert heard == {"", TEXT} and built.count(str(file)) == 1
    assert max(path.stat().st_size for path in Path("whole").rglob("*.safetensors")) < 1e6
    assert outrider.load("whole", trust=[Listener]).act(TEXT) in (0, 1)

    file.write_text("2")
    frozen._built.cache_clear()
    with pytest.raises(outrider.InputError, match="other weights"):
        outrider.load("whole", trust=[Listener])


def test_our_own_encoders_refuse_a_whole_text():
    with pytest.raises(outrider.InputError, match="encoder of your own"):
        tiny(env=Saying, **{"env.text": "whole"})


def test_minilm_follows_new_words_and_hashes_do_not():
    shutil.copy(EXAMPLE, ".")
    shared = {"env": "missions.py:Errands", "steps": 16_000, "quiet": True, "compile": False, "eval.every": 0}
    read, hashed = (
        outrider.train("ppo", **shared | more)["eval"]["test"]["success_rate"]
        for more in ({"env.text": "whole", "net.encoder": "missions.py:Reader"}, {})
    )
    assert read > 0.75 > 0.5 > hashed
