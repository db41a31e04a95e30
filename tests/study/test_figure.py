"""Choosing what a figure for a paper shows."""

import re
from pathlib import Path

import numpy as np
import pytest

import outrider
from outrider.cli.main import main
from outrider.study.report import curves, style
from tests.study.folders import make_runs
from tests.study.smoke import TINY


def texts(file):
    return [text.strip() for text in re.findall(r"<!-- (.*?) -->", Path(file).read_text())]


def test_the_command_chooses_orders_and_names_what_is_drawn():
    for method, score in (("dqn", 3), ("ppo", 1), ("sac", 2)):
        make_runs("runs", [score, score + 0.1], method=method)
    [usual] = outrider.report("runs", out="usual.svg")["files"]
    assert {"training return", "environment steps", "dqn"} <= set(texts(usual))
    flags = ["--methods", "sac=Ours (k=1)", "ppo", "--ylabel", "Score", "--xlabel", "Frames", "--size", "4", "2"]
    assert main(["report", "runs", "--out", "chosen.svg", *flags]) == 0
    assert texts("chosen.svg")[-2:] == ["Ours (k=1)", "ppo"] and {"Score", "Frames"} < set(texts("chosen.svg"))
    assert "dqn" not in texts("chosen.svg") and 'width="288pt" height="144pt"' in Path("chosen.svg").read_text()
    with pytest.raises(outrider.InputError, match="Did you mean 'sac'"):
        outrider.report("runs", out="chosen.svg", methods="sacc")
    with pytest.raises(outrider.InputError, match="is for a figure"):
        outrider.report("runs", smooth=0.1)


def test_a_study_file_chooses_too_and_a_slip_in_it_costs_no_training():
    study = {"methods": ["ppo"], "preset": "smoke", "envs": ["CartPole-v1", "Acrobot-v1"], "seeds": 1, "settings": TINY}
    with pytest.raises(outrider.InputError, match="names the task 'Acrobat'"):
        outrider.run_study(study, figure={"tasks": "Acrobat"})
    assert not Path("runs").exists()
    figure = {"methods": {"ppo": "Plain PPO"}, "tasks": ["Acrobot-v1=Swing up"]}
    outrider.run_study(study, figure=figure, out="study", workers=1, quiet=True)
    outrider.report("study", out="curves.svg", curve="time/cpu_seconds")
    assert {"Plain PPO", "Swing up"} < set(texts("curves.svg")) and "CartPole-v1" not in texts("curves.svg")


def test_smoothing_takes_out_noise_and_neither_lags_nor_bends_a_line():
    x = np.arange(101.0)
    assert np.allclose(curves._smoothed(x, 2 * x, 0.3), 2 * x)
    assert np.ptp(curves._smoothed(x, x % 2, 0.2)[10:-10]) < 0.05


def test_the_stronger_method_is_named_first():
    make_runs("runs", [5, 6, 7], method="dqn")
    make_runs("runs", [1, 2, 3])
    [comparison] = outrider.report("runs")["comparisons"]
    assert (comparison["method"], comparison["over"], comparison["probability"]["value"]) == ("dqn", "ppo", 1)


def test_every_line_but_the_first_has_gaps_of_its_own():
    dashes = [style.stroke(index)[1] for index in range(6)]
    assert len(set(dashes)) == 6 and all(dashes[1:])
