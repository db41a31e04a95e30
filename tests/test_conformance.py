"""What every method promises, checked on its `smoke` preset. A method is tested here by being registered."""

import json
from pathlib import Path

import pytest

import outrider
from outrider import registry
from outrider.runtime.folder import RunFolder
from outrider.study.plan import RUN_ENTRIES
from tests.support import assert_same_run, in_new_process, kill_after, record, same_weights, smoke

COMMON_RESULTS = {*RUN_ENTRIES, "method", "env", "folder", "warnings"}
ENOUGH_STEPS = {"rnd": 5120, "dqn": 1200, "sac": 600, "amago": 1000, "skipper": 1000, "leap": 1000}


@pytest.mark.parametrize("method", registry.METHODS)
def test_seeds_kills_evaluation_and_the_saved_policy(method):
    settings = smoke(method) | {"checkpoint.seconds": 0}
    if method in ENOUGH_STEPS:
        settings["steps"] = ENOUGH_STEPS[method]
    unbroken = outrider.train(method, out="unbroken", quiet=True, **settings)

    command = ["train", method, *(f"--{name}={value}" for name, value in settings.items())]
    kill_after(1, "killed", *command)
    in_new_process(*command, "--out", "killed").join()
    assert_same_run("killed", "unbroken")
    assert all(resume["exact"] for resume in record("killed")["resumes"])
    assert json.loads(Path("killed/result.json").read_text())["updates"] == unbroken["updates"] > 0

    # The policy that the other process saved, acting in this one.
    scored = outrider.evaluate("killed", env=unbroken["env"])["eval"]["test"]
    assert scored["return_mean"] == unbroken["eval"]["test"]["return_mean"]
    assert scored["length_mean"] == unbroken["eval"]["test"]["length_mean"]

    assert Path("unbroken/checkpoints/best.safetensors").exists(), "smoke must validate"
    outrider.train(method, out="unvalidated", quiet=True, **settings | {"eval.every": 0, "checkpoint.seconds": 60})
    assert same_weights("unvalidated", "unbroken")

    assert unbroken.keys() - COMMON_RESULTS <= set(registry.find(method).reports), "a study would refuse these scores"
    RunFolder(Path("killed")).clear()
    left = [path.name for path in Path("killed").rglob("*") if path.is_file()]
    assert set(left) <= {"run.json", ".lock"}, "list what the method writes in runtime/entries.py"
