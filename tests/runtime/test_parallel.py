"""Two ranks on gloo, started by torchrun."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import outrider
from outrider.core import ranks
from outrider.runtime import parallel
from tests.support import assert_same_run, checkpoints, record, rows, same_arrays


def torchrun(folder, *arguments):
    command = [sys.executable, Path(__file__).with_name("torchrun_on_loopback.py"), *arguments]
    no_dns = os.environ | {"RES_OPTIONS": "attempts:0"}  # torch's store asks for the name even of a loopback address
    return subprocess.run(command, cwd=folder, env=no_dns, capture_output=True, text=True, timeout=600)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    ended = torchrun(folder, Path(__file__).with_name("two_ranks.py"))
    assert checkpoints(folder / "killed"), ended.stderr
    return folder


def findings(folder, name, attempt=0):
    return [json.loads((folder / f"rank-{rank}.json").read_text())[name][attempt] for rank in (0, 1)]


@pytest.mark.parametrize("name", ["cartpole", "rnd", "amago", "finetune"])
def test_ranks_learn_from_their_own_data_and_agree_after_every_update(folder, name):
    first, second = findings(folder, name)
    assert len(set(first["weights"])) >= first["result"]["updates"] >= 20, first["result"]
    for kind in ("weights", "policy", "result", *(["statistics"] if name != "amago" else [])):
        assert first[kind] == second[kind]
    assert not set(first["losses"]) & set(second["losses"])


def test_two_ranks_learn_cartpole(folder):
    assert findings(folder, "cartpole")[0]["result"]["eval"]["test"]["return_mean"] > 200


def test_rank_0_writes_and_steps_are_summed(folder):
    assert [row["env_steps"] for row in rows(folder / "rnd")] == [256, 512, 768, 1024]
    assert [path.name for path in (folder / "rnd/ranks/1").iterdir()] == ["checkpoints"]
    assert outrider.evaluate(folder / "rnd")["eval"] == findings(folder, "rnd")[0]["result"]["eval"]


def test_refusals_reach_every_rank(folder):
    refusals = (("dqn", 0, "InputError", "cannot share a run"), ("rnd", 1, "OtherSettings", "other settings"))
    for name, attempt, of_rank_zero, message in refusals:
        for found, error in zip(findings(folder, name, attempt), (of_rank_zero, "InputError"), strict=True):
            assert (found["result"]["error"], message in found["result"]["message"]) == (error, True)
    assert not (folder / "dqn").exists()


def test_a_stage_is_shared_too(folder):
    for found in findings(folder, "pipeline"):
        assert (found["result"]["inner"], found["result"]["loaded"]) == (64, True)


def test_a_file_that_only_another_rank_reads_is_an_input(folder):
    assert "opened file second-rank.txt" in record(folder / "pipeline")["inputs"]["method"]


def test_a_signal_to_one_rank_stops_both_and_they_resume_from_a_common_checkpoint(folder):
    assert [found["result"]["error"] for found in findings(folder, "signalled")] == ["Interrupted"] * 2
    assert record(folder / "signalled")["resumes"] == [{"env_steps": 256, "exact": True}]
    assert_same_run(folder / "signalled", folder / "rnd")


def test_a_killed_rank_resumes_exactly_and_only_with_as_many_ranks(folder):
    with pytest.raises(outrider.InputError, match="under torchrun with 2 ranks"):
        outrider.resume(folder / "killed")
    ended = torchrun(folder, "-m", "outrider", "resume", "killed", "--json")
    assert json.loads(ended.stdout)["env_steps"] == 1024, ended.stderr
    assert record(folder / "killed")["resumes"] == [{"env_steps": 256, "exact": True}]
    assert_same_run(folder / "killed", folder / "rnd")
    assert same_arrays(*(checkpoints(folder / name / "ranks/1")[-1] for name in ("killed", "rnd")))


def test_rows_pool_by_what_they_count(monkeypatch):
    ours = {"env_steps": 8, "episode/count": 2, "episode/best_return": 1, "loss/total": 1, "time/wall_seconds": 3}
    theirs = {name: value * 3 for name, value in ours.items()} | {"env_steps": 8, "episode/success": 1}
    monkeypatch.setattr(ranks, "world_size", lambda: 2)
    monkeypatch.setattr(ranks, "exchange", lambda row: [row, theirs])
    changed = {"episode/count": 8, "episode/best_return": 3, "loss/total": 2, "episode/success": 1}
    assert parallel.pooled(ours) == ours | changed
