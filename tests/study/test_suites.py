"""The suites of the package, and the report's table of their baselines."""

import json
from pathlib import Path

import gymnasium
import pytest

import outrider
from outrider.cli.main import main
from outrider.core.config_files import read_table
from outrider.study.baselines import Baselines, Column, read_baselines, suites
from outrider.study.report.beside_baselines import side_by_side
from outrider.study.report.signatures import is_replaceable
from tests.study.smoke import TINY, TINY_FLAGS

ROOT = Path(__file__).parents[2]
TASKS = ["popgym-RepeatPreviousEasy-v0", "popgym-CountRecallEasy-v0"]


def test_popgym_is_all_but_the_mazes_and_one_cartpole_and_every_task_has_a_stored_score():
    pytest.importorskip("popgym")
    registered = {name for name in gymnasium.registry if name.startswith("popgym-")}
    baselines = read_baselines("popgym")
    assert set(baselines.tasks) == {name for name in registered if "Labyrinth" not in name and "Velocity" not in name}
    easy = read_table(suites()["popgym-easy"])["envs"]
    assert easy == [name for name in baselines.tasks if "Easy" in name] and len(baselines.tuned) <= 8
    stored = {column.name: list(column.scores) for column in baselines.columns if "(stored)" in column.name}
    assert stored == {
        "ppo --net.memory linear (stored)": baselines.tasks,
        "amago (stored)": easy,
        "ppo --net.memory gru (stored)": easy,
    }
    assert all(column.scores.keys() <= set(baselines.tasks) for column in baselines.columns)


def test_every_task_of_exploration_has_a_stored_score_under_its_name():
    baselines = read_baselines("exploration")
    assert len(baselines.tasks) == 9 and set(baselines.tuned) <= set(baselines.tasks)
    assert list(baselines.columns[0].scores) == baselines.tasks


def test_a_mean_is_shown_only_for_a_method_that_has_all_of_its_tasks():
    published = [Column("part", {"a": 0.5, "b": 0.0}, 9e6), Column("paper", {}, 15e6, mean=0.63)]
    baselines = Baselines("return_mean", ["a", "b", "c"], ["a"], "", columns=published)
    runs = [
        {"task": task, "score": score, "steps": 100, "cpu_seconds": 2}
        for task, score in zip("aabc", [0, 1, -1, 2], strict=True)
    ]
    assert side_by_side([Column.of("mine", runs)], baselines, ["a", "b", "c"]).rows == [
        ["a *", "0.50", "0.50", ""],
        ["b", "-1.00", "0.00", ""],
        ["c", "2.00", "", ""],
        ["Mean of all 3 tasks", "0.50", "", "0.63"],
        ["Mean of the 2 without a star", "0.50", "", ""],
        ["Mean of the 2 of part", "-0.25", "0.25", ""],
        ["Steps for a task", "100", "9,000,000", "15,000,000"],
        ["CPU-seconds for a task", "2", "", ""],
    ]
    assert side_by_side([], baselines, ["a", "b"]).header == ["Task", "part"]


def test_a_task_with_more_seeds_weighs_no_more_in_a_budget():
    budgets = [("a", 1), ("a", 1), ("b", 3)]
    runs = [{"task": task, "score": 0, "steps": steps, "cpu_seconds": None} for task, steps in budgets]
    column = Column.of("mine", runs)
    assert (column.steps, column.cpu_seconds) == (2, None)


def test_a_suite_trains_only_the_users_method_and_reports_it_beside_the_stored_ones():
    pytest.importorskip("popgym")
    mine = {"name": "<mine>", "method": "ppo", "net.memory.kind": f"{ROOT}/examples/lstm.py:LSTM", **TINY}
    result = outrider.run_study(
        "popgym-easy",
        methods=[mine],
        envs=TASKS,
        settings={"steps": 64, "changed_inputs": "restart"},
        quiet=True,
        workers=1,
    )
    assert [(run["method"], run["seed"]) for run in result["runs"]] == [("<mine> --steps 64", 31)] * 2
    header, rows, _ = result["baselines"].values()
    assert header[1:3] == ["<mine> --steps 64", "ppo --net.memory linear (stored)"]
    assert float(rows[0][1]) == pytest.approx(result["runs"][0]["score"], abs=0.006) and float(rows[0][2]) > 0.9
    for name in ("report.html", "table.md"):
        text = Path("runs/popgym-easy", name).read_text()
        assert is_replaceable(Path("runs/popgym-easy", name))
        assert "(published)" in text and "<mine>" not in text.partition("<script")[0]


def test_methods_are_given_as_after_train(capsys):
    Path("s.toml").write_text('methods = ["dqn"]\nenvs = ["CartPole-v1"]\nseeds = 1')
    assert main(["study", "s.toml", "--methods", "ppo --preset smoke --ppo.lr 0.01", "--json", *TINY_FLAGS]) == 0
    [run] = json.loads(capsys.readouterr().out)["runs"]
    assert run["method"] == "ppo --preset smoke --ppo.lr 0.01"
    assert read_table(Path(run["folder"], "config.toml"))["ppo"]["lr"] == 0.01


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["popgim"], "Did you mean 'popgym'"),
        (["popgym", "--methods", "ppo 'x"], "takes a method and its flags"),
        (["popgym", "--methods", "ppo --net.memori gru"], "net.memory"),
    ],
)
def test_a_wrong_name_is_refused_before_any_training(words, message, capsys):
    assert main(["study", *words]) == 2
    assert message in capsys.readouterr().err and not Path("runs").exists()
