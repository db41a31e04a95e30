"""The most steps per CPU-second that this machine's arithmetic allows for the work of a settings file."""

import time
from itertools import pairwise

import numba
import numpy as np
import torch

from outrider.envs.backends.atari import AtariEnv, game_of
from outrider.envs.settings import AtariSettings
from outrider.native.products import matrix, multiply
from outrider.nets.convolutions import NATURE

SIZES = {"CartPole-v1": (4, 2), "Pendulum-v1": (3, 1)}


def dense(*sizes):
    """The operations of each layer, for one sample."""
    return [2 * inputs * outputs for inputs, outputs in pairwise(sizes)]


def nature(side=84, channels=4):
    layers = []
    for filters, kernel, stride in NATURE:
        side = (side - kernel) // stride + 1
        layers.append(2 * side**2 * kernel**2 * channels * filters)
        channels = filters
    return [*layers, *dense(side**2 * channels, 512, 7)]


def trained(layers):
    """Forward, the weights' gradient, and the inputs' gradient, which the first layer does not need."""
    return 3 * sum(layers) - layers[0]


def operations_per_step(work):
    own = work[work["method"]]
    if game_of(work["env"]["id"]):
        return sum(nature()) + own["epochs"] * trained(nature())
    (inputs, actions), hidden = SIZES[work["env"]["id"]], work["net"]["hidden"]
    actor = dense(inputs, *hidden, actions)
    if work["method"] == "ppo":
        return sum(sum(tower) + own["epochs"] * trained(tower) for tower in (actor, dense(inputs, *hidden, 1)))
    if work["method"] == "dqn":
        return sum(actor) + own["batch_size"] / work["collect_steps"] * (trained(actor) + sum(actor))
    critic = dense(inputs + actions, *work["net"]["critic_hidden"], 1)
    # Each of two critics: as a target, trained, and forward and back for the actor.
    return sum(actor) + own["batch_size"] * (sum(actor) + trained(actor) + 2 * (3 * sum(critic) + trained(critic)))


def least_seconds(action, repeats):
    times = []
    for _ in range(repeats):
        started = time.process_time()
        action()
        times.append(time.process_time() - started)
    return min(times)


@numba.njit
def products(memory, repeats):
    out, left, right = matrix(0, 64, 1), matrix(256, 64, 1), matrix(512, 64, 1)
    for _ in range(repeats):
        multiply(memory, out, out, left, right, np.int64(4), np.int64(64), np.int64(64))


def operations_per_second(side=1024, repeats=50_000):
    """In float32. MKL does not reach an AMD processor's peak; a product that never leaves the nearest cache does."""
    torch.set_num_threads(1)
    square = torch.randn(side, side)
    memory = torch.zeros(512 + 64 * 64).numpy()
    of_torch = 2 * side**3 / least_seconds(lambda: square @ square, 10)
    return max(of_torch, repeats * 2 * 4 * 64 * 64 / least_seconds(lambda: products(memory, repeats), 10))


def emulator_seconds(env_id):
    if not (game := game_of(env_id)):
        return 0
    settings = AtariSettings()
    ale = AtariEnv(game, settings).ale
    return least_seconds(lambda: [ale.act(0) for _ in range(100 * settings.repeat)], 5) / 100


def limit(work):
    return 1 / (operations_per_step(work) / operations_per_second() + emulator_seconds(work["env"]["id"]))
