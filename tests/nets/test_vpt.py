"""The VPT network, its files and its actions against outputs of the original code."""

import json
import os
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import outrider
from outrider import datasets
from outrider.data.formats import vpt_files
from outrider.envs.worlds import vpt_actions
from outrider.ops.divergences import categorical_kl
from outrider.policies.adapters import conversion
from outrider.policies.adapters.base import read_source
from outrider.policies.adapters.settings import BaseSettings, TuneSettings
from tests.methods import minecraft
from tests.support import world


@pytest.fixture(scope="module")
def folder(reference_data):
    return reference_data / "vpt"


@pytest.fixture(scope="module")
def vpt(folder):
    sizes, weights = (
        vpt_files.read_sizes(folder / "tiny_args.json"),
        vpt_files.read_weights(folder / "tiny.safetensors"),
    )
    return vpt_files.built(sizes, weights, "tiny").requires_grad_(False)


@pytest.fixture(scope="module")
def io(folder):
    return {name: torch.from_numpy(array) for name, array in np.load(folder / "tiny_io.npz").items()}


@torch.no_grad()
def through(network, io, rows, chunk):
    """The features before the heads, [B, T, width]."""
    frames, first = io["frames"][rows].transpose(0, 1), io["first"][rows].T
    carry, outputs = network.initial(len(rows)), []
    for images, starts in zip(frames.split(chunk), first.split(chunk), strict=True):
        features, carry = network(network.frozen_features({"view": images.flatten(0, 1)}), starts, carry)
        outputs.append(features.unflatten(0, starts.shape))
    return torch.cat(outputs).transpose(0, 1)


def assert_matches(vpt, features, io, expected):
    logits = vpt.head(features)
    camera, buttons = (part.log_softmax(-1) for part in logits.split(list(vpt_actions.SIZES), -1))
    log_prob, entropy = vpt.head.score(
        logits, None, torch.stack([io["action_camera"], io["action_buttons"]], -1).long()
    )
    ours = {"camera_logp": camera, "buttons_logp": buttons[..., io["buttons_index"]], "action_logp": log_prob}
    for name, value in (ours | {"entropy": entropy, "value_raw": vpt.value_head(features)[..., 0]}).items():
        assert np.abs(value.numpy() - np.asarray(expected[name])).max() < 1e-3, name


@pytest.mark.parametrize("chunk", [1, 5, 100])
def test_outputs_match_stepwise_and_in_chunks(vpt, io, chunk):
    features = through(conversion.from_vpt(vpt, "view"), io, list(range(len(io["first"]))), chunk)
    assert_matches(vpt, features, io, io)
    assert torch.allclose(vpt.value_head.denormalised(vpt.value_head(features))[..., 0], io["value"], atol=1e-3)


def test_bf16_stays_near_float32(vpt, io):
    steps = list(range(len(io["first"])))
    full, half = (through(conversion.from_vpt(vpt, "view", bf16), io, steps, 100) for bf16 in (False, True))
    assert half.dtype == torch.float32 and 0 < (full - half).norm() / full.norm() < 0.1


@pytest.mark.parametrize("chunk", [1, 5, 100])
def test_adapters_and_the_divergence_match(vpt, io, folder, chunk):
    expected, weights = np.load(folder / "tiny_adapters_io.npz"), load_file(folder / "tiny_adapters.safetensors")
    base = conversion.from_vpt(vpt, "view")
    by_task = {-1: base}
    for name, tensor in weights.items():
        block, attention, task, layer, kind = re.search(
            r"blocks\.(\d+)\.(r\.orc_block\.)?adapter\.task_adapters\.(\d+)\.(\w+)_project\.(\w+)", name
        ).groups()
        if int(task) not in by_task:
            by_task[int(task)] = base.tuned(TuneSettings(factor=int(expected["adapter_factor"])))
        ours = f"memory.blocks.{block}.after_{'attention' if attention else 'mlp'}.0.{layer}.{kind}"
        by_task[int(task)].trained()[ours].detach().copy_(tensor)
    features = torch.cat([through(by_task[task], io, [row], chunk) for row, task in enumerate(expected["task_id"])])
    assert_matches(vpt, features, io, expected)
    plain = through(base, io, list(range(len(features))), chunk)
    divergence = categorical_kl(vpt.head(features), vpt.head(plain), vpt_actions.SIZES)
    assert np.abs(divergence.numpy() - expected["kl_to_base"]).max() < 1e-3 < expected["kl_to_base"].max()


def test_the_1x_network_has_the_original_shapes(folder):
    original = json.loads((folder / "shapes_1x.json").read_text())
    assert vpt_files.original_shapes(vpt_files.sizes_of(original["args"])) == original["shapes"]


def test_all_action_cases_match(folder):
    cases = json.loads((folder / "actions.json").read_text())
    assert len(cases["encode"]) + len(cases["decode"]) == 300
    for case in cases["encode"]:
        assert vpt_actions.encode(case["pressed"], case["camera_degrees"]) == (case["camera"], case["buttons"])
    for case in cases["decode"]:
        keys, degrees = vpt_actions.decode(case["camera"], case["buttons"])
        assert (keys, degrees) == (set(case["pressed"]), pytest.approx(case["camera_degrees"]))


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def opened(**names):
    source = read_source(BaseSettings(**{key: str(name) for key, name in names.items()}))
    return vpt_files.built(source["sizes"], source["weights"], "them")


def test_files_that_are_damaged_or_for_another_network_are_refused_by_name():
    names, weights = minecraft.write_vpt(Path())
    assert opened(**names).memory.width == minecraft.ARGS["hidsize"]
    bias = "net.final_ln.bias"
    for content, fault in (
        ({name: tensor for name, tensor in weights.items() if name != bias}, rf"1 missing \({bias}"),
        (weights | {"aux.weight": torch.zeros(1)}, r"1 unexpected \(aux.weight"),
        (weights | {bias: torch.zeros(3)}, rf"{bias} is \[3\], not \[16\]"),
        (weights | {bias: weights[bias] / 0}, "not finite"),
        ({"model": weights}, "tensors by name"),
        (weights | {"trap": Trap()}, "holds more than tensors"),
    ):
        torch.save(content, "bad.weights")
        with pytest.raises(outrider.InputError, match=fault):
            opened(**names | {"weights": "bad.weights"})
    Path("bad.weights").write_bytes(names["weights"].read_bytes()[:-50])
    with pytest.raises(outrider.InputError, match=r"bad\.weights is damaged"):
        opened(**names | {"weights": "bad.weights"})
    for content, fault in (
        (pickle.dumps(minecraft.model())[:-9], "damaged"),
        (pickle.dumps(Trap()), "it has no model"),
        (pickle.dumps(minecraft.model(hidsize=Trap())), "hidsize is no number"),
        (pickle.dumps(minecraft.model(recurrence_type="lstm")), "recurrence_type"),
        (pickle.dumps(minecraft.model(hidsize=65_536)), "of another shape"),
    ):
        Path("bad.model").write_bytes(content)
        with pytest.raises(outrider.InputError, match=fault):
            opened(**names | {"path": "bad.model"})
    assert not Path("sprung").exists()


def test_it_serves_ppo_and_bc_on_any_pixels():
    env = {"id": world("AnySpace"), "kwargs": {"observation": "image"}, "count": 4}
    net = {"encoder": "vpt", "vpt_width": 0.125, "memory": {"kind": "vpt", "width": 16, "layers": 1, "context": 4}}
    shared = {"env": env, "net": net, "steps": 1, "eval": {"episodes": 1}, "quiet": True}
    datasets.record("random", "data", episodes=2, env=env)
    assert outrider.train("bc", dataset="data", bc={"batch_size": 4, "window": 4}, **shared)["updates"]
    assert outrider.train("ppo", ppo={"rollout_steps": 8, "epochs": 1}, **shared)["updates"]
