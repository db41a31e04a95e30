"""A result belongs to the code and the files that made it."""

import itertools
import json
import shutil
from functools import partial
from pathlib import Path

import gymnasium as gym
import pytest

import outrider
from outrider import datasets
from outrider.cli.main import main
from tests.support import TINY, assert_same_run, contents, on_test_split, record, tiny
from tests.worlds import Saying

PROJECT = {
    "my_env.py": (
        "from tests.worlds import Saying\nfrom rules import pay\n\n"
        "def make(bonus='bonus.txt'):\n    return Saying(pay=pay.value() + float(open(bonus).read()) + 0)\n"
    ),
    "rules/__init__.py": "",
    "rules/pay.py": "from .base import BASE\n\ndef value():\n    return BASE\n",
    "rules/base.py": "BASE = 1\n",
    "bonus.txt": "0",
}
MINE = {"env": "my_env.py:make", "out": "run"}
OFFLINE = {"preset": "smoke", "steps": 1, "quiet": True, "eval.episodes": 1, "log.tensorboard": False}


def write_project(folder="."):
    for name, text in PROJECT.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def score(**settings):
    return on_test_split(tiny(**settings))["return_mean"]


@pytest.mark.parametrize("env", ["my_env.py:make", "my_env:make"])
@pytest.mark.parametrize(
    ("name", "old", "new"), [("my_env.py", "+ 0", "+ 1"), ("rules/base.py", "1", "2"), ("bonus.txt", "0", "1")]
)
def test_an_edit_is_named_and_a_restart_trains_on_it_and_keeps_the_old_run(env, name, old, new):
    write_project()
    assert score(env=env, out="run") == 5
    before = contents("run")
    edit(name, old, new)
    for steps in (16, 32):
        with pytest.raises(outrider.InputError, match=rf"the file {name} \(env.id\).*restart.*continue"):
            tiny(env=env, out="run", steps=steps)
    assert contents("run") == before
    assert score(env=env, out="run", changed_inputs="restart") == score(env=env, out="run") == 10
    assert contents("run/earlier/1").items() >= {(n, c) for n, c in before.items() if n != ".lock"}
    assert not record("run")["resumes"]


@pytest.mark.parametrize("moved", range(7))
def test_a_restart_that_is_cut_off_while_it_moves_the_old_run_loses_nothing(moved, monkeypatch):
    write_project()
    tiny(**MINE)
    old = contents("run")
    edit("my_env.py", "+ 0", "+ 1")
    calls = itertools.count()

    def move_until_cut_off(source, target):
        if next(calls) == moved:
            Path("run/earlier/1/.run.json.7.partial").touch()  # as a kill would leave it
            raise KeyboardInterrupt
        source.rename(target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "move", move_until_cut_off)
        tiny(**MINE, changed_inputs="restart")
        raise KeyboardInterrupt  # it had fewer files than that
    assert score(**MINE, changed_inputs="restart") == 10
    kept = contents("run/earlier/1")
    assert {name for name in old if old[name] != kept.get(name)} == {".lock"}
    assert kept.keys() <= old.keys()
    assert not Path("run/earlier/2").exists()


@pytest.mark.parametrize("steps", [16, 32])
def test_continuing_knowingly_is_not_exact_and_is_tested_again(steps):
    write_project()
    tiny(**MINE)
    edit("rules/base.py", "1", "2")
    result = outrider.resume("run", env=MINE["env"], steps=steps, changed_inputs="continue", quiet=True)
    assert on_test_split(result)["return_mean"] == 10 and "rules/base.py" in result["warnings"][0]
    [resume] = record("run")["resumes"]
    assert not resume["exact"] and "rules/base.py" in resume["reason"]
    assert tiny(**MINE, steps=steps) == result


def test_comments_layout_and_what_only_a_script_runs_are_no_change():
    write_project()
    tiny(**MINE)
    edit("my_env.py", "def make(bonus='bonus.txt'):\n", '# A remark.\ndef make( bonus = "bonus.txt" ):\n    "Words."\n')
    edit("rules/base.py", "1\n", "1  # one\r\nif __name__ == '__main__':\n    print(BASE)\n")
    tiny(**MINE, steps=32)
    assert record("run")["resumes"] == [{"env_steps": 16, "exact": True}]


def test_a_run_without_digests_goes_on_as_it_always_did():
    write_project()
    tiny(**MINE)
    Path("run/run.json").write_text(
        json.dumps({k: v for k, v in record("run").items() if k not in ("inputs", "directory")})
    )
    edit("rules/base.py", "1", "2")
    assert (score(**MINE), score(**MINE, steps=32)) == (5, 10) and "inputs" not in record("run")


def test_two_projects_with_modules_of_one_name_do_not_pass_for_each_other(monkeypatch):
    for folder, base in (("one", "1"), ("other", "3")):
        write_project(folder)
        edit(f"{folder}/rules/base.py", "1", base)
    Path("bonus.txt").write_text("0")
    assert [score(env=f"{folder}/my_env.py:make") for folder in ("one", "other")] == [5, 15]


def test_a_log_or_a_counter_that_the_environment_keeps_is_no_input():
    made = []

    def make():
        made.append(1)
        with Path("log.txt").open("a") as log:
            log.write("made\n")
        return Saying()

    Path("log.txt").touch()
    tiny(env=make, out="run")
    tiny(env=make, out="run", steps=32)
    assert record("run")["resumes"][0]["exact"]


@pytest.mark.parametrize(
    ("cell", "old", "new"),
    [
        ("def make():\n    return Saying(pay=1)", "1", "2"),
        ("kw = {'pay': 1}\nmake = lambda: Saying(**kw)", "1", "2"),
        ("def pay():\n    return 1\ndef make():\n    return Saying(pay=pay())", "1", "2"),
        ("class make(Saying):\n    PAY = 1\n    def __init__(self):\n        super().__init__(pay=self.PAY)", "1", "2"),
        ("table = np.full(2000, 1.0)\ntable[999] = 1\nmake = lambda: Saying(pay=table[999])", "] = 1", "] = 2"),
    ],
    ids=["function", "keywords", "helper", "class", "array"],
)
def test_what_a_notebook_redefines_gets_a_folder_of_its_own(cell, old, new):
    def run(text, **settings):
        notebook = {"__name__": "__main__"}
        exec(f"import numpy as np\nfrom tests.worlds import Saying\n{text}", notebook)
        return tiny(env=notebook["make"], **settings)

    first, second, again = run(cell), run(cell.replace(old, new)), run(f"# A remark.\n\n{cell}")
    assert [on_test_split(result)["return_mean"] for result in (first, second)] == [5, 10] and again == first
    with pytest.raises(outrider.InputError, match=r"have changed|other settings"):
        run(cell.replace(old, new), out=first["folder"])


def test_an_id_that_the_caller_registers_again_is_noticed(monkeypatch):
    for pay in (1, 2):
        spec = gym.envs.registration.EnvSpec("Mine-v0", partial(Saying), kwargs={"pay": pay})
        monkeypatch.setitem(gym.registry, "Mine-v0", spec)
        assert score(env="Mine-v0") == 5 * pay


def test_an_edited_task_file_is_a_change_and_a_comment_in_it_is_not():
    settings = {"env": "outrider/Inventory-v0", "env.task.spec": "task.yaml", "out": "run"}
    Path("task.yaml").write_text("reward_specs: {item_rewards: {reed: {reward: 1}}}\nterminal_specs: {max_steps: 9}\n")
    result = tiny(**settings)
    edit("task.yaml", "\nterminal", "  # a remark\nterminal")
    assert tiny(**settings) == result
    edit("task.yaml", "reward: 1", "reward: 2")
    with pytest.raises(outrider.InputError, match=r"task\.yaml \(env\.task\.spec\)"):
        tiny(**settings)


def test_a_replaced_dataset_is_refused_or_continued_on_with_other_priorities():
    settings = OFFLINE | {"dataset": "data", "out": "run", "replay.prioritised": True}
    datasets.record("random", "data", env="CartPole-v1", episodes=2)
    outrider.train("dqn", **settings)
    shutil.rmtree("data")
    datasets.record("random", "data", env="CartPole-v1", episodes=3)
    with pytest.raises(outrider.InputError, match=r"the file data \(dataset\)"):
        outrider.train("dqn", **settings)
    assert outrider.train("dqn", **settings | {"steps": 101, "changed_inputs": "continue"})["updates"] == 200
    assert not record("run")["resumes"][0]["exact"]


@pytest.mark.parametrize("stored", ["my_env.py:make", "my_env:make"])
def test_a_run_on_the_users_file_goes_on_from_another_folder(stored, monkeypatch, capsys):
    write_project("project")
    monkeypatch.chdir("project")
    settings = {"env": stored, "env.kwargs.bonus": "bonus.txt", "log.every": 16}
    tiny(**settings, out="../whole", steps=48)
    tiny(**settings, out="../run")
    monkeypatch.chdir("..")
    assert main(["resume", "run"]) == 2
    assert f"--env {Path.cwd()}/project/my_env.py:make" in capsys.readouterr().err
    assert main(["resume", "run", "--env", "project/my_env.py:make", "--steps", "32"]) == 0
    tiny(**settings | {"env": "project/my_env.py:make", "env.kwargs.bonus": "project/bonus.txt"}, out="run", steps=48)
    assert_same_run("run", "whole")
    assert [resume["exact"] for resume in record("run")["resumes"]] == [True, True]
    assert Path("run/config.toml").read_text() == Path("whole/config.toml").read_text()


def test_a_run_on_a_dataset_goes_on_from_another_folder(monkeypatch):
    datasets.record("random", "project/data", env="CartPole-v1", episodes=2)
    monkeypatch.chdir("project")
    outrider.train("bc", dataset="data", out="run", **OFFLINE)
    monkeypatch.chdir("..")
    assert outrider.resume("project/run", steps=101, quiet=True)["updates"] == 200
    assert outrider.train("bc", dataset="project/data", out="project/run", **OFFLINE | {"steps": 201})["updates"] == 300


def test_a_report_does_not_pool_two_versions_of_an_environment():
    write_project()
    for seed in range(4):
        if seed == 2:
            edit("rules/base.py", "1", "2")
        tiny(env=MINE["env"], seed=seed)
    report = outrider.report("runs")
    rows = [(row["task"], row["runs"], row["mean"]) for row in report["table"][:2]]
    assert rows == [("my_env.py:make (version 1)", 2, 5), ("my_env.py:make (version 2)", 2, 10)]
    assert "rules/base.py" in report["warnings"][0]


def test_a_study_keeps_to_one_budget_one_version_and_a_score_that_its_runs_have(monkeypatch):
    write_project()
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=":")
    settings = {name: value for name, value in TINY.items() if name not in ("preset", "quiet", "steps")}
    design = {"methods": ["ppo"], "presets": ["smoke"], "envs": [MINE["env"]], "settings": settings}
    study = partial(outrider.run_study, design, workers=1, quiet=True)
    with pytest.raises(outrider.InputError, match="Did you mean 'return_mean'"):
        study(score="retrun_mean")
    assert not Path("runs").exists()
    with pytest.raises(outrider.InputError, match="No finished run has a score 'success_rate'"):
        study(score="success_rate", seeds=50, steps=32)
    assert 0 < len(list(Path("runs/study/runs").iterdir())) < 50

    [row] = study(seeds=2, steps=16)["table"]
    assert (row["runs"], row["env_steps"]) == (2, 16)
    edit("rules/base.py", "1", "2")
    with pytest.raises(outrider.InputError, match=r"rules/base\.py"):
        study(seeds=3, steps=16)
    [row] = study(seeds=3, steps=16, settings={"changed_inputs": "restart"})["table"]
    assert (row["runs"], row["mean"]) == (3, 10)
