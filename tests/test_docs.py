"""The manual's examples run, and its links lead somewhere."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

import outrider
from outrider import parts, registry
from outrider.cli.flags import read_settings
from outrider.cli.main import build_parser, main
from outrider.study.baselines import suites
from tests import reference
from tests.support import assert_same_run

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)
    return [text for kind, text in found if kind == language]


def commands(page):
    """Those in its blocks, but for synopses."""
    lines = re.findall(r"^outrider [^[\n]*$", page.read_text().replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(line.replace(" &", ""), comments=True) for line in lines]


@pytest.mark.parametrize("number", range(3))
def test_the_api_examples_run(number):
    exec(blocks("api.md", "python")[number], {"__name__": "example"})
    assert len(list(Path("runs").glob("*/result.json"))) == 1


def test_the_example_method_trains_resumes_and_is_scored():
    method = f"{ROOT}/examples/a2c.py:METHOD"
    for folder, steps in (("whole", 1024), ("parts", 512), ("parts", 1024)):
        outrider.train(method, env="CartPole-v1", steps=steps, out=folder, log={"every": 512}, eval={"episodes": 2})
    assert_same_run("whole", "parts")
    assert (main(["eval", "whole"]), main(["eval", "whole", "--trust", method])) == (2, 0)
    assert len((ROOT / "examples" / "a2c.py").read_text().splitlines()) < 100


def test_the_api_page_names_everything_public():
    page = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in outrider.__all__ + parts.__all__ if not re.search(rf"`{name}[`(.]", page)] == []
    assert all(getattr(outrider, name) for name in outrider.__all__)


def test_the_example_environment_is_learnt(capfd):
    Path("corridor.py").write_text(blocks("environments.md", "python")[0])
    assert main(shlex.split(blocks("environments.md", "")[0])[1:]) == 0
    assert float(re.search(r"test:.*success ([\d.]+)", capfd.readouterr().out)[1]) > 0.9  # random play: 0.3


def test_the_example_family_of_environments_trains_and_its_agent_plays(monkeypatch):
    family, player, registered = blocks("trials.md", "python")
    Path("arms.py").write_text(family)
    monkeypatch.syspath_prepend(Path.cwd())
    [command] = [line for line in commands(ROOT / "docs" / "trials.md") if "arms.py:family" in line]
    assert main([*command[1:], "--steps=1024", "--eval.episodes=8", "--out=runs/FOLDER"]) == 0
    exec(player, names := {})
    exec(registered, names)
    assert names["info"]["attempt"] == 7 and names["env"].reset(seed=0)[0].shape == (4,)


def test_the_example_milestones_are_trained_on():
    Path("milestones.py").write_text(blocks("methods/subgoals.md", "python")[0])
    [command] = [line for line in commands(ROOT / "docs/methods/subgoals.md") if "milestones.py:GOALS" in line]
    assert main([*command[1:], "--steps=300", "--eval.episodes=1", "--out=run"]) == 0
    assert [goal["name"] for goal in json.loads(Path("run/result.json").read_text())["subgoals"]] == [
        "key",
        "door",
        "goal",
    ]


def test_the_example_study_runs():
    exec(blocks("studies.md", "python")[0], {})
    assert Path("table.tex").stat().st_size and Path("curves.pdf").stat().st_size


def test_the_tutorial_runs_shrunk(monkeypatch, capfd):
    environment, player = blocks("tutorial.md", "python")
    Path("ferry.py").write_text(environment)
    Path("ferry.toml").write_text("confirm = 1\n" + blocks("tutorial.md", "toml")[0])
    shrunk = ["--steps=256", "--eval.episodes=2", "--eval.validation_episodes=2", "--compile=false"]
    added = {"train": shrunk, "search": [*shrunk, "--candidates=1", "--seeds=1", "--workers=1"]}
    for _, command, *words in commands(ROOT / "docs/tutorial.md"):
        assert main([command, *words, *added.get(command, [])]) == 0
    monkeypatch.syspath_prepend(Path.cwd())
    exec(player, {})
    assert capfd.readouterr().out.split()[-1] in ("arrived", "adrift")


def test_the_walk_through_a_changed_loss_runs_shrunk():
    Path("dual_clip.py").write_text(blocks("changing.md", "python")[0])
    Path("dual_clip.toml").write_text(blocks("changing.md", "toml")[0].replace("seeds = 5", "seeds = 1"))
    shrunk = ["--steps=1", "--eval.episodes=1", "--eval.max_steps=9", "--ppo.epochs=1"]
    added = {"train": shrunk, "study": [*shrunk, "--workers=1"]}
    for _, command, *words in commands(ROOT / "docs/changing.md"):
        assert main([command, *words, *added.get(command, [])]) == 0


def test_the_exported_policy_plays_as_the_manual_says():
    run = outrider.train("ppo", preset="smoke", steps=1, net={"memory": "gru"}, eval={"episodes": 1})
    outrider.export(run["folder"], "policy.onnx")
    exec(blocks("export.md", "python")[0], names := {})
    assert names["done"] and any(value.any() for name, value in names["inputs"].items() if name.startswith("state."))


def test_the_examples_beside_other_libraries_run():
    bonus, scored, teacher = blocks("other-libraries.md", "python")
    exec(bonus, {})
    exec(scored, {})
    Path("teacher.py").write_text(teacher)
    for command in commands(ROOT / "docs/other-libraries.md"):
        assert main([*command[1:], "--episodes=2"]) == 0


def test_the_page_of_settings_is_that_of_the_code():
    assert reference.SETTINGS.read_text() == reference.settings_page(), "python -m tests.reference"
    for page in ROOT.glob("docs/methods/*.md"):
        assert page.read_text() == reference.with_main_settings(page), "python -m tests.reference"


def test_a_metric_that_the_manual_lacks_is_noticed():
    assert reference.unexplained(["loss/total", "time/acting_seconds", "loss/new"]) == ["loss/new"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_functions_that_a_page_names_are_where_it_says(page):
    for name, target in re.findall(r"\[`([\w.]+)`\]\((\.\./\.\./src/[^)]+)\)", page.read_text()):
        for part in name.split("."):
            assert re.search(rf"(def|class) {part}\b", (page.parent / target).read_text()), name


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.name not in ("tutorial.md", "changing.md")], ids=lambda page: page.name
)
def test_every_command_has_flags_settings_and_presets_that_exist(page):
    shutil.copytree(ROOT / "examples", "examples")  # a small preset opens the files that a command names
    for command in commands(page):
        options, rest = build_parser().parse_known_args(command[1:])
        if command[1] == "train":
            method = f"{ROOT}/{options.method}" if ":" in options.method else options.method
            settings = read_settings(rest)
            if "state_space" in settings:  # it is checked against the environment that it was written for
                settings["env"] = options.env
            assert registry.configure(method, options.preset, None, settings)
        elif command[1] in ("study", "search"):
            assert (ROOT / options.file).exists() or options.file in suites()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_example_compiled_task_is_learnt(capfd):
    Path("walk.py").write_text(blocks("speed.md", "python")[0])
    assert main(shlex.split(blocks("speed.md", "")[0])[1:]) == 0
    assert float(re.search(r"test: return (\S+)", capfd.readouterr().out)[1]) > -30  # random play: -55
