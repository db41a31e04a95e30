"""MineDojo's own Python, over a stand-in for its bridge to Java; and the scorer over a stand-in for MineCLIP."""

import sys
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch

import outrider
from outrider.envs.worlds import MINEDOJO, vpt_actions
from outrider.envs.worlds.mineclip import MineCLIP
from tests.methods import minecraft

ATTACK = vpt_actions.encode({"attack"}, (0, 0))


@pytest.fixture
def games(monkeypatch):
    return minecraft.install(monkeypatch)


def held(env, obs):
    return {name: count for name, count in zip(env.unwrapped.world.items, obs["inventory"], strict=True) if count}


def test_its_absence_is_answered_with_the_recipe(monkeypatch):
    monkeypatch.setitem(sys.modules, "minedojo", None)
    with pytest.raises(outrider.InputError, match="--no-deps minedojo"):
        outrider.make_envs(MINEDOJO, 1)


@pytest.mark.parametrize("task_id", ["creative", "open-ended", "creative:3"])
@pytest.mark.parametrize(("fast_reset", "real"), [(0, 7), (2, 3), (5, 2)])
def test_as_many_resets_are_real_as_were_asked_for(games, task_id, fast_reset, real):
    env = gymnasium.make(MINEDOJO, task_id=task_id, fast_reset=fast_reset)
    for _ in range(7):
        env.reset()
    assert (games[0].resets, games[0].commands.count("/kill")) == (real, 7 - real)
    assert not hasattr(np, "unicode_")


def test_death_ends_an_episode_and_a_game_that_has_ended_is_started_again(games):
    env = gymnasium.make(MINEDOJO, fast_reset=5)
    env.reset()
    assert not env.step(ATTACK)[2]
    games[0].life = 0
    assert env.step(ATTACK)[2]
    games[0].is_terminated = True
    env.reset()
    assert not env.step(ATTACK)[2] and games[0].resets == 2


def test_a_named_task_starts_with_its_inventory_and_pays_its_reward(games):
    for _ in range(2):  # MineDojo's own `make` uses its table of tasks up
        env = gymnasium.make(MINEDOJO, task_id="harvest_milk_with_empty_bucket", fast_reset=1)
        assert held(env, env.reset()[0]) == {"bucket": 1}
        games[-1].gain("milk_bucket", 1)
        assert env.step(ATTACK)[1:3] == (1, True)
        assert held(env, env.reset()[0]) == {"bucket": 1}
        assert games[-1].resets == 1


def test_an_inventory_in_a_task_file_is_converted(games):
    env = gymnasium.make(MINEDOJO, sim_specs={"initial_inventory": {"mainhand": {"name": "planks", "quantity": 3}}})
    assert held(env, env.reset()[0]) == {"planks": 3}


@pytest.mark.parametrize(
    ("options", "fault"), [({"task_id": "harvest_milc"}, "harvest_milk"), ({"sim_specs": {"sky": 1}}, "sky")]
)
def test_what_minedojo_lacks_is_refused(games, options, fault):
    with pytest.raises(outrider.InputError, match=fault):
        gymnasium.make(MINEDOJO, **options).reset()


class Model(torch.nn.Module):
    """Takes what MineCLIP takes. A frame's feature is its red, and the logit is their sum."""

    def __init__(self, *, pool_type, resolution, **architecture):
        super().__init__()
        assert (pool_type, resolution) == ("avg", (160, 256))

    def load_ckpt(self, checkpoint, strict):
        self.scale = checkpoint["state_dict"]["model.scale"]

    def forward_image_features(self, frames):
        return frames.view(-1, 3, 160, 256)[:, 0].mean((1, 2))[:, None] / 255

    def forward_video_features(self, features):
        assert features.shape == (1, 16, 1)
        return features.sum(1)

    def encode_text(self, prompts):
        return torch.tensor([[float(len(prompt))] for prompt in prompts])

    def forward_reward_head(self, video, text_tokens):
        return self.scale * video @ text_tokens.T, None


def test_mineclip_gets_frames_channel_first_at_its_own_size(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "mineclip", SimpleNamespace(MineCLIP=Model))
    torch.save({"state_dict": {"model.scale": torch.tensor(2.0)}}, tmp_path / "avg.pth")
    scorer = MineCLIP(tmp_path / "avg.pth")
    red = scorer.encode(np.full((64, 64, 3), [255, 0, 0], np.uint8))
    assert scorer.score(np.stack([red] * 16), "log") == 2 * 16 * 3
    task = {"spec": "log", "scorer": "mineclip", "scorer_weights": tmp_path / "avg.pth"}
    minecraft.install(monkeypatch)
    envs = outrider.make_envs(MINEDOJO, 1, task=task)
    envs.reset()
    paid = [envs.step(np.array([ATTACK])) for _ in range(30)]
    assert sum(step.reward - step.info["raw_reward"] for step in paid) > 0


def test_mineclip_weights_that_would_run_code_are_refused(tmp_path):
    torch.save({"state_dict": {}, "hook": print}, tmp_path / "attn.pth")
    with pytest.raises(outrider.OutriderError, match="more than tensors"):
        MineCLIP(tmp_path / "attn.pth")
    with pytest.raises(outrider.InputError, match="go together"):
        outrider.make_envs(MINEDOJO, 1, task={"spec": "log", "scorer": "mineclip"})
