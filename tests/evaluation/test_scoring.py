import tracemalloc
from pathlib import Path

import imageio_ffmpeg
import pytest

import outrider
from outrider.collection.collector import RandomPolicy
from outrider.config import TrainConfig
from outrider.core.settings import overlay
from outrider.evaluation import scoring
from tests.support import world


def random_play(env, **settings):
    config = overlay(TrainConfig(), {"env": env}, settings)
    spec = outrider.make_envs(config.env, 1).spec
    return RandomPolicy(spec.action), spec, config, "test"


@pytest.mark.parametrize("count", [1, 7, 200])
def test_parallel_evaluation_does_not_favour_short_episodes(count):
    score = scoring.score(*random_play(world("ShortOrLong"), eval={"count": count}), 200)
    assert score["episodes"] == 200 and score["return_mean"] == pytest.approx(50.5, abs=11)


def test_the_score_is_the_raw_reward_with_its_discounted_sum():
    score = scoring.score(
        *random_play(world("Constant"), **{"env.reward": "sign", "env.kwargs.reward": 7, "eval.gamma": 0.5}), 3
    )
    assert (score["return_mean"], score["discounted_return_mean"], score["actions"]) == (35, 7 * 31 / 16, "sampled")
    assert "success_rate" not in score


def test_an_episode_without_an_end_is_cut():
    score = scoring.score(
        *random_play(world("Constant"), **{"env.kwargs.length": -1, "eval.max_steps": 9, "eval.count": 2}), 5
    )
    assert (score["episodes"], score["return_mean"]) == (5, 9)


def test_a_hundred_episodes_are_filmed_without_a_display_in_flat_memory(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    arguments = random_play(world("Constant"), eval={"panel": False})
    tracemalloc.start()
    scoring.film(*arguments, 100, Path("many.mp4"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert imageio_ffmpeg.count_frames_and_secs("many.mp4")[0] == 600  # the final frame too
    assert peak < 10e6  # held together, the frames would take 100 MB


@pytest.mark.parametrize("env", ["CartPole-v1", "MiniGrid-Empty-5x5-v0", "ALE/Pong-v5"])
def test_real_games_are_filmed(env, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    scoring.film(*random_play(env, eval={"max_steps": 5}), 1, Path("game.mp4"))
    frames = imageio_ffmpeg.read_frames("game.mp4")
    next(frames)
    assert len(set(next(frames))) > 10
    frames.close()


def test_an_environment_that_cannot_draw_is_told_so():
    with pytest.raises(outrider.InputError, match="draws no picture"):
        scoring.film(*random_play(world("Counter")), 1, Path("none.mp4"))
