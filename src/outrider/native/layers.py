"""Forward and backward passes through a tree of dense layers, a block of rows at a time, and Adam."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from outrider.native.jit import entry, inner
from outrider.native.products import look_up, matrix, multiply
from outrider.nets.optimiser import BETA1, BETA2

BLOCK = 64
"""Rows in a pass, so that a layer's outputs stay in the nearest cache."""
ACTIVATIONS = ("none", "tanh", "relu", "leaky_relu")
ONE = 0
ZEROS = 16
"""Where the memory holds a 1, and a row of zeros as wide as any layer."""

LAYER = np.dtype(
    [
        ("source", np.int64),  # the layer that it reads; layer 0 stands for the observation's dense entries
        ("inputs", np.int64),
        ("outputs", np.int64),
        ("width", np.int64),  # its outputs, padded
        ("activation", np.int64),
        ("is_last_reader", np.int64),  # of its source, and so the first to write that one's gradient
        ("weight", np.int64),  # in the optimiser's vector, as [outputs, inputs]
        ("bias", np.int64),
        ("packed", np.int64),  # in the memory: the transposed weight and then the bias, [inputs + 1, width]
        ("packed_gradient", np.int64),
        ("padded", np.int64),  # the weight, [outputs, the source's width]
        ("out", np.int64),  # [BLOCK, width]
        ("out_gradient", np.int64),
    ]
)

_F = np.float32
_TANH_EDGE = _F(9)
_SLOPE = _F(0.01)
_NEGLIGIBLE = _F(1e-30)


def _tanh_fraction(depth: int) -> tuple[tuple[Any, ...], ...]:
    """Lambert's tanh x = x / (1 + x^2 / (3 + x^2 / (5 + ...))) as x P(x^2) / Q(x^2), highest power first."""
    upper = Polynomial([2.0 * depth + 1])
    lower = Polynomial([1.0])
    for odd in range(2 * depth - 1, 0, -2):
        upper, lower = odd * upper + Polynomial([0, 1]) * lower, upper
    return tuple(tuple(part.coef[::-1].astype(_F) / _F(lower.coef[0])) for part in (lower, upper))


_TANH_ABOVE, _TANH_BELOW = _tanh_fraction(13)


class Net(NamedTuple):
    layers: np.ndarray
    """Of `LAYER`, each after its source."""
    memory: np.ndarray
    hot: np.ndarray
    """int32 [BLOCK, places]: the inputs that are 1, for the observation's categories."""
    columns: np.ndarray
    """Our inputs are the dense ones first. This is the place of each among torch's."""
    weights: np.ndarray
    """The optimiser's vector, of which torch's parameters are views."""


class Inputs(NamedTuple):
    """N observations."""

    dense: np.ndarray
    hot: np.ndarray


class Adam(NamedTuple):
    gradient: np.ndarray
    first: np.ndarray
    second: np.ndarray
    steps: np.ndarray
    eps: float
    max_norm: float


@entry
def pack(net: Net) -> None:
    """Lays the weights out for the products. It must follow every change to them."""
    for number in range(1, len(net.layers)):
        layer = net.layers[number]
        _transpose(net, layer, net.weights, layer.packed, np.bool_(True))
        for output in range(layer.outputs if layer.source else 0):
            padded = net.memory[layer.padded + output * net.layers[layer.source].width :]
            weight = net.weights[layer.weight + output * layer.inputs :]
            for place in range(layer.inputs):
                padded[place] = weight[place]


@inner
def load(net: Net, inputs: Inputs, index: int, row: int) -> None:
    """One observation into one row of the block."""
    dense = outputs_at(net, np.int64(0), row)
    for place in range(inputs.dense.shape[1]):
        net.memory[dense + place] = inputs.dense[index, place]
    for place in range(inputs.hot.shape[1]):
        net.hot[row, place] = inputs.hot[index, place]


@inner
def outputs_at(net: Net, number: int, row: int) -> int:
    return net.layers[number].out + row * net.layers[number].width


@inner
def gradient_at(net: Net, number: int, row: int) -> int:
    return net.layers[number].out_gradient + row * net.layers[number].width


@inner
def forward(net: Net, rows: int, layers: int) -> None:
    """Through the first `layers` layers."""
    for number in range(1, layers):
        layer = net.layers[number]
        source = net.layers[layer.source]
        out = matrix(layer.out, layer.width, 1)
        packed = matrix(layer.packed, layer.width, 1)
        bias = matrix(layer.packed + layer.inputs * layer.width, 0, 1)
        read = matrix(source.out, source.width, 1)
        multiply(net.memory, out, bias, read, packed, rows, layer.width, source.outputs)
        if not layer.source and net.hot.shape[1]:
            look_up(net.memory, out, packed, net.hot, rows, layer.width, np.bool_(False))
        _activate(net.memory[layer.out : layer.out + rows * layer.width], layer.activation)


@inner
def backward(net: Net, rows: int) -> None:
    """Adds to the weights' gradient, from that of the last layers' outputs."""
    memory = net.memory
    for number in range(len(net.layers) - 1, 0, -1):
        layer = net.layers[number]
        source = net.layers[layer.source]
        width = layer.width
        _through_activation(
            memory[layer.out_gradient :], memory[layer.out : layer.out + rows * width], layer.activation
        )
        of_out = matrix(layer.out_gradient, width, 1)
        of_weight = matrix(layer.packed_gradient, width, 1)
        of_bias = matrix(layer.packed_gradient + layer.inputs * width, width, 1)
        multiply(memory, of_weight, of_weight, matrix(source.out, 1, source.width), of_out, source.outputs, width, rows)
        multiply(memory, of_bias, of_bias, matrix(ONE, 0, 0), of_out, np.int64(1), width, rows)
        if layer.source:
            of_source = matrix(source.out_gradient, source.width, 1)
            start = matrix(ZEROS, 0, 1) if layer.is_last_reader else of_source
            padded = matrix(layer.padded, source.width, 1)
            multiply(memory, of_source, start, of_out, padded, rows, source.width, layer.outputs)
        elif net.hot.shape[1]:
            look_up(memory, of_out, of_weight, net.hot, rows, width, np.bool_(True))


@inner
def descend(net: Net, adam: Adam, lr: float) -> float:
    """One step of Adam, as `nets.optimiser` takes it, on what `backward` has added up. Returns the gradient's norm.

    The gradient of a parameter that is in no layer must be in `adam.gradient` already.
    """
    gradient = adam.gradient
    for number in range(1, len(net.layers)):
        layer = net.layers[number]
        _transpose(net, layer, gradient, layer.packed_gradient, np.bool_(False))
        summed = net.memory[layer.packed_gradient :]
        for place in range((layer.inputs + 1) * layer.width):
            summed[place] = 0
    square = _F(0)
    for place in range(len(gradient)):
        square += gradient[place] * gradient[place]
    norm = math.sqrt(square)
    scale = _F(min(adam.max_norm / (norm + 1e-6), 1.0) if adam.max_norm else 1.0)
    adam.steps[0] += 1
    step_size = _F(lr / (1 - BETA1 ** np.float64(adam.steps[0])))
    correction = _F(1 / math.sqrt(1 - BETA2 ** np.float64(adam.steps[0])))
    eps = _F(adam.eps)
    for place in range(len(gradient)):
        clipped = scale * gradient[place]
        first = adam.first[place] + _F(1 - BETA1) * (clipped - adam.first[place])
        second = _F(BETA2) * adam.second[place] + _F(1 - BETA2) * clipped * clipped
        # The moments of an unused weight would decay into subnormal numbers, which are many times as slow.
        adam.first[place] = _F(0) if abs(first) < _NEGLIGIBLE else first
        adam.second[place] = _F(0) if second < _NEGLIGIBLE else second
        net.weights[place] -= step_size * first / (math.sqrt(second) * correction + eps)
    pack(net)
    return norm


@inner
def _transpose(net: Net, layer: Any, flat: np.ndarray, packed: int, is_inward: bool) -> None:
    """Between a layer's part of a vector like the optimiser's, and its packed form."""
    stride = np.uint64(layer.inputs)
    for place in range(layer.inputs + 1):
        ours = net.memory[packed + place * layer.width :]
        if place == layer.inputs:
            theirs = flat[layer.bias :]
            stride = np.uint64(1)
        else:
            theirs = flat[layer.weight + (place if layer.source else net.columns[place]) :]
        if is_inward:
            for output in range(layer.outputs):
                ours[output] = theirs[np.uint64(output) * stride]
        else:
            for output in range(layer.outputs):
                theirs[np.uint64(output) * stride] = ours[output]


@inner
def _activate(values: np.ndarray, activation: int) -> None:
    if activation == 1:
        for place in range(len(values)):
            values[place] = _tanh(values[place])
    elif activation:
        slope = _SLOPE if activation == 3 else _F(0)
        for place in range(len(values)):
            values[place] *= _F(1) if values[place] > 0 else slope


@inner
def _through_activation(gradient: np.ndarray, values: np.ndarray, activation: int) -> None:
    if activation == 1:
        for place in range(len(values)):
            gradient[place] *= _F(1) - values[place] * values[place]
    elif activation:
        slope = _SLOPE if activation == 3 else _F(0)
        for place in range(len(values)):
            gradient[place] *= _F(1) if values[place] > 0 else slope


@inner
def _tanh(x: Any) -> Any:
    """Within 1e-6. Unlike the library's, it vectorises."""
    x = _TANH_EDGE if x > _TANH_EDGE else -_TANH_EDGE if x < -_TANH_EDGE else x
    y = x * x
    a = _TANH_ABOVE
    b = _TANH_BELOW
    above = (((((a[0] * y + a[1]) * y + a[2]) * y + a[3]) * y + a[4]) * y + a[5]) * y + a[6]
    below = ((((((b[0] * y + b[1]) * y + b[2]) * y + b[3]) * y + b[4]) * y + b[5]) * y + b[6]) * y + b[7]
    return x * above / below
