"""A VAE that BOReL's own code trained. Its sizes are read off the weights."""

import re
from pathlib import Path
from typing import Any

import torch

from outrider.core import files
from outrider.core.errors import DamagedFile, InputError
from outrider.core.settings import as_table, overlay
from outrider.data.formats.borel_layout import CONFIG, OUR_IDS
from outrider.data.formats.inert_pickle import fault
from outrider.methods.borel.settings import ModelSettings
from outrider.nets.layers import Tensors

_RENAMED = {
    r"^(reward|state)_decoder": r"decoders.\1",
    r"(\w+)_encoder\.fc": r"embed.\1",
    "fc_mu": "mean",
    "fc_logvar": "log_variance",
    "fc_layers": "layers",
    "fc_out": "output",
}


def epochs(folder: Path) -> list[int]:
    found = (re.fullmatch(r"encoder(\d+)\.pt", path.name) for path in folder.glob("models/encoder*.pt"))
    return sorted(int(match[1]) for match in found if match)


def read_original(folder: Path) -> tuple[ModelSettings, Tensors, dict[str, Any]]:
    """The highest epoch's settings and weights as ours, and what `outrider data info` says of them."""
    if not (saved := epochs(folder)):
        raise InputError(f"{folder} holds no file such as models/encoder100.pt. Name the folder above models.")
    epoch = saved[-1]
    config = files.read_json(folder / CONFIG) if (folder / CONFIG).exists() else {}
    weights: Tensors = {}
    for part in ("encoder", "reward_decoder", "state_decoder"):
        if (path := folder / "models" / f"{part}{epoch}.pt").exists():
            try:  # weights_only admits tensors and plain containers, and nothing else
                state = torch.load(path, map_location="cpu", weights_only=True)
                weights |= {f"{part}.{name}": _checked(tensor, path) for name, tensor in state.items()}
            except DamagedFile:
                raise
            except Exception as error:
                raise DamagedFile(f"{path} is damaged, or holds more than weights ({type(error).__name__}).") from error
    try:
        settings, weights = converted(weights, config)
    except (LookupError, ValueError) as error:
        raise DamagedFile(f"{folder} holds no VAE of the usual form: {fault(error)}.") from error
    env = OUR_IDS.get(str(config.get("env_name")), "")
    return settings, weights, {"env": env, "epoch": epoch, "model": as_table(settings)}


def _checked(tensor: torch.Tensor, path: Path) -> torch.Tensor:
    """With a stride of 0, a small file could stand for a tensor of any size."""
    is_layer = tensor.is_floating_point() and tensor.ndim in (1, 2) and tensor.numel() <= path.stat().st_size
    if not (is_layer and tensor.float().isfinite().all()):
        raise DamagedFile(f"{path} is damaged: it holds something other than vectors and matrices of finite numbers.")
    return tensor.float().contiguous()


def converted(original: Tensors, config: dict[str, Any]) -> tuple[ModelSettings, Tensors]:
    weights = {}
    for name, tensor in original.items():
        for theirs, ours in _RENAMED.items():
            name = re.sub(theirs, ours, name)
        weights[name] = tensor
    for name in weights:
        if name.startswith("encoder.") and not re.match(r"encoder\.(embed|mean|log_variance|gru.*_l0)", name):
            raise InputError(f"The encoder has a layer that ours lacks: {name:.80}.")

    def size(layer: str) -> int:
        return len(weights.get(f"{layer}.bias", ()))

    latent, memory = weights["encoder.mean.weight"].shape
    sizes = {f"{name}_embedding": size(f"encoder.embed.{name}") for name in ("action", "state", "reward")}
    # Only training uses a state decoder, so one is kept only where there is no other.
    kind = "reward" if size("decoders.reward.output") else "state"
    hidden = [width for layer in range(len(weights)) if (width := size(f"decoders.{kind}.layers.{layer}"))]
    form: dict[str, Any] = {"reward_decoder": "none", "state_decoder": True}
    if size("decoders.reward.output") > 1:
        form = {"reward_decoder": "cells"}
    elif kind == "reward":
        is_bernoulli = config.get("rew_pred_type") == "bernoulli"
        embedded = weights["decoders.reward.layers.0.weight"].shape[1] - latent
        state = size("decoders.reward.embed.state")
        action = size("decoders.reward.embed.action")
        has_action = bool(config.get("input_action", embedded % max(state, 1)))
        states = (embedded - has_action * action) // max(state, 1)
        only = "state" if config.get("input_prev_state") else "next_state"
        inputs = [[], [only], ["next_state", "state"]][states] + ["action"] * has_action
        form = {"reward_decoder": "bernoulli" if is_bernoulli else "squared", "reward_inputs": inputs}
    settings = overlay(ModelSettings(), {"latent": latent, "memory": memory, "decoder_hidden": hidden}, sizes, form)
    return settings, weights
