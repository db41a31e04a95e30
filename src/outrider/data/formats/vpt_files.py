"""OpenAI's `.model` and `.weights` files, or the same in JSON and safetensors, read strictly and as data."""

import json
import math
import re
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from outrider.core.config_files import MAX_BYTES, read_text
from outrider.core.errors import DamagedFile, InputError
from outrider.core.spec import ActionSpec
from outrider.data.formats.inert_pickle import plain, read_pickle
from outrider.envs.worlds import vpt_actions
from outrider.nets.layers import Tensors
from outrider.nets.vpt import CHANNELS, VPT, Sizes

ACTION = ActionSpec("multi_discrete", vpt_actions.SIZES)
MODEL_SUFFIXES = (".model", ".json")

_FIXED = {
    "recurrence_type": "transformer",
    "attention_mask_style": "clipped_causal",
    "recurrence_is_residual": True,
    "use_pointwise_layer": True,
    "pointwise_use_activation": False,
    "use_pre_lstm_ln": False,
}
_ORIGINAL_NAMES = (
    (r"^encoder\.0\.", "net.img_process.cnn."),
    (r"^encoder\.1\.", "net.img_process.cnn.dense."),
    (r"^memory\.entry\.", "net.img_process.linear."),
    (r"\.entry\.", ".firstconv."),
    (r"\.pooled_norm\.", ".n."),
    (r"^(memory\.core\.blocks\.\d+)\.norm\.", r"\1.pre_r_ln."),
    (r"^memory\.core\.", "net.recurrent_layer."),
    (r"\.(q|k|v)(?:uery|ey|alue)\.", r".r.orc_block.\1_layer."),
    (r"\.out\.", ".r.orc_block.proj_layer."),
    (r"\.position\.", ".r.orc_block.r_layer."),
    (r"\.lag_table", ".r.orc_block.b_nd"),
    (r"\.expand\.", ".mlp0."),
    (r"\.contract\.", ".mlp1.layer."),
    (r"^memory\.final\.1\.", "net.lastlayer."),
    (r"^memory\.final\.2\.", "net.final_ln."),
    (r"^head\.(\w+)\.", r"pi_head.\1.linear_layer."),
    (r"^value_head\.(weight|bias)", r"value_head.linear.\1"),
    (r"^value_head\.mean_square", "value_head.normalizer.running_mean_sq"),
    (r"^value_head\.mean", "value_head.normalizer.running_mean"),
    (r"^value_head\.debias", "value_head.normalizer.debiasing_term"),
)


def original_name(name: str) -> str:
    for ours, theirs in _ORIGINAL_NAMES:
        name = re.sub(ours, theirs, name)
    return name


def read_sizes(path: Path) -> Sizes:
    if path.suffix.lower() == ".json":
        try:
            content = json.loads(read_text(path))
        except (ValueError, RecursionError) as error:
            raise DamagedFile(f"{path} is damaged, or no JSON: {error}.") from error
    elif path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is too large for a .model file, which holds no weights.")
    else:
        content = read_pickle(path)
    try:
        return sizes_of(content)
    except ValueError as fault:
        raise InputError(f"{path} does not describe a VPT network: {fault}.") from None


def sizes_of(content: Any) -> Sizes:
    """Arguments that do not shape the network are ignored."""
    args = _table(content, "model", "args", "net", "args")
    for name, value in _FIXED.items():
        if plain(args.get(name, value)) != value:
            raise ValueError(f"its {name} is not {value!r}")
    options = _table(content, "model", "args", "pi_head_opts")
    width = _number(args, "impala_width", 64)
    context = _whole(args, "attention_memory_size", 2**16)
    sizes = Sizes(
        image=_integers(args, "img_shape", 4096),
        channels=tuple(
            int(width * count) for count in _integers({"impala_chans": CHANNELS} | args, "impala_chans", 4096)
        ),
        width=_whole(args, "hidsize", 2**16),
        heads=_whole(args, "attention_heads", 1024),
        layers=_whole(args, "n_recurrence_layers", 256),
        context=context - _whole(args, "timesteps", 2**16),
        expansion=_whole({"pointwise_ratio": 4} | args, "pointwise_ratio", 64),
        temperature=_number({"temperature": 1} | options, "temperature", 1e6),
    )
    if sizes.context < 1:
        raise ValueError("attention_memory_size must exceed timesteps")
    if sizes.width % sizes.heads:
        raise ValueError("hidsize must be a multiple of attention_heads")
    if len(sizes.image) != 3 or not min(sizes.channels):
        raise ValueError("img_shape must have three entries, and every stack a channel")
    return sizes


def read_weights(path: Path) -> Tensors:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        if path.suffix.lower() == ".safetensors":
            weights = safetensors.torch.load_file(path)
        else:
            weights = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can raise nearly anything
        named = re.search(r"GLOBAL (\S+)", str(error))
        reason = f"it names the code {named[1]}" if named else type(error).__name__
        raise DamagedFile(f"{path} is damaged, or holds more than tensors: {reason}.") from error
    if not isinstance(weights, dict) or not all(
        isinstance(name, str) and isinstance(tensor, torch.Tensor) for name, tensor in weights.items()
    ):
        raise DamagedFile(f"{path} must hold tensors by name, and nothing else.")
    return {name: weights[name].detach().float() for name in sorted(weights)}


def original_shapes(sizes: Sizes) -> dict[str, list[int]]:
    return {original_name(name): list(tensor.shape) for name, tensor in _unfilled(sizes).state_dict().items()}


def built(sizes: Sizes, weights: Tensors, source: str) -> VPT:
    """The network holds the very tensors of `weights`."""
    wanted = original_shapes(sizes)
    faults = {
        "missing": [name for name in wanted if name not in weights],
        "unexpected": [name for name in weights if name not in wanted],
        "of another shape": [
            f"{name} is {list(weights[name].shape)}, not {shape}"
            for name, shape in wanted.items()
            if name in weights and list(weights[name].shape) != shape
        ],
        "not finite": [name for name, tensor in weights.items() if not tensor.isfinite().all()],
    }
    if found := [f"{len(names)} {kind} ({names[0]})" for kind, names in faults.items() if names]:
        raise InputError(f"The tensors of {source} do not fit the network: {'; '.join(found)}.")
    network = _unfilled(sizes)
    network.load_state_dict({name: weights[original_name(name)] for name in network.state_dict()}, assign=True)
    return network


def _unfilled(sizes: Sizes) -> VPT:
    with torch.device("meta"):  # so that sizes are checked before any memory is taken
        return VPT(sizes, ACTION)


def _table(content: Any, *keys: str) -> dict[str, Any]:
    for depth, key in enumerate(keys, start=1):
        content = plain(content)
        if not isinstance(content, dict) or not isinstance(plain(content.get(key)), dict):
            raise ValueError(f"it has no {'/'.join(keys[:depth])}")
        content = content[key]
    return plain(content)


def _number(table: dict[str, Any], name: str, most: float) -> float:
    try:
        value = float(plain(table[name]))
    except KeyError:
        raise ValueError(f"it has no {name}") from None
    except (TypeError, ValueError, OverflowError):
        value = math.nan
    if not 0 < value <= most:
        raise ValueError(f"{name} is no number above 0 and up to {most:,.0f}")
    return value


def _whole(table: dict[str, Any], name: str, most: int) -> int:
    if (value := _number(table, name, most)) % 1:
        raise ValueError(f"{name} is no whole number")
    return int(value)


def _integers(table: dict[str, Any], name: str, most: int) -> tuple[int, ...]:
    if not isinstance(values := table.get(name), list | tuple) or not 0 < len(values) <= 8:
        raise ValueError(f"{name} is no short list")
    return tuple(_whole({name: value}, name, most) for value in values)
