"""studies/smoke.toml, made smaller still, and comparing two folders of it."""

from pathlib import Path

from tests.support import rows, same_weights

SMOKE = Path(__file__).parents[2] / "studies" / "smoke.toml"
TINY = {
    "steps": 256,
    "env.count": 4,
    "ppo.rollout_steps": 16,
    "ppo.epochs": 1,
    "bonus.warmup_steps": 8,
    "eval.episodes": 2,
    "log.every": 64,
    "log.tensorboard": False,
    "checkpoint.seconds": 0,
}
TINY_FLAGS = [f"--{name}={value}" for name, value in TINY.items()]


def assert_same_study(result, other):
    assert len(result["runs"]) == len(other["runs"]) == 12
    for ours, theirs in zip(result["runs"], other["runs"], strict=True):
        assert same_weights(ours["folder"], theirs["folder"])
        assert rows(ours["folder"]) == rows(theirs["folder"])
        assert ours["score"] == theirs["score"]
