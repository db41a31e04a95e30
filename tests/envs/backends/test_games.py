"""Atari and MiniGrid, on the real simulators."""

import json
from contextlib import closing

import numpy as np
import pytest

import outrider
from outrider.collection.collector import Collector, RandomPolicy
from outrider.collection.episodes import OngoingEpisodes
from outrider.envs.backends import atari
from outrider.envs.settings import AtariSettings

MONTEZUMA = "MontezumaRevengeNoFrameskip-v4"


def collect(steps, env, count=1, **settings):
    with closing(outrider.make_envs(env, count, **settings)) as envs:
        return Collector(envs, RandomPolicy(envs.spec.action), np.random.default_rng(0)).collect(steps)


def test_ids_old_and_new_name_the_game():
    ids = [MONTEZUMA, "ALE/MontezumaRevenge-v5", "MontezumaRevenge-v4", "MontezumaRevengeDeterministic-v0"]
    assert {atari.game_of(name) for name in ids} == {"montezuma_revenge"}
    assert [atari.game_of(name) for name in ("CartPole-v0", "Ant-v5", "ALE/TicTacToe3D-v5")] == [
        None,
        None,
        "tic_tac_toe_3d",
    ]


@pytest.mark.parametrize("backend", ["gymnasium", "envpool"])
def test_the_known_route_scores_400_and_its_rooms_are_read_from_ram(reference_data, backend):
    actions = json.loads((reference_data / "montezuma" / "route.json").read_text())["actions"]
    settings = {"backend": backend, "reward": "sign", "atari": {"sticky": 0, "max_steps": len(actions) + 3}}
    with closing(outrider.make_envs(MONTEZUMA, 1, **settings)) as envs:
        envs.reset()
        steps = [envs.step(np.array([action])) for action in [*actions, 0, 0, 0]]
    tally = OngoingEpisodes(1, 1.0)
    [episode] = [episode for step in steps for episode in tally.add(step)]
    assert (episode["return"], episode["rooms"], sum(step.reward[0] for step in steps)) == (400, [1, 2], 2)
    assert steps[-1].last[0] and not steps[-1].terminal[0]


@pytest.mark.parametrize("padding", ["zeros", "repeat"])
def test_frames_are_stacked_oldest_first_and_the_final_stack_is_kept(padding):
    rollout = collect(12, MONTEZUMA, padding=padding, atari={"max_steps": 8})
    stacks, reached = rollout.obs["obs"][:, 0], rollout.next_obs["obs"][:, 0]
    assert stacks.shape[1:] == (84, 84, 4) and np.array_equal(reached[..., :3], stacks[:-1, ..., 1:])
    for opening in stacks[[0, 8]]:
        assert opening[..., 3].any() and (opening[..., :3] == opening[..., 3:] * (padding == "repeat")).all()


def test_a_lost_life_ends_the_learners_episode_but_not_the_score():
    whole, by_life = (collect(700, "ALE/Breakout-v5", atari={"life_ends_episode": on}) for on in (False, True))
    assert by_life.terminal.sum() >= 5 * whole.terminal.sum() > 0
    assert by_life.episodes == whole.episodes


def test_a_game_depends_on_its_seed_alone_and_stickiness_on_the_seed():
    env, actions = atari.AtariEnv("montezuma_revenge", AtariSettings()), np.random.default_rng(0).integers(18, size=60)

    def rams(seed):
        env.reset(seed=seed)
        return np.array([env.step(action)[4]["ram"] for action in actions])

    first, other, again = rams(1), rams(2), rams(1)
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_minigrid_looks_the_same_on_both_back_ends_and_reports_success():
    specs = []
    for backend in ("gymnasium", "envpool"):
        specs.append(outrider.make_envs("MiniGrid-Empty-5x5-v0", 1, backend=backend).spec)
        episodes = [episode for _, episode in collect(300, "MiniGrid-Empty-5x5-v0", 4, backend=backend).episodes]
        assert {(episode["success"], episode["return"] > 0) for episode in episodes} == {(0, False), (1, True)}
    assert specs[0] == specs[1] and specs[0].obs["image"].classes == (11, 6, 3)
