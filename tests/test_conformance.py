"""What every method promises, checked on its `smoke` preset. A method is tested here by being registered."""

import json
from pathlib import Path

import pytest

import outrider
from outrider import registry
from tests.support import assert_same_run, in_new_process, kill_after, record, same_weights, smoke, world
from tests.worlds import ACTION_SPACES, OBSERVATION_SPACES

SPACES = [{"observation": name} for name in OBSERVATION_SPACES] + [{"action": name} for name in ACTION_SPACES]
WITH_OWN_TEST_OF_SPACES = {"ppo", "rnd", "dqn", "sac", "amago"}
ENOUGH_STEPS = {"rnd": 5120, "dqn": 1200, "sac": 600, "amago": 1000, "skipper": 1000, "leap": 1000}
ONE_UPDATE = {"finetune": {"base.steps": 1, "ppo.rollout_steps": 8}}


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


@pytest.mark.parametrize("method", sorted(registry.METHODS.keys() - WITH_OWN_TEST_OF_SPACES))
def test_every_space_trains_or_is_refused_before_training(method):
    for number, kwargs in enumerate(SPACES):
        folder, env = Path(f"run{number}"), {"env": world("AnySpace"), "env.kwargs": kwargs}
        try:
            settings = smoke(method, **env) | env | {"steps": 1} | ONE_UPDATE.get(method, {})
            result = outrider.train(method, out=folder, quiet=True, **settings)
        except outrider.InputError:
            assert not folder.exists()
        else:
            assert result["eval"]["test"]["return_mean"] == 6
