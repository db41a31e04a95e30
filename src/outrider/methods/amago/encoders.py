"""Step encoders: from one step's observation, previous reward and previous action to a vector."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from outrider.core.errors import InputError, suggest
from outrider.core.imports import names_code
from outrider.core.spec import FEEDBACK, ObsSpec, Spec, float_pictures
from outrider.methods.amago.settings import StepEncoderSettings
from outrider.methods.amago.statistics import InputNorm
from outrider.nets import convolutions
from outrider.nets.augmentation import random_shift
from outrider.nets.batch_sizes import filled
from outrider.nets.convolutions import AsImage
from outrider.nets.encoders import Encoder, EncoderSettings
from outrider.nets.layers import OneHot, Tensors, flat_features, orthogonal
from outrider.nets.mlp import MLP
from outrider.nets.products import Linear
from outrider.nets.text import TextEncoder, refuse_whole_text
from outrider.nets.windows import Windows
from outrider.ops.symlog import symlog

_FEEDBACK_FEATURES = 12
_PLANS = {"nature": convolutions.NATURE, "drq": convolutions.DRQ, "gridworld": convolutions.GRIDWORLD}
_STARTS: dict[str, Callable[[nn.Conv2d], object]] = {"centre": convolutions.delta_orthogonal, "dense": orthogonal}
_IMPALA_POOLS = [(width, 3, 2) for width in convolutions.IMPALA_WIDTHS]


def make_encoder(spec: Spec, settings: StepEncoderSettings) -> nn.Module:
    """A module from observations {key: [N, ...]} to [N, width]. In training it is also given their `Windows`."""
    for key in settings.keys:
        if key not in spec.obs:
            raise InputError(f"encoder.keys names {key!r}, which the observation lacks. {suggest(key, spec.obs)}")
    entries = {key: entry for key, entry in spec.obs.items() if key in (*(settings.keys or spec.obs), FEEDBACK)}
    if names_code(settings.kind):
        return OwnEncoder(replace(spec, obs=entries), settings)
    refuse_whole_text(entries)
    maps = ("image",) if settings.kind == "auto" else ("image", "categories")
    images = [key for key, entry in entries.items() if entry.kind in maps and len(entry.shape) == 3]
    if settings.kind == "mlp" or (settings.kind == "auto" and not images):
        return FlatEncoder(entries, settings)
    images = images or float_pictures(entries)
    if not images:
        raise InputError(f"The {settings.kind} encoder needs an image, and there is none. Use --encoder mlp.")
    return ImageEncoder(entries, images, settings)


class _Joined(nn.Module):
    """Entries side by side as one float row."""

    def __init__(self, entries: dict[str, ObsSpec]) -> None:
        super().__init__()
        self._entries = entries
        features = [
            (TextEncoder(entry), TextEncoder.width) if entry.kind == "tokens" else flat_features(entry)
            for entry in entries.values()
        ]
        self.parts = nn.ModuleList(part for part, _ in features)
        self.width = sum(width for _, width in features)

    def forward(self, obs: Tensors) -> Tensor:
        named = zip(self._entries.items(), self.parts, strict=True)
        return torch.cat([part(obs[key] / 128 - 1 if of.kind == "image" else obs[key]) for (key, of), part in named], 1)


class _NormalisedMLP(MLP):
    def __init__(self, sizes: tuple[int, ...]) -> None:
        super().__init__(sizes, "leaky_relu", make_layer=Linear)
        self.norm = nn.LayerNorm(sizes[-1])

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(super().forward(x))


class FlatEncoder(nn.Module):
    def __init__(self, entries: dict[str, ObsSpec], settings: StepEncoderSettings) -> None:
        super().__init__()
        self._symlog = settings.symlog
        self.joined = _Joined(entries)
        self.norm = InputNorm(self.joined.width) if settings.normalise else None
        self.mlp = _NormalisedMLP((self.joined.width, *settings.hidden, settings.width))

    def forward(self, obs: Tensors, windows: Windows | None = None) -> Tensor:
        x = symlog(self.joined(obs)) if self._symlog else self.joined(obs)
        if self.norm and windows:
            self.norm.update(x)
        return self.mlp(self.norm(x) if self.norm else x)


class ImageTrunk(nn.Module):
    """Reads pixels, or a map of categories such as MiniGrid's, as `width` features."""

    def __init__(self, key: str, entry: ObsSpec, kind: str, start: str = "dense") -> None:
        super().__init__()
        side = min(entry.shape[:2])
        if kind == "auto":
            kind = "nature" if side >= convolutions.smallest_side(convolutions.NATURE) else "gridworld"
        needed = convolutions.smallest_side(_PLANS.get(kind, _IMPALA_POOLS))
        if side < needed:
            raise InputError(f"The {kind} encoder needs {needed} pixels a side; {key!r} has {side}. Use a smaller one.")
        self.one_hot = OneHot(entry.classes, entry.shape[2]) if entry.classes else None
        channels = self.one_hot.width if self.one_hot else entry.shape[2]
        if kind == "impala":
            layers = convolutions.impala_layers(channels, nn.LeakyReLU, pool_padding=0, norm_groups=4)
        else:
            convolutions.warn_of_unseen_edges(_PLANS[kind], entry.shape)
            initialise = None if kind == "gridworld" else _STARTS[start]
            layers = convolutions.plain_layers(channels, _PLANS[kind], partial(nn.LeakyReLU, inplace=True), initialise)
        self.layers = convolutions.flattened(nn.Sequential(*layers))
        with torch.no_grad():
            self.width = self(torch.zeros(1, *entry.shape, dtype=torch.uint8)).shape[1]

    def forward(self, images: Tensor) -> Tensor:
        if self.one_hot:
            return self.layers(self.one_hot(images.flatten(0, 2)).unflatten(0, images.shape[:3]))
        return self.layers(images.float().div_(128).sub_(1))


class ImageEncoder(nn.Module):
    """Each image's features beside a few made from everything else."""

    def __init__(self, entries: dict[str, ObsSpec], images: list[str], settings: StepEncoderSettings) -> None:
        super().__init__()
        self._images = images
        self._settings = settings
        width = settings.width
        self._as_images = {key: AsImage(entries[key].shape) for key in images if entries[key].kind == "vector"}
        entries = entries | {key: as_image.entry for key, as_image in self._as_images.items()}
        trunks = [ImageTrunk(key, entries[key], settings.kind, settings.start) for key in images]
        self.trunks = nn.ModuleList(nn.Sequential(trunk, Linear(trunk.width, width)) for trunk in trunks)
        self.norm = nn.BatchNorm1d(len(images) * width) if settings.batch_norm else None
        others = {key: entry for key, entry in entries.items() if key not in images}
        self.joined = _Joined(others) if others else None
        extra = 0
        if self.joined:
            extra = _FEEDBACK_FEATURES if list(others) == [FEEDBACK] else max(_FEEDBACK_FEATURES, width // 4)
            self.from_others = Linear(self.joined.width, extra)
        self.merge = nn.Sequential(nn.LeakyReLU(), Linear(len(images) * width + extra, width), nn.LayerNorm(width))

    def forward(self, obs: Tensors, windows: Windows | None = None) -> Tensor:
        obs = obs | {key: as_image(obs[key]) for key, as_image in self._as_images.items()}
        parts = [
            self._encode_images(trunk, obs[key], windows) for key, trunk in zip(self._images, self.trunks, strict=True)
        ]
        if self.norm:
            parts = [self.norm(torch.cat(parts, dim=1))]
        if self.joined:
            parts.append(self.from_others(symlog(self.joined(obs))))
        return self.merge(torch.cat(parts, dim=1))

    def _encode_images(self, trunk: nn.Module, images: Tensor, windows: Windows | None) -> Tensor:
        shift = self._settings.shift
        chunk = self._settings.chunk
        if windows and shift:  # a quarter of the windows stay as the actor sees them
            untouched = min(-(-windows.count // 4), windows.count - 1)
            images = random_shift(images, shift, int(windows.lengths[:untouched].sum()))
        if not windows:
            return trunk(images)
        count = len(images)
        if not 0 < chunk < count:
            return trunk(filled(images))[:count]
        return torch.cat([checkpoint(trunk, part, use_reentrant=False) for part in filled(images).split(chunk)])[:count]


class OwnEncoder(nn.Module):
    """The user's network, which reads the whole observation, brought to the encoder's width."""

    def __init__(self, spec: Spec, settings: StepEncoderSettings) -> None:
        super().__init__()
        own = Encoder(spec, EncoderSettings(settings.kind, settings.kwargs))
        self.layers = nn.Sequential(own, Linear(own.width, settings.width), nn.LayerNorm(settings.width))

    def forward(self, obs: Tensors, windows: Windows | None = None) -> Tensor:
        return self.layers(obs)
