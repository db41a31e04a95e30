"""From an observation to one feature vector."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from outrider.core.errors import InputError
from outrider.core.imports import names_code, resolve
from outrider.core.notes import note
from outrider.core.own_parts import check_kind, made, own_settings
from outrider.core.settings import group, setting
from outrider.core.spec import FEEDBACK, ObsSpec, Spec, float_pictures
from outrider.core.step import Arrays
from outrider.nets import convolutions, host, vpt
from outrider.nets.bottlenecks import BottleneckSettings, bottleneck
from outrider.nets.layers import Activation, Bf16, Module, Tensors, flat_features, in_bf16
from outrider.nets.mlp import MLP
from outrider.nets.moments import RunningMoments
from outrider.nets.text import ConditionedGrid, TextEncoder, refuse_whole_text, strings

_PLANS = {"nature": convolutions.NATURE, "rnd": convolutions.RND_POLICY}
_CONVOLUTIONAL = ("impala", "vpt", *_PLANS)
_FEWEST_IN_BF16 = 16  # on a CPU, rounding the weights takes longer than the products of fewer observations
_MUCH_FROZEN = 4e6  # bytes
_PIXEL_CLIP = 5.0  # standard deviations
_BUILT_IN = ("auto", "mlp", *_CONVOLUTIONAL, "bottleneck")


@dataclass(frozen=True)
class EncoderSettings:
    encoder: str = setting("auto", f"{', '.join(_BUILT_IN)} (for grids), or your own file.py:factory", code=True)
    kwargs: dict[str, Any] = own_settings("encoder")
    hidden: Literal["auto"] | tuple[int, ...] = setting(
        "auto",
        "sizes of the dense layers after the encoder; auto is 64,64, or 512 for images, or none for vpt and your own",
        least=1,
    )
    activation: Literal["auto"] | Activation = setting(
        "auto", "activation of the dense layers; auto is tanh, or relu for images"
    )
    vpt_width: float = setting(1.0, "the vpt encoder has this many times 16, 32 and 32 channels", least=1 / 16)
    normalise: bool = setting(False, "standardise vector observations by their running moments")
    whiten_images: bool = setting(False, "standardise each pixel by its running moments, so that what moves stands out")
    bf16: Bf16 = setting(
        False, "the encoder and SAC's critics compute in bfloat16, with float32 weights; auto is yes where that is fast"
    )
    bottleneck: BottleneckSettings = group(BottleneckSettings(), "the encoder of that name")

    def __post_init__(self) -> None:
        check_kind("encoder", self.encoder, _BUILT_IN, self.kwargs)


def has_images(spec: Spec) -> bool:
    return any(entry.kind == "image" for entry in spec.obs.values())


class _PixelMoments(RunningMoments):
    """Gives -255 to 255, since every trunk divides its pixels by 255."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape, _PIXEL_CLIP)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).mul_(255 / _PIXEL_CLIP)


class _RewardMoments(RunningMoments):
    """Of the feedback's first number. Standardised, a rare action's one-hot would drown the observation."""

    def set_extra_state(self, state: np.ndarray) -> None:
        super().set_extra_state(state)
        self.mean[1:] = 0
        self.inverse_std[1:] = 1


class Normaliser(nn.Module):
    """Standardises vectors and images, each if asked to. Only `update` moves the statistics, so acting never does."""

    def __init__(self, spec: Spec, enabled: bool, images: bool = False, actions: bool = True) -> None:
        super().__init__()
        kinds = ({"vector": RunningMoments} if enabled else {}) | ({"image": _PixelMoments} if images else {})
        entries = {key: entry for key, entry in spec.obs.items() if entry.kind in kinds}
        self._keys = list(entries)
        own = {} if actions else {FEEDBACK: _RewardMoments}
        self.moments = nn.ModuleList(own.get(key, kinds[of.kind])(of.shape) for key, of in entries.items())

    def forward(self, obs: Tensors) -> Tensors:
        if not self._keys:
            return obs
        return obs | {key: moments(obs[key]) for key, moments in zip(self._keys, self.moments, strict=True)}

    def on_host(self, obs: Arrays) -> Arrays:
        if not self._keys:
            return obs
        return obs | {key: moments.on_host(obs[key]) for key, moments in zip(self._keys, self.moments, strict=True)}  # type: ignore[operator]

    def update(self, obs: Arrays) -> None:
        """`obs` may be empty on a rank that has none to add."""
        for place, key in enumerate(self._keys):
            self.moments[place].update(obs.get(key, np.empty(0)))  # type: ignore[operator]


class Encoder(Module):
    """Observations {key: [N, ...]} to features [N, width]: a trunk for each entry, joined, then dense layers."""

    def __init__(self, spec: Spec, settings: EncoderSettings) -> None:
        super().__init__()
        self._keys = list(spec.obs)
        self._entries = spec.obs
        self._bf16 = settings.bf16 is True
        self._texts = [key for key, entry in spec.obs.items() if entry.kind == "tokens"]
        self.own: nn.Module | None = None
        self.trunks = nn.ModuleList()
        pictures = float_pictures(spec.obs) if settings.encoder in _CONVOLUTIONAL else []
        sees = has_images(spec) or bool(pictures)
        if names_code(settings.encoder):
            self.own, width = _own_encoder(settings, spec)
            hidden: tuple[int, ...] = ()
        else:
            refuse_whole_text(spec.obs)
            built = [
                _picture_trunk(key, entry, settings)
                if key in pictures
                else _trunk(key, entry, settings, len(self._texts))
                for key, entry in spec.obs.items()
            ]
            self.trunks.extend(trunk for trunk, _ in built)
            width = sum(width for _, width in built)
            hidden = (512,) if sees else (64, 64)
            hidden = () if settings.encoder == "vpt" else hidden
            if settings.encoder == "bottleneck" and not any(map(_is_grid, spec.obs.values())):
                raise InputError(
                    "The bottleneck needs a grid of categories, as RandDistShift and MiniGrid show. Use mlp."
                )
            if settings.encoder in _CONVOLUTIONAL and not sees:
                raise InputError(f"The {settings.encoder} encoder needs an image, and there is none. Use mlp.")
        sizes = (width, *(hidden if settings.hidden == "auto" else settings.hidden))
        usual: Activation = "relu" if sees else "tanh"
        activation = usual if settings.activation == "auto" else settings.activation
        self.dense = MLP(sizes, activation, activate_output=True)
        self.width = sizes[-1]
        layout = [(entry.kind, len(entry.shape)) for entry in spec.obs.values()]
        self._is_one_row = self.own is None and layout == [("vector", 1)]
        self._has_host_twin = self._is_one_row and self.dense.activation in host.ACTIVATIONS and not self._bf16

    def suits_host(self, count: int) -> bool:
        """Whether `on_host` exists for this network, and is the faster way for so many observations."""
        return self._has_host_twin and count <= host.MAX_BATCH and self.is_on_cpu

    def on_host(self, obs: Arrays) -> np.ndarray:
        return self._modules["dense"].on_host(obs[self._keys[0]])  # type: ignore[union-attr, operator]

    def forward(self, obs: Tensors) -> Tensor:
        if not self._bf16 or (self.is_on_cpu and len(obs[self._keys[0]]) < _FEWEST_IN_BF16):
            return self._features(obs)
        with in_bf16(True, self.device):
            return self._features(obs).float()

    def _features(self, obs: Tensors) -> Tensor:
        if self._is_one_row:
            return self.dense.forward(obs[self._keys[0]])
        if self.own is not None:
            return self.dense(self.own(_for_own(obs, self._entries)))
        trunks = dict(zip(self._keys, self.trunks, strict=True))
        texts = {key: trunks[key](obs[key]) for key in self._texts}
        parts = []
        for key, trunk in trunks.items():
            condition = [torch.cat([*texts.values()], dim=1)] if isinstance(trunk, ConditionedGrid) else []
            parts.append(texts[key] if key in texts else trunk(obs[key], *condition))
        return self.dense(parts[0] if len(parts) == 1 else torch.cat(parts, dim=1))


class _FlatPixels(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.flatten(1) / 255


def _is_grid(entry: ObsSpec) -> bool:
    return entry.kind == "categories" and len(entry.shape) == 3


def _picture_trunk(key: str, entry: ObsSpec, settings: EncoderSettings) -> tuple[nn.Module, int]:
    as_image = convolutions.AsImage(entry.shape)
    trunk, width = _trunk(key, as_image.entry, settings)
    return nn.Sequential(as_image, trunk), width


def _trunk(key: str, entry: ObsSpec, settings: EncoderSettings, texts: int = 0) -> tuple[nn.Module, int]:
    kind = settings.encoder
    if kind == "bottleneck" and _is_grid(entry):
        return bottleneck(entry, settings.bottleneck), settings.bottleneck.width
    if entry.kind == "tokens":
        return TextEncoder(entry), TextEncoder.width
    if texts and _is_grid(entry):
        grid = ConditionedGrid(entry, texts * TextEncoder.width)
        return grid, grid.width
    if entry.kind != "image":
        return flat_features(entry)
    if kind == "vpt":
        channels = [int(settings.vpt_width * count) for count in vpt.CHANNELS]
        return vpt.image_encoder(entry.shape, channels), vpt.FEATURES
    side = min(entry.shape[:2])
    if kind in ("auto", "bottleneck"):
        kind = "nature" if side >= convolutions.smallest_side(convolutions.NATURE) else "mlp"
    if kind == "mlp":
        return _FlatPixels(), entry.size
    if kind == "impala":
        trunk = convolutions.impala_trunk(entry.shape[2], scale=1 / 255)
    elif side < (needed := convolutions.smallest_side(_PLANS[kind])):
        raise InputError(f"The {kind} encoder needs {needed} pixels a side; {key!r} has {side}. Use impala or mlp.")
    else:
        convolutions.warn_of_unseen_edges(_PLANS[kind], entry.shape)
        trunk = convolutions.plain_trunk(entry.shape[2], _PLANS[kind], partial(nn.ReLU, True), scale=1 / 255)
    return trunk, convolutions.output_width(trunk, entry.shape)


def _own_encoder(settings: EncoderSettings, spec: Spec) -> tuple[nn.Module, int]:
    name = settings.encoder
    module = made(resolve(name), name, settings.kwargs, spec)
    if not isinstance(module, nn.Module):
        raise InputError(f"{name} returned a {type(module).__name__}, not a torch.nn.Module.")
    blank = {key: torch.zeros(2, *entry.shape, dtype=getattr(torch, entry.dtype)) for key, entry in spec.obs.items()}
    with torch.no_grad():
        features = module.eval()(_for_own(blank, spec.obs))
    if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != 2:
        found = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise InputError(f"{name} must map a batch of N observations to a tensor [N, features]; for 2 it gave {found}.")
    if (fixed := sum(tensor.nbytes for tensor in module.parameters() if not tensor.requires_grad)) > _MUCH_FROZEN:
        note(f"{name} has {fixed / 1e6:,.0f} MB of frozen weights. In parts.Frozen, no checkpoint would hold them.")
    return module.train(), features.shape[1]


def _for_own(obs: Tensors, entries: dict[str, ObsSpec]) -> dict[str, Any]:
    return {key: strings(obs[key]) if entry.kind == "text" else obs[key] for key, entry in entries.items()}
