"""The network of VPT (Baker et al. 2022, arXiv 2206.11795): an IMPALA encoder under a transformer with a memory."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from outrider.core.errors import InputError
from outrider.core.protocols import Carry
from outrider.core.spec import ActionSpec
from outrider.nets.heads import CategoricalHead
from outrider.nets.products import Linear

FEATURES = 256
CHANNELS = (16, 32, 32)
_BASES = 10  # of the relative positions


class Sizes(NamedTuple):
    image: tuple[int, ...]
    channels: tuple[int, ...]
    width: int
    heads: int
    layers: int
    context: int
    expansion: int
    temperature: float


def _scaled(layer: nn.Linear | nn.Conv2d, norm: float) -> nn.Linear | nn.Conv2d:
    """Gives each output's weights that length."""
    with torch.no_grad():
        weight = layer.weight
        weight *= norm / torch.linalg.vector_norm(weight, dim=tuple(range(1, weight.ndim)), keepdim=True)
        if layer.bias is not None:
            layer.bias.zero_()
    return layer


class NormedLayer(nn.Module):
    """A norm, a layer, a ReLU. Only a layer without a norm has a bias."""

    def __init__(self, norm: nn.Module, layer: nn.Module) -> None:
        super().__init__()
        self.norm = norm
        self.layer = layer

    @staticmethod
    def dense(inputs: int, outputs: int, scale: float = 1.0) -> "NormedLayer":
        return NormedLayer(nn.LayerNorm(inputs), _scaled(Linear(inputs, outputs, bias=False), scale))

    @staticmethod
    def convolution(inputs: int, outputs: int, scale: float = 1.0, normed: bool = True) -> "NormedLayer":
        layer = _scaled(nn.Conv2d(inputs, outputs, 3, padding=1, bias=not normed), scale)
        return NormedLayer(nn.GroupNorm(1, inputs) if normed else nn.Identity(), layer)

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(self.norm(x)).relu_()


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv0, self.conv1 = (NormedLayer.convolution(channels, channels, 1.5**0.25) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv1(self.conv0(x))


class _Stack(nn.Module):
    def __init__(self, inputs: int, outputs: int, is_first: bool) -> None:
        super().__init__()
        self.entry = NormedLayer.convolution(inputs, outputs, normed=not is_first)
        self.pooled_norm = nn.GroupNorm(1, outputs)
        self.blocks = nn.Sequential(_Residual(outputs), _Residual(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return self.blocks(self.pooled_norm(nn.functional.max_pool2d(self.entry(x), 3, 2, 1)))


class Stacks(nn.Module):
    """From uint8 images [N, height, width, channels], which are resized if need be, to [N, self.width]."""

    def __init__(self, image: Sequence[int], channels: Sequence[int]) -> None:
        super().__init__()
        self._size = tuple(image[:2])
        shrink = 2 ** len(channels)
        sizes = enumerate(pairwise((image[2], *channels)))
        self.stacks = nn.Sequential(*(_Stack(*pair, is_first=not index) for index, pair in sizes))
        self.width = channels[-1] * -(-image[0] // shrink) * -(-image[1] // shrink)

    def forward(self, images: Tensor) -> Tensor:
        x = images.permute(0, 3, 1, 2).float()
        if x.shape[2:] != self._size:  # as OpenCV's bilinear resize, which does not smooth
            x = nn.functional.interpolate(x, self._size, mode="bilinear").round()
        return self.stacks(x / 255).flatten(1)


def image_encoder(image: Sequence[int], channels: Sequence[int]) -> nn.Sequential:
    stacks = Stacks(image, channels)
    return nn.Sequential(stacks, NormedLayer.dense(stacks.width, FEATURES, 1.4))


class Socket(nn.Sequential):
    """A place for an adapter. While it is empty it changes nothing."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width


class Block(nn.Module):
    """Its sockets are on the branches, before the skips join."""

    def __init__(self, width: int, heads: int, context: int, expansion: int, scale: float) -> None:
        super().__init__()
        self._heads = heads
        self.norm = nn.LayerNorm(width)
        self.query = _scaled(Linear(width, width), 0.1)
        self.key = _scaled(Linear(width, width, bias=False), 0.2)
        self.value = _scaled(Linear(width, width, bias=False), scale**0.5)
        self.out = _scaled(Linear(width, width), scale**0.5)
        self.position = _scaled(Linear(width, heads * _BASES), 0.1)
        self.lag_table = nn.Parameter(0.2 * torch.randn(_BASES, context))
        self.expand = NormedLayer.dense(width, expansion * width)
        self.contract = _scaled(Linear(expansion * width, width), scale)
        self.after_attention = Socket(width)
        self.after_mlp = Socket(width)

    def forward(self, x: Tensor, keys: Tensor, values: Tensor, lag: Tensor, hidden: Tensor) -> tuple[Tensor, ...]:
        """`x` is [B, T, width] and the cache [B, M, width]; `lag` [T, M + T] and `hidden` [B, T, M + T] pair them."""

        def by_head(y: Tensor) -> Tensor:
            return y.unflatten(-1, (self._heads, -1)).transpose(1, 2)

        x = self.norm(x)  # the skip too carries the normalised input
        keys = torch.cat([keys, self.key(x)], dim=1)
        values = torch.cat([values, self.value(x)], dim=1)
        query = by_head(self.query(x))
        by_lag = by_head(self.position(x)) @ self.lag_table
        scores = query @ by_head(keys).mT / query.shape[-1]  # by the head's size, not by its root
        scores = scores + by_lag.gather(-1, lag.expand_as(scores))
        read = scores.masked_fill(hidden[:, None], -1e9).softmax(-1) @ by_head(values)
        x = x + self.after_attention(self.out(read.transpose(1, 2).flatten(2)))
        return x + self.after_mlp(self.contract(self.expand(x))), keys, values


class Blocks(nn.Module):
    """A step sees the last `context` steps of its episode, itself included, however the steps are cut into calls."""

    def __init__(self, width: int, heads: int, layers: int, context: int, expansion: int) -> None:
        super().__init__()
        if width % heads:
            raise InputError(f"The memory's width ({width}) must be a multiple of its heads ({heads}).")
        self.width = width
        self._context = context
        self.blocks = nn.ModuleList(
            Block(width, heads, context, expansion, (2 * layers) ** -0.5) for _ in range(layers)
        )

    def initial(self, count: int) -> Carry:
        blank = next(self.parameters()).new_zeros(count, self._context, self.width)
        cache = {f"{name}.{layer}": blank for layer in range(len(self.blocks)) for name in ("keys", "values")}
        return cache | {"valid": blank[..., 0].bool()}

    def forward(self, x: Tensor, first: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        context = self._context
        places = torch.arange(self._context + len(x), device=x.device)
        lag = places[context:, None] - places
        episode = torch.cat([carry["valid"].long() - 1, first.T.cumsum(1)], dim=1)  # -1 where nothing is cached
        hidden = (episode[:, context:, None] != episode[:, None]) | (lag < 0) | (lag >= context)
        x = x.transpose(0, 1)
        lag = lag.clamp(0, context - 1)
        kept = {"valid": episode[:, -context:] == episode[:, -1:]}
        for layer, block in enumerate(self.blocks):
            x, keys, values = block(x, carry[f"keys.{layer}"], carry[f"values.{layer}"], lag, hidden)
            kept |= {f"keys.{layer}": keys[:, -context:].detach(), f"values.{layer}": values[:, -context:].detach()}
        return x.transpose(0, 1), kept


class VPTMemory(nn.Module):
    """All that lies between the image's features and the heads."""

    def __init__(self, inputs: int, width: int, heads: int, layers: int, context: int, expansion: int) -> None:
        super().__init__()
        self.width = width
        self.entry = NormedLayer.dense(inputs, width)
        self.core = Blocks(width, heads, layers, context, expansion)
        self.final = nn.Sequential(nn.ReLU(), NormedLayer.dense(width, width), nn.LayerNorm(width))

    def initial(self, count: int) -> Carry:
        return self.core.initial(count)

    def forward(self, x: Tensor, first: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        x, carry = self.core(self.entry(x), first, carry)
        return self.final(x), carry


class MinecraftHead(CategoricalHead):
    """The camera's logits, then the buttons'. The temperature holds in training too."""

    def __init__(self, width: int, spec: ActionSpec, temperature: float) -> None:
        nn.Module.__init__(self)
        self.spec = spec
        self._temperature = temperature
        self.camera, self.buttons = (Linear(width, size) for size in spec.sizes)

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([self.camera(features), self.buttons(features)], dim=-1) / self._temperature


class _ValueHead(nn.Linear):
    """Its output is in normalised units. Fine-tuning starts a new head, so the statistics never move here."""

    mean: Tensor
    mean_square: Tensor
    debias: Tensor

    def __init__(self, width: int) -> None:
        super().__init__(width, 1)
        for name, shape in (("mean", (1,)), ("mean_square", (1,)), ("debias", ())):
            self.register_buffer(name, torch.zeros(shape))

    def denormalised(self, output: Tensor) -> Tensor:
        mean, mean_square = (moment / self.debias.clamp(min=1e-5) for moment in (self.mean, self.mean_square))
        return output * (mean_square - mean**2).clamp(min=0.01).sqrt() + mean


class VPT(nn.Module):
    """The whole policy, as OpenAI's files hold it."""

    def __init__(self, sizes: Sizes, action: ActionSpec) -> None:
        super().__init__()
        self.encoder = image_encoder(sizes.image, sizes.channels)
        self.memory = VPTMemory(FEATURES, sizes.width, sizes.heads, sizes.layers, sizes.context, sizes.expansion)
        self.head = MinecraftHead(sizes.width, action, sizes.temperature)
        self.value_head = _ValueHead(sizes.width)

    def forward(self, images: Tensor, first: Tensor, carry: Carry) -> tuple[Tensor, Tensor, Carry]:
        """From images [T, B, ...] to logits, normalised values and the next carry."""
        features, carry = self.memory(self.encoder(images.flatten(0, 1)).unflatten(0, first.shape), first, carry)
        return self.head(features), self.value_head(features), carry
