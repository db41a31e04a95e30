import os
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pygame
import pytest

import outrider
from outrider import registry
from outrider.collection.collector import RandomPolicy
from outrider.config import EvalSettings, TrainConfig
from outrider.core.settings import overlay
from outrider.evaluation import scoring, watching
from outrider.viz import panel
from outrider.viz.window import Window
from tests.support import world


class Painter(RandomPolicy):
    """Counts its steps in the carry, and paints the top left corner red."""

    def initial(self, count):
        return {"steps": 0}

    def act(self, carry, step, rng):
        return super().act({"steps": carry["steps"] + 1}, step, rng)

    def explain(self, carry, step, decision):
        def draw(picture):
            picture[:8, :8] = 255, 0, 0
            return picture

        return outrider.Mind({"from": carry["steps"], "to": decision.carry["steps"]}, {"Q": np.arange(2.0)}, draw)


@pytest.fixture
def shown(monkeypatch):
    """The facts, bars and chosen places of every panel that is drawn."""
    calls, beside = [], panel.Panel.beside

    def noted(self, picture, facts, mind, chosen):
        calls.append(({**facts, **mind.facts}, mind.bars, chosen))
        return beside(self, picture, facts, mind, chosen)

    monkeypatch.setattr(panel.Panel, "beside", noted)
    return calls


def painting():
    config = overlay(TrainConfig(), {"env": world("Constant")})
    spec = outrider.make_envs(config.env, 1).spec
    return Painter(spec.action), spec, config, "test"


def play(method, **settings):
    config = registry.configure(method, "smoke", None, {"eval.max_steps": 3} | settings)
    spec = outrider.make_envs(config.env, 1).spec
    policy = registry.find(method).make_policy(config, spec)
    with scoring._playing(policy, spec, config, "test", 1, render=True) as envs:
        collector = scoring._collector(envs, policy, config, "test")
        return list(watching.frames(collector, 1, config.eval))


def test_the_panel_tells_of_the_decision_in_the_pictured_state_and_the_policy_draws_over_it(shown):
    policy, spec, config, split = painting()
    scoring.film(policy, spec, config, split, 1, Path("mind.mp4"))
    assert [(facts["step"], facts["return"], facts.get("from"), facts.get("to")) for facts, *_ in shown] == [
        *((step, step, step, step + 1) for step in range(5)),
        (5, 5, None, None),
    ]
    assert all([int(facts["action"])] == chosen for facts, _, chosen in shown[:5])
    video = imageio_ffmpeg.read_frames("mind.mp4")
    assert next(video)["size"] == (282 + panel.WIDTH, panel.LEAST_HEIGHT)
    video.close()
    for has_panel in (True, False):
        with scoring._playing(policy, spec, config, split, 1, render=True) as envs:
            collector = scoring._collector(envs, policy, config, split)
            frame = next(watching.frames(collector, 1, EvalSettings(panel=has_panel)))
        assert (frame == (255, 0, 0)).all(-1).sum() == 64 * has_panel


@pytest.mark.parametrize(
    ("method", "settings", "facts", "bars"),
    [
        ("ppo", {"net.memory": "gru"}, {"value"}, ["probability"]),
        ("ppo", {"env": "Pendulum-v1"}, {"value"}, ["mean", "spread"]),
        ("rnd", {"balance": 1}, {"value", "bonus value"}, ["probability", "action bonus"]),
        ("dqn", {}, {"value"}, ["Q"]),
        ("sac", {}, set(), ["action", "spread before tanh"]),
        ("amago", {"env": "MetaFrozenLake"}, {"attempt"}, ["probability"]),
        ("bc", {"env": "CartPole-v1"}, set(), ["probability"]),
    ],
)
def test_each_method_shows_its_mind(method, settings, facts, bars, shown):
    assert len({frame.shape for frame in play(method, **settings, **{"eval.greedy": True})}) == 1
    for told, charts, chosen in shown[:3]:
        assert told.keys() - {"episode", "step", "return", "action"} == facts and list(charts) == bars
        assert not chosen or chosen == [charts[bars[0]].argmax()]
        assert charts.get("probability", np.ones(1)).sum() == pytest.approx(1)


@pytest.mark.parametrize(("env", "names"), [("MiniGrid-Empty-5x5-v0", "left right"), ("ALE/Pong-v5", "noop fire")])
def test_actions_go_by_the_games_own_names(env, names):
    assert watching.action_names(outrider.make_envs(env, 1))[:2] == names.split()


def test_any_text_and_any_number_of_bars_stay_inside_the_panel():
    facts = {"a\0b\n": "x" * 5000, "": "", "nan": float("nan"), "鍵 🔑": 1e30}
    bars = {"many": np.linspace(-5, 5, 300), "illegal": np.full(3, -np.inf), "flat": np.zeros(2)}
    frame = panel.Panel(["only one"]).beside(np.zeros((10, 10, 3), np.uint8), facts, outrider.Mind(bars=bars), [7])
    assert not frame[:, :10].any() and len(np.unique(frame[:, -8:].reshape(-1, 3), axis=0)) == 1
    assert (frame == panel._CHOSEN).all(-1).any()  # though it is not among the largest


def test_the_window_shows_the_frames_until_it_is_closed(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "offscreen")
    screens, show = [], Window.show

    def press_escape_on_the_third(window, frame):
        if len(screens) == 2:
            pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=pygame.K_ESCAPE))
        is_open = show(window, frame)
        screens.append(np.array_equal(pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1), frame))
        return is_open

    monkeypatch.setattr(Window, "show", press_escape_on_the_third)
    scoring.watch(*painting(), 5)
    assert screens == [True] * 3


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="there is always a display")
def test_watching_without_a_display_says_so(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    with pytest.raises(outrider.InputError, match="needs a display"):
        scoring.watch(*painting(), 1)
