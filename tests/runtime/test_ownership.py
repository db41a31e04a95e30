"""Outrider removes or replaces only what it wrote."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import outrider
from outrider.runtime import entries
from outrider.runtime.folder import RunFolder
from tests.support import TINY, contents, record, tiny, world
from tests.worlds import Saying

STUDY = {"methods": ["ppo"], "presets": ["smoke"], "seeds": 1}


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize(
    "files",
    [
        {".env": "K=1", ".git/HEAD": "main", ".lock": "theirs", ".notes.partial": "draft", ".a.1.partial": "draft"},
        {"run.json": '{"tool": "other"}', "config.toml": "x = 1", "checkpoints/model.pt": "weights"},
        {"run.json": "[]", "study.json": '{"format": 1}', "policy.safetensors": "weights"},
        {"run.json": "not JSON", "study.json": "not JSON"},
    ],
    ids=["hidden", "another tool's", "a list", "text"],
)
def test_a_refusal_leaves_the_users_folder_as_it_was(files):
    write(files)
    before = contents(".")
    with pytest.raises(outrider.InputError):
        tiny(env="CartPol-v1", out=".")
    if "study.json" in files:
        with pytest.raises(outrider.InputError, match="did not write"):
            outrider.run_study(STUDY, out=".", quiet=True)
    assert contents(".") == before


def test_clearing_a_run_spares_the_users_files_wherever_they_lie():
    tiny(out="run", record=True)
    theirs = ["notes.md", "checkpoints/mine.safetensors", "checkpoints/chunks/mine.safetensors", "videos/mine.mp4"]
    theirs += ["dataset/mine.npy", "stages/mine/notes.md", "pictures/.mine.png.1.partial"]
    write({f"run/{name}": "mine" for name in theirs})
    tiny(out="run", record=True, steps=32)
    RunFolder("run").clear()
    assert contents("run").keys() == {*theirs, ".lock", "run.json"}


def test_a_run_whose_checkpoints_are_gone_is_not_extended():
    result = tiny(out="run")
    shutil.rmtree("run/checkpoints")
    before = contents("run")
    with pytest.raises(outrider.InputError, match="checkpoints are gone"):
        tiny(out="run", steps=32)
    assert contents("run") == before and tiny(out="run") == result


def test_a_refused_extension_leaves_the_run_finished(monkeypatch):
    tiny(out="run")
    before = contents("run")

    def refuse(*arguments, **options):
        raise outrider.InputError("Not today.")

    monkeypatch.setattr("outrider.training.envs.make_envs", refuse)
    with pytest.raises(outrider.InputError, match="Not today"):
        tiny(out="run", steps=32)
    assert contents("run") == before and outrider.report("run")["table"][0]["runs"] == 1


def test_a_run_that_failed_before_saving_gives_way_to_the_corrected_command():
    def make(pay):
        return Saying(pay=1 / pay)

    with pytest.raises(ZeroDivisionError):
        tiny(env=make, out="run", **{"env.kwargs.pay": 0})
    assert record("run")["status"] == "failed"
    write({"run/notes.md": "mine"})
    assert tiny(env=make, out="run", **{"env.kwargs.pay": 1})["eval"]["test"]["return_mean"] == 5
    assert Path("run/notes.md").exists() and not record("run")["resumes"]


def test_the_lock_is_closed_before_a_new_folder_is_taken_back(monkeypatch):
    """On NFS, an open file that is removed stays in its folder under another name."""
    opened, was_closed = [], []
    open_file, unlink = Path.open, Path.unlink

    def remember(path, *arguments, **options):
        file = open_file(path, *arguments, **options)
        opened.extend([file] * (path.name == ".lock"))
        return file

    def check(path, **options):
        was_closed.extend([opened[-1].closed] * (path.name == ".lock"))
        unlink(path, **options)

    monkeypatch.setattr(Path, "open", remember)
    monkeypatch.setattr(Path, "unlink", check)
    with pytest.raises(outrider.InputError):
        tiny(env="CartPol-v1", out="run")
    assert was_closed == [True] and not Path("run").exists()


class Filmed(Saying):
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode

    def render(self):
        return np.full((16, 16, 3), self.np_random.integers(256), np.uint8)


def test_no_video_replaces_another():
    settings = {"env": Filmed, "out": "run", "eval.videos": 1}
    assert tiny(**settings)["video"] == "videos/test.mp4"
    first, second, again = (outrider.evaluate("run", env=Filmed, video=True, seed=seed)["video"] for seed in (1, 2, 1))
    assert first == again != second
    before = contents("run/videos")
    assert tiny(**settings, steps=64)["video"] == "videos/test-2.mp4"
    assert contents("run/videos").items() > before.items()
    assert all(entries.is_ours(f"videos/{name}") for name in contents("run/videos"))


@pytest.mark.parametrize("form", ["html", "csv", "md", "tex", "pdf", "svg", "png"])
def test_a_report_replaces_an_earlier_report_and_nothing_else(form):
    tiny(env=world("Saying"), out="run")
    for _ in range(2):
        outrider.report("run", out=f"report.{form}")
    write({f"mine.{form}": "mine"})
    with pytest.raises(outrider.InputError, match="is no report"):
        outrider.report("run", out=f"mine.{form}")
    assert Path(f"mine.{form}").read_text() == "mine"


def test_a_study_leaves_a_table_of_the_users_own():
    settings = {name: value for name, value in TINY.items() if name not in ("preset", "quiet")}
    folder = Path(tiny()["folder"])
    write({"study/study.json": json.dumps({"format": 1, "options": {}, "runs": []}), "study/table.md": "mine"})
    shutil.copytree(folder, Path("study/runs", folder.name))
    result = outrider.run_study(STUDY, settings=settings, out="study", quiet=True)
    assert Path("study/table.md").read_text() == "mine" and "left as it is" in result["warnings"][-1]
