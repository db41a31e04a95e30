"""No setting is ignored in silence: some run of the method reads it, or the method says that it has no effect."""

from dataclasses import dataclass, replace
from pathlib import Path

import pytest

import outrider
from outrider import registry
from outrider.cli.main import main
from outrider.core import notes
from outrider.parts import setting
from outrider.training.ignored_settings import note_ignored_settings
from tests.methods.workshop import workshop_base
from tests.one_update import OWN_TASK, one_update
from tests.settings_reads import Reads
from tests.support import BRIEF, same_arrays, tiny, world

SHARED = ("env.", "eval.", "log.", "checkpoint.", "init.", "changed_inputs", "net.bottleneck.", "net.vpt_width")
"""One piece of code reads each of these for all methods, so they are checked once."""
OWN_PARTS = ("bonus.kwargs", "memory.kwargs", "net.kwargs", "encoder.kwargs")
OUT_OF_REACH = {
    "amago": {"epoch.backlog"},  # a separate collector reads it, in another process
    "borel": {"record"},  # it is refused
    "subgoals": {"planner.replan"},  # read once a whole plan is mastered
    # A base that the run trained itself would read PPO's settings on its behalf, and hide those that it ignores.
    # Only a base from VPT's own files reads bf16.
    "finetune": {"base.preset", "base.steps", "base.bf16"},
    "deckard": {"base.preset", "base.steps", "base.bf16", "base.temperature", "base.doubt", "guide.game"},
}

LOCK = Path(__file__).parent / "methods/subgoals/lock.py"
LINE = f"{Path(__file__).parent}/methods/offpolicy/goal_worlds.py:Line"
HINDSIGHT = {"env": f"{Path(__file__).parents[1]}/examples/bit_flipping.py:BitFlipping", "hindsight": "future"}
VECTORS = {"env": world("AnySpace")}
BOX = VECTORS | {"env.kwargs.action": "box"}
IMAGES = VECTORS | {"env.kwargs.observation": "image"}
BONUS = {"bonus": {"kind": "rnd", "width": 8}}
TRANSFORMER = {"kind": "transformer", "width": 8, "transformer": {"heads": 1, "position": "learned", "dropout": 0}}
MEMORY = {"net.memory": TRANSFORMER}
DECAY = {"explore.schedule": "episodes", "steps": 32}
Q_LEARNING = VECTORS | BONUS | DECAY | {"net.atoms": 5, "eval.greedy": False, "replay.prioritised": True}
PPO = [BOX | BONUS | MEMORY, IMAGES | {"balance.coef": 1, "bonus.width": 8}]
NOISE = {"explore": {"kind": "bilevel", "fixed_steps": [0, 1]}}
SUBGOALS = {"env": "MiniGrid-DoorKey-5x5-v0", "goals": "doorkey", "allowance": 2, "steps": 24}
LAVA = OWN_TASK["skipper"] | {"eval.greedy": False, "explore.schedule": "episodes", "net.policy": "value"}
LAVA |= {"generator": {"kind": "residual", "channels": 2, "every": 1}}
POINT = {"env": "PointRobot", "env.kwargs": {"train_tasks": 2, "test_tasks": 1}, "belief_reward": "decoder"}
POINT |= {"model.reward_decoder": "squared", "sac": {"batch_size": 4, "cql": 1, "learn_temperature": True}}
BASES = ("ppo", "dqn", "amago")

RUNS = {
    "ppo": PPO,
    "rnd": PPO,
    "dqn": [Q_LEARNING | MEMORY, VECTORS, HINDSIGHT],
    "sac": [BOX | BONUS | MEMORY | DECAY | {"replay.prioritised": True, "sac.cql": 1}, BOX, HINDSIGHT | {"env": LINE}],
    "bc": [BOX | MEMORY, VECTORS],
    "amago": [
        BOX | BONUS | NOISE | {"memory": TRANSFORMER, "update": {"kind": "multitask", "filter": "exponential"}},
        IMAGES | BONUS | {"steps": 32},
    ],
    "skipper": [LAVA, LAVA | {"generator.kind": "oracle", "pretrain.steps": 0, "explore.schedule": "linear"}],
    "leap": [LAVA, LAVA | {"explore.schedule": "linear"}],
    "borel": [OWN_TASK["borel"], OWN_TASK["borel"] | POINT | {"mix": {"remedy": "replay", "attempts": "auto"}}],
    "varibad": [OWN_TASK["varibad"] | BONUS | {"explore.schedule": "episodes"}, OWN_TASK["varibad"] | POINT],
    "subgoals": [
        Q_LEARNING,
        BOX | {"sac": {"batch_size": 4, "cql": 1}, "net.critic_hidden": 8},
        SUBGOALS | {"high": "hdqn", "hdqn.explore": {"random_steps": 1, "schedule": "episodes"}},
        SUBGOALS | {"high": "dagger", "dagger": {"least_labels": 1, "every": 1}},
        SUBGOALS | {"high": "planner", "mastery.window": 1},
        {"env": f"{LOCK}:Lock", "goals": f"{LOCK}:SHORT", "starts.share": 0.9, "steps": 64},
    ],
    "finetune": [VECTORS | BONUS | {"base": base} for base in BASES],
    "deckard": [OWN_TASK["deckard"] | BONUS | {"base": "base"}],
}


@pytest.mark.parametrize("method", registry.METHODS)
def test_every_setting_of_a_method_is_read_or_declared_to_have_no_effect(method, monkeypatch):
    for base in BASES if method == "finetune" else ():
        one_update(base, out=base, **VECTORS | {"env.feedback": False})
    if method == "deckard":
        workshop_base()
    defaults = registry.find(method).config()
    reads = Reads(defaults, monkeypatch)
    for changes in RUNS[method]:
        one_update(method, **changes)
    # Only a part of the user's reads its kwargs, and test_changing_methods.py has those.
    unread = {name for name in reads.unread() if not name.startswith(SHARED) and not name.endswith(OWN_PARTS)}
    assert unread - defaults.ignored_settings().keys() == OUT_OF_REACH.get(method, set())


def test_every_shared_setting_is_read(monkeypatch):
    reads = Reads(registry.find("ppo").config(), monkeypatch)
    one_update("ppo", env="RandDistShift", **{"net.encoder": "bottleneck", "eval.every": 1})
    one_update(
        "ppo", env="RandDistShift", net={"encoder": "bottleneck", "bottleneck": {"kind": "glimpse", "kernel": 3}}
    )
    one_update("ppo", **IMAGES, **{"net.encoder": "vpt", "env.frames": 2})
    tiny(out="run", env=world("Constant"), eval={"videos": 1})
    tiny(out="run", env=world("Constant"), eval={"videos": 1}, steps=32)
    tiny(env=world("Constant"), init="run")
    one_update("ppo", env="ALE/Pong-v5", steps=32, **{"eval.max_steps": 1})
    outrider.make_envs("outrider/Inventory-v0", 1, task="reed").close()
    outrider.make_envs("CoinrunEasy-v0", 1).close()
    outrider.make_envs("MiniGrid-LavaCrossingS9N2-v0", 1, minigrid={"layouts": 1}).close()
    outrider.make_envs("MiniGrid-Fetch-5x5-N2-v0", 1, mission="read").close()
    unread = {name for name in reads.unread() if name.startswith(SHARED)}
    assert unread == {"log.wandb_mode", "env.task.scorer_weights"}  # each has a test of its own


def test_a_setting_that_nothing_reads_is_found(monkeypatch):
    ppo = registry.find("ppo")

    @dataclass(frozen=True)
    class Config(ppo.config):
        forgotten: int = setting(0, "no code reads this")

    reads = Reads(Config(), monkeypatch)
    outrider.train(replace(ppo, config=Config), env="CartPole-v1", steps=1, forgotten=1, quiet=True, **BRIEF)
    assert "forgotten" in reads.unread() and "ppo.clip" not in reads.unread()


@pytest.mark.parametrize(
    ("method", "settings", "told"),
    [
        ("ppo", VECTORS | {"bonus.gate": True}, "bonus.gate has no effect, since bonus.kind is none."),
        ("ppo", VECTORS | {"bonus.lr": 1, "balance": 1}, None),
        ("dqn", VECTORS | {"net.memory.width": 8}, "net.memory.width has no effect, since net.memory.kind is none."),
        ("ppo", VECTORS | {"env.atari": {"sticky": 0, "size": 42}}, "env.atari.sticky, env.atari.size have no effect"),
        ("ppo", {"env": "TMaze", "env.workers": 2}, "env.workers has no effect, since TMaze steps as one batch"),
        ("amago", VECTORS | {"compile": True}, "compile has no effect"),
        ("amago", VECTORS | {"compile": False}, None),
    ],
)
def test_a_changed_setting_that_cannot_act_is_told_of(method, settings, told):
    log = Path(one_update(method, **settings)["folder"], "log.txt").read_text()
    assert told in log if told else "no effect" not in log


def test_no_preset_changes_a_setting_that_has_no_effect(capsys):
    with notes.listening(notes.to_stderr):
        for method in registry.METHODS:
            for preset in registry.presets(method):
                note_ignored_settings(registry.configure(method, preset))
    assert "no effect" not in capsys.readouterr().err


def test_finetune_weighs_the_tasks_reward():
    one_update("ppo", out="base", env="CartPole-v1")
    for weight in (0, 1):
        one_update("finetune", out=f"run{weight}", env="CartPole-v1", base="base", **{"ppo.reward_weight": weight})
    assert not same_arrays("run0/adapter.safetensors", "run1/adapter.safetensors")


def test_a_mode_is_refused_with_trials(capsys):
    assert main(["train", "amago", "--preset=smoke", "--mode=learn", "--trials=2"]) == 2
    assert "mode is for one process" in capsys.readouterr().err and not Path("runs").exists()


@pytest.mark.parametrize(("final_lr", "is_told"), [(0, True), (1e-5, False)])
def test_an_extension_beyond_the_annealing_says_that_nothing_is_learnt(final_lr, is_told):
    settings = {"out": "run", "ppo.anneal_steps": 32, "ppo.final_lr": final_lr}
    tiny(steps=32, **settings)
    assert "learning rate" not in Path("run/log.txt").read_text()
    tiny(steps=80, **settings)
    assert ("The learning rate is 0 from here on" in Path("run/log.txt").read_text()) == is_told
