"""`finetune`: what it trains, what it leaves alone, and what it can start from."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch

import outrider
from outrider.collection.collector import Collector
from outrider.core import archive
from outrider.data.formats import vpt_files
from outrider.methods.finetune import loop
from outrider.nets.vpt import Stacks
from outrider.policies.adapters.base import read_adapter
from outrider.training.finetuning import finetune
from tests.methods import minecraft
from tests.methods.workshop import workshop_base
from tests.support import rows, smoke, world

TINY = {
    "preset": "paper",
    "ppo.rollout_steps": 8,
    "ppo.epochs": 1,
    "ppo.minibatches": 2,
    "env.count": 2,
    "eval.episodes": 1,
}
TINY |= {"eval.max_steps": 10, "log.tensorboard": False, "log.every": 1, "quiet": True}


@pytest.fixture
def policies(monkeypatch):
    """Those that get tuned, as they are in memory."""
    found = []
    monkeypatch.setattr(loop, "finetune", lambda *parts: found.append(parts[3]) or finetune(*parts))
    return found


@pytest.fixture
def in_minecraft(monkeypatch):
    minecraft.install(monkeypatch)
    base, weights = minecraft.write_vpt(Path())
    task = {"env": "outrider/MineDojo-v0", "env.task": "log", "env.task.steps": 5, "base": base}
    return TINY | task | {"steps": 32, "tune.factor": 4}, weights


SWITCHES = {
    "adapters": ["adapter"],
    "norms": ["adapter", "norm"],
    "final_layer": ["adapter", "final"],
    "policy_head": ["adapter", "head"],
    "transformer": ["adapter", "blocks", "final", "head"],
    "full": [""],
}


def parts_of(name):
    """By the original's names."""
    ours = (
        name.replace("front.0.stacks", "encoder.0").replace("front.1", "encoder.1").replace("front.2", "memory.entry")
    )
    theirs = vpt_files.original_name(
        ours.replace("memory.blocks", "memory.core.blocks").replace("final.0", "memory.final")
    )
    marks = {"adapter": ["after_"], "blocks": ["recurrent_layer"], "final": ["lastlayer", "final_ln"], "head": ["pi_"]}
    marks["norm"] = ["_ln.", "dense.norm", "linear.norm", "mlp0.norm", "lastlayer.norm"]
    return {"", *(part for part, words in marks.items() if any(word in theirs for word in words))}


@pytest.mark.parametrize("switch", [*SWITCHES, "none"])
def test_each_switch_moves_only_its_own_tensors_and_never_the_base(switch, in_minecraft, policies):
    settings, weights = in_minecraft
    chosen = {"tune.adapters": False} if switch == "none" else {f"tune.{switch}": True}
    result = outrider.train("finetune", out="run", **settings | chosen)
    base, tuned = (dict(network.named_parameters()) for network in (policies[0].base.network, policies[0].network))
    moved = {name for name, tensor in tuned.items() if not torch.equal(tensor, base.get(name, 0 * tensor))}
    wanted = {name for name in tuned if "value_head" in name or parts_of(name) & {*SWITCHES.get(switch, ())}}
    assert moved == wanted == read_adapter("run")["tensors"].keys()
    assert any("after_" in name for name in moved) == (switch != "none")
    assert archive.digest(policies[0].base.stored()["source"]["weights"]) == result["base"]["digest"]
    assert result["base"]["digest"] == archive.digest(dict(sorted(weights.items())))


def test_frames_are_encoded_once_the_first_ratio_is_1_and_the_weight_decays(in_minecraft, monkeypatch):
    frames, forward = [], Stacks.forward
    monkeypatch.setattr(Stacks, "forward", lambda self, images: frames.append(len(images)) or forward(self, images))
    monkeypatch.setattr(loop, "score", lambda *arguments: {})
    one_step = {"ppo.minibatches": 1, "ppo.rollout_steps": 7, "ppo.lr": 0.01, "steps": 70, "tune.transformer": True}
    outrider.train("finetune", out="run", **in_minecraft[0] | one_step)
    logged = rows("run")
    # Episodes of 5 steps end inside rollouts of 7, and the memory of 6 spans both kinds of boundary.
    assert max(row["policy/max_kl"] for row in logged) < 1e-9
    assert logged[0]["policy/kl_to_base"] == pytest.approx(0, abs=1e-6)
    assert logged[-1]["policy/kl_to_base"] > 1e-3
    assert [row["policy/kl_coef"] for row in logged] == pytest.approx([0.1 * 0.999**n for n in range(1, 6)])
    assert sum(frames) == 70 + 5 * 2 + 70 // 5 + 5  # acted on, last of a rollout, final, tested


def test_adapters_learn_and_the_divergence_holds_them_back():
    workshop_base()
    shared = {
        "preset": "smoke",
        "base": "base",
        "env": "outrider/Inventory-v0",
        "env.task": {"spec": "flint", "steps": 20},
    }
    shared |= {"steps": 1024, "eval.every": 0, "eval.episodes": 32, "tune.factor": 1, "quiet": True}
    shared |= {"ppo": {"rollout_steps": 32, "lr": 0.01, "gamma": 0.0}}
    free, held = (outrider.train("finetune", **shared, kl=coef) for coef in (0, 30))
    assert free["eval"]["test"]["return_mean"] > 8 > 4 > free["base"]["test"]["return_mean"]  # 10 is perfect
    assert held["eval"]["test"]["return_mean"] < 4
    assert held["kl_to_base"] < 0.05 < 0.5 < free["kl_to_base"]


def test_a_confident_base_is_not_thrown_off_by_the_first_updates():
    """Long training makes features and logits large."""
    small = {"net": {"hidden": 256, "activation": "relu"}, "ppo.rollout_steps": 2, "eval.episodes": 1}
    outrider.train("ppo", out="base", env="CartPole-v1", preset="paper", steps=1, quiet=True, **small)
    state = archive.read(path := Path("base/policy.safetensors"))
    for name, tensor in state["weights"].items():
        tensor *= 30 if name.startswith("actor.encoder") else 3 if name == "head.logits.weight" else 1
    archive.write(path, state)

    def largest_move(out, **settings):
        brief = {"steps": 4_096, "env.count": 16, "log.every": 1, "eval": {"every": 0, "episodes": 1}, "quiet": True}
        outrider.train("finetune", out=out, base="base", env="CartPole-v1", **brief | settings)
        return max(row.get("policy/approx_kl", 0) for row in rows(out))

    limited, unlimited = largest_move("default"), largest_move("unlimited", **{"kl.step": 0})
    assert limited < 0.02 < 0.04 < unlimited


BASES = {
    "ppo with a GRU": ("ppo", {"steps": 1, "net.memory": "gru", "net.residual_heads": True, "ppo.rollout_steps": 4}),
    "ppo with VPT's memory": ("ppo", {"steps": 1, "net.memory": {"kind": "vpt", "width": 16}, "ppo.rollout_steps": 4}),
    "rnd with action balance": ("rnd", {"steps": 1}),
    "dqn": ("dqn", {"steps": 1}),
    "sac": ("sac", {"steps": 1}),
    "amago": ("amago", {"steps": 1}),
    "finetune": ("finetune", {"steps": 1, "base": "first", "ppo.rollout_steps": 4}),
}


@pytest.mark.parametrize("name", BASES)
def test_any_policy_is_a_base_and_a_new_adapter_acts_as_it_does(name, policies):
    method, settings = BASES[name]
    if method == "finetune":
        outrider.train("ppo", out="first", quiet=True, **smoke("ppo") | {"steps": 1, "ppo.rollout_steps": 4})
    outrider.train(method, out="base", quiet=True, **smoke(method) | settings)
    original = outrider.load("base")
    env = {f"env.{key}": value for key, value in outrider.core.settings.flatten(original.config.env).items()}
    result = outrider.train("finetune", out="run", base="base", steps=32, **env | TINY)
    assert outrider.evaluate("run")["eval"] == result["eval"]
    assert rows("run")[0]["policy/kl_to_base"] == pytest.approx(0, abs=1e-6)

    fresh = policies[-1].on(policies[-1].base)
    ours, theirs = (
        Collector(outrider.make_envs(original.config.env, 3), policy, None).collect(12).action
        for policy in (fresh, original.policy)
    )
    assert np.allclose(ours, theirs, atol=1e-5)


def test_an_adapter_is_small_versioned_and_refuses_another_base(policies):
    for seed in (0, 1):
        outrider.train("ppo", out=f"base{seed}", seed=seed, env="CartPole-v1", steps=1, **TINY)
    shared = TINY | {"env": "CartPole-v1", "steps": 1}
    outrider.train("finetune", out="first", base="base0", **shared)
    assert Path("first/adapter.safetensors").stat().st_size < Path("base0/policy.safetensors").stat().st_size / 4
    outrider.train("finetune", out="second", base="base0", adapter="first", **shared | {"ppo.lr": 1e-30})
    assert all(
        torch.allclose(x, policies[0].network.trained()[key]) for key, x in policies[1].network.trained().items()
    )

    archive.write(Path("newer.safetensors"), read_adapter("first") | {"format": 2})
    for changes, fault in (
        ({"base": "base1", "adapter": "first"}, "first was trained on another base"),
        ({"adapter": "first", "tune.factor": 2}, "holds other tensors"),
        ({"adapter": "newer.safetensors"}, "has format 2"),
        ({"adapter": "base0/policy.safetensors"}, "holds no adapter"),
        ({"env": "Acrobot-v1"}, "The base takes observations"),
        ({"base": ""}, "Name the policy to start from"),
        ({"base": "2x.model"}, "two files"),
    ):
        with pytest.raises(outrider.InputError, match=fault):
            outrider.train("finetune", out="refused", **shared | {"base": "base0"} | changes)
        assert not Path("refused").exists()


def test_a_small_base_travels_with_the_policy_and_a_large_one_is_checked(in_minecraft, monkeypatch):
    settings, weights = in_minecraft
    outrider.train("finetune", out="small", **settings)
    monkeypatch.setattr("outrider.policies.adapters.base.MAX_STORED_BYTES", 0)
    large = outrider.train("finetune", out="large", **settings)
    assert Path("large/policy.safetensors").stat().st_size < Path("small/policy.safetensors").stat().st_size / 10
    assert outrider.evaluate("large")["eval"] == large["eval"]
    torch.save(weights | {"net.final_ln.bias": torch.ones(16)}, "tiny.weights")
    assert outrider.evaluate("small")["eval"] == json.loads(Path("small/result.json").read_text())["eval"]
    with pytest.raises(outrider.InputError, match="trained on another base"):
        outrider.load("large")


def test_a_base_with_the_users_code_must_be_trusted():
    encoder, shared = world("BranchingEncoder"), TINY | {"env": "CartPole-v1", "steps": 1}
    outrider.train("ppo", out="base", net={"encoder": encoder}, **shared)
    with pytest.raises(outrider.InputError, match=r"--base\.trust"):
        outrider.train("finetune", base="base", **shared)
    outrider.train("finetune", out="run", base={"path": "base", "trust": encoder}, **shared)
    with pytest.raises(outrider.InputError, match="--trust"):
        outrider.load("run")
    assert outrider.load("run", trust=[encoder]).act(np.zeros(4, np.float32)) in (0, 1)


def test_the_small_preset_asks_for_a_base_and_fits_both_stages_to_the_task():
    settings = TINY | {"preset": "small", "env": "CartPole-v1", "env.max_episode_steps": 20, "steps": 16, "out": "run"}
    with pytest.raises(outrider.InputError, match=r"--base RUN.*--base\.preset small"):
        outrider.train("finetune", **settings)
    outrider.train("finetune", base={"preset": "small", "steps": 1}, **settings)
    for folder in ("run", "run/stages/ppo"):
        assert tomllib.loads(Path(folder, "config.toml").read_text())["ppo"]["gamma"] == 0.95
