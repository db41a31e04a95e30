"""`net.whiten_images`."""

import gymnasium
import numpy as np
import pytest

import outrider

BACKGROUND = np.random.default_rng(0).integers(250, size=(12, 12, 1), dtype=np.uint8)
LEARNERS = {
    "ppo": {"steps": 3_072, "ppo": {"rollout_steps": 32, "lr": 3e-3}},
    "dqn": {"steps": 1_200, "explore.random_steps": 200, "dqn.lr": 3e-3, "collect_steps": 1, "replay.capacity": 2_000},
}


class FaintCue(gymnasium.Env):
    """One of two patches of a fixed picture is a little brighter, and says which action pays."""

    observation_space = gymnasium.spaces.Box(0, 255, BACKGROUND.shape, np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.integers(2)
        picture = BACKGROUND.copy()
        picture[self.cue, :4] += 1
        return picture, {}

    def step(self, action):
        return BACKGROUND.copy(), float(action == self.cue), True, False, {}


@pytest.mark.parametrize("whiten", [True, False])
@pytest.mark.parametrize("method", LEARNERS)
def test_a_faint_cue_is_learnt_only_from_whitened_images(method, whiten, tmp_path):
    settings = {"net": {"hidden": [16], "whiten_images": whiten}, "eval": {"episodes": 100, "greedy": True}}
    env = {"id": f"{__file__}:FaintCue", "count": 8}
    result = outrider.train(method, env=env, out=tmp_path / "run", quiet=True, **settings, **LEARNERS[method])
    score = result["eval"]["test"]["return_mean"]
    assert score == 1 if whiten else score < 0.7
    agent = outrider.load(tmp_path / "run")
    game = FaintCue()
    paid = [game.step(agent.act(game.reset(seed=seed)[0]))[1] for seed in range(20)]
    assert all(paid) == whiten
