"""`--dry-run`. Its clock is made up here, so that nothing depends on the machine's speed."""

import json
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

import outrider
from outrider.cli.main import main
from outrider.runtime import rehearsal
from outrider.runtime.execution import rehearse
from outrider.runtime.settings import RunConfig
from outrider.study.board import LiveTable
from outrider.study.folder import Member, StudyFolder
from tests.study.folders import make_run
from tests.support import smoke, tiny


@pytest.fixture
def _hasty(monkeypatch):
    monkeypatch.setattr(rehearsal, "_STRETCH_SECONDS", 0)


def test_a_cheap_warm_up_and_a_slow_first_update_do_not_pass_for_the_rest(monkeypatch):
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(rehearsal, "time", clock)

    def work(config, run):
        has_compiled = False
        for _ in run.iterations(config.steps):
            is_learning = run.env_steps >= 60_000
            clock.now += 0.1 + 30 * (not has_compiled) if is_learning else 0.01
            has_compiled |= is_learning
            run.count(100)
        return {}

    _, skipped = rehearse("mine", RunConfig(steps=1_000_000), work)
    assert clock.now < 40 and clock.now + skipped.seconds == pytest.approx(6 + 30 + 940, rel=0.05)


@pytest.mark.usefixtures("_hasty")
def test_it_foresees_a_full_replay_and_leaves_nothing(monkeypatch, tmp_path, capfd):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    command = [
        "train",
        "dqn",
        "--preset=smoke",
        "--steps=1e7",
        "--eval.episodes=1",
        "--compile=false",
        "--dry-run",
        "--json",
    ]
    costs = []
    for capacity in (1e4, 4e6):
        assert main([*command, f"--replay.capacity={capacity}"]) == 0
        costs.append(json.loads(capfd.readouterr().out))
    step_bytes = 34 + 2 * 8  # each of two checkpoints has its own copy of the priorities
    assert costs[1]["disk_bytes"] - costs[0]["disk_bytes"] == pytest.approx(4e6 * step_bytes, rel=0.1)
    assert costs[1]["peak_memory_bytes"] - costs[0]["peak_memory_bytes"] > 1e8
    assert not list(tmp_path.glob("**/*.safetensors")) and not Path("runs").exists()


@pytest.mark.usefixtures("_hasty")
@pytest.mark.parametrize("method", ["amago", "borel", "varibad", "leap", "subgoals", "finetune", "deckard"])
def test_loops_and_pipelines_can_be_rehearsed(method):
    cost = outrider.dry_run(method, **smoke(method))
    assert min(cost["wall_seconds"], cost["disk_bytes"]) > 0 and not list(Path().iterdir())


def test_a_study_adds_up_the_runs_that_it_lacks(capfd):
    Path("mine.toml").write_text('methods = ["ppo"]\npreset = "smoke"\nseeds = 3\nsteps = 1\n')
    assert main(["study", "mine.toml", "--dry-run", "--workers=1", "--json", "--eval.episodes=1"]) == 0
    cost = json.loads(capfd.readouterr().out)
    [kind] = cost["kinds"]
    assert (kind["runs"], cost["disk_bytes"]) == (3, 3 * kind["disk_bytes"]) and len(list(Path().iterdir())) == 1


def test_a_result_records_its_peak_of_memory():
    assert 1e8 < tiny()["peak_memory_bytes"] < 1e11


def test_the_time_left_follows_the_cost_of_each_task():
    members = [
        Member(f"{task}{seed}", "ppo", task, "ppo", seed, 2000) for seed in range(4) for task in ("cheap", "dear")
    ]

    def summary(*finished):
        for name, seconds in finished:
            make_run(f"study/runs/{name}", 0)
            result = Path(f"study/runs/{name}/result.json")
            result.write_text(json.dumps(json.loads(result.read_text()) | {"wall_seconds": seconds}))
        waiting = [member for member in members if not Path("study/runs", member.folder).exists()]
        return LiveTable(StudyFolder("study"), members, waiting, quiet=True)._summary()

    assert summary(("cheap0", 2)).endswith("at least 0:00:06 left")
    assert summary(("dear0", 600), ("cheap1", 2), ("cheap2", 2)).endswith("about 0:30:02 left")
