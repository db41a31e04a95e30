"""MineCLIP (Fan et al. 2022, arXiv 2206.08853) as a scorer, from the user's own copy of its package and weights."""

import importlib
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from outrider.core.errors import DamagedFile, InputError
from outrider.envs.worlds import minedojo_game

_ARCHITECTURE = {
    "arch": "vit_base_p16_fz.v2.t2",
    "hidden_dim": 512,
    "image_feature_dim": 512,
    "mlp_adapter_spec": "v0-2.t0",
    "resolution": minedojo_game.SCREEN,
}


class MineCLIP:
    """Either released variant, `attn` or `avg`. It runs on a GPU if there is one."""

    def __init__(self, weights: Path) -> None:
        tensors = _read(weights)
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # the package fetches CLIP's tokenizer on first use
        try:
            mineclip = importlib.import_module("mineclip")
        except ModuleNotFoundError as error:
            raise InputError(f"The scorer mineclip needs the package {error.name}. See docs/worlds.md.") from error
        pooling = "attn.d2.nh8.glusw" if any("temporal_encoder.attn." in name for name in tensors) else "avg"
        with torch.random.fork_rng(devices=[]):
            model = mineclip.MineCLIP(pool_type=pooling, **_ARCHITECTURE)
        try:
            model.load_ckpt({"state_dict": tensors}, strict=True)
        except RuntimeError as error:
            raise InputError(f"{weights} does not hold MineCLIP's weights: {str(error)[:300]}") from error
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._model = model.to(self._device).eval()
        self._prompts: dict[str, torch.Tensor] = {}

    @torch.no_grad()
    def encode(self, frame: np.ndarray) -> np.ndarray:
        frames = torch.tensor(frame, device=self._device).permute(2, 0, 1)[None].float()  # the model divides by 255
        if frames.shape[2:] != minedojo_game.SCREEN:
            frames = torch.nn.functional.interpolate(frames, minedojo_game.SCREEN, mode="area")
        return self._model.forward_image_features(frames.contiguous())[0].cpu().numpy()

    @torch.no_grad()
    def score(self, features: np.ndarray, prompt: str) -> float:
        if prompt not in self._prompts:
            self._prompts[prompt] = self._model.encode_text([prompt])
        video = self._model.forward_video_features(torch.tensor(features, device=self._device)[None])
        by_video, _ = self._model.forward_reward_head(video, text_tokens=self._prompts[prompt])
        return float(by_video[0, 0])


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        return dict(torch.load(path, map_location="cpu", weights_only=True)["state_dict"])
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise DamagedFile(f"{path} is no checkpoint of MineCLIP, or holds more than tensors.") from error
