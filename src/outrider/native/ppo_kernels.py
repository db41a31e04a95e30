"""PPO's acting, values and gradient steps. A distribution is a row as torch's heads give it: logits, mean, log std."""

import math
from typing import Any, NamedTuple

import numpy as np

from outrider.envs.backends.compiled import Slots, advance
from outrider.envs.backends.outcomes import Outcomes
from outrider.native.jit import entry, inner
from outrider.native.layers import (
    BLOCK,
    Adam,
    Inputs,
    Net,
    backward,
    descend,
    forward,
    gradient_at,
    load,
    outputs_at,
)

_HALF_LOG_TAU = 0.5 * math.log(math.tau)


class Heads(NamedTuple):
    logits: int
    mean: int
    value: int
    """The numbers of those layers. The actor's all come before any that only the critic needs."""
    log_std: int
    """Its place among the weights."""
    bounds: np.ndarray
    """Where the logits of each part of the action begin, and where the last one's end."""
    centre: np.ndarray
    radius: np.ndarray
    """Of each continuous axis."""


class Samples(NamedTuple):
    """The N steps of a rollout. `mask` and `shift` have no rows where there are none."""

    inputs: Inputs
    mask: np.ndarray
    shift: np.ndarray
    action: np.ndarray
    """float32: the choices, then the axes."""
    distribution: np.ndarray
    advantage: np.ndarray
    target: np.ndarray
    """[N, streams]."""


class Loss(NamedTuple):
    clip: float
    value_coef: float
    entropy_coef: float
    normalise_advantage: bool


@entry
def act(
    net: Net, heads: Heads, inputs: Inputs, mask: np.ndarray, noise: np.ndarray, rows: np.ndarray, action: np.ndarray
) -> None:
    """Fills in the distributions `rows`, and a draw from each. `noise` is Gumbel for a logit and normal for an axis."""
    parts = len(heads.bounds) - 1
    logits = heads.bounds[parts]
    axes = len(heads.centre)
    for begin in range(0, len(action), BLOCK):
        count = min(BLOCK, len(action) - begin)
        for row in range(count):
            load(net, inputs, begin + row, row)
        forward(net, count, max(heads.logits, heads.mean) + 1)
        for row in range(count):
            slot = begin + row
            _read_distribution(net, heads, row, rows[slot])
            for part in range(parts):
                best = -np.inf
                action[slot, part] = 0
                for choice in range(heads.bounds[part], heads.bounds[part + 1]):
                    score = rows[slot, choice] + noise[slot, choice]
                    if score > best and (not len(mask) or mask[slot, choice]):
                        best = score
                        action[slot, part] = choice - heads.bounds[part]
            for axis in range(axes):
                unit = (
                    rows[slot, logits + axis] + math.exp(rows[slot, logits + axes + axis]) * noise[slot, logits + axis]
                )
                action[slot, parts + axis] = heads.centre[axis] + heads.radius[axis] * unit


@entry
def act_at(
    time: int,
    net: Net,
    heads: Heads,
    obs: np.ndarray,
    normaliser: np.ndarray,
    noise: np.ndarray,
    rows: np.ndarray,
    action: np.ndarray,
) -> None:
    """One step of a rollout on a single vector. `normaliser` is [3, inputs]: mean, inverse std and bound."""
    inputs = Inputs(np.empty_like(obs), np.empty((len(obs), 0), np.int32))
    for slot in range(len(obs)):
        for place in range(obs.shape[1]):
            standard = (obs[slot, place] - normaliser[0, place]) * normaliser[1, place]
            inputs.dense[slot, place] = min(max(standard, -normaliser[2, place]), normaliser[2, place])
    act(net, heads, inputs, np.empty((0, 0), np.bool_), noise[time], rows[time], action[time])


@entry
def play(
    rules: Any,
    slots: Slots,
    outcomes: Outcomes,
    net: Net,
    heads: Heads,
    obs: np.ndarray,
    normaliser: np.ndarray,
    noise: np.ndarray,
    rows: np.ndarray,
    action: np.ndarray,
) -> None:
    """A whole rollout of a compiled task, from `obs`."""
    for time in range(len(action)):
        act_at(time, net, heads, obs, normaliser, noise, rows, action)
        advance(rules, slots, action[time], outcomes, time)
        obs = outcomes.obs[time]


@entry
def evaluate(net: Net, heads: Heads, inputs: Inputs, values: np.ndarray) -> None:
    for begin in range(0, len(values), BLOCK):
        count = min(BLOCK, len(values) - begin)
        for row in range(count):
            load(net, inputs, begin + row, row)
        forward(net, count, len(net.layers))
        for row in range(count):
            for stream in range(values.shape[1]):
                values[begin + row, stream] = net.memory[outputs_at(net, heads.value, row) + stream]


@entry
def learn(
    net: Net,
    adam: Adam,
    lr: float,
    heads: Heads,
    loss: Loss,
    samples: Samples,
    order: np.ndarray,
    ends: np.ndarray,
    metrics: np.ndarray,
    log_ratio: np.ndarray,
    entropy: np.ndarray,
) -> None:
    """A gradient step on each of the minibatches, which lie end to end in `order`.

    It fills in each step's `metrics` as `PPO` names them, the `log_ratio` of each sample in `order`, and each sample's
    `entropy` from before the update.
    """
    work = np.empty((3, samples.distribution.shape[1]), np.float32)
    old_log_prob = np.empty(len(entropy), np.float32)
    for index in range(len(entropy)):
        old_log_prob[index], entropy[index] = _score(heads, samples, index, samples.distribution[index], work)
    begin = 0
    for number, end in enumerate(ends):
        batch = order[begin:end]
        terms = _add_gradient(net, adam, heads, loss, samples, old_log_prob, batch, log_ratio[begin:end], work)
        metrics[number, 0] = terms[0] + loss.value_coef * terms[1] - loss.entropy_coef * terms[2]
        metrics[number, 1], metrics[number, 2], metrics[number, 3] = terms
        metrics[number, 4] = descend(net, adam, lr)
        begin = end


@inner
def _add_gradient(
    net: Net,
    adam: Adam,
    heads: Heads,
    loss: Loss,
    samples: Samples,
    old_log_prob: np.ndarray,
    batch: np.ndarray,
    log_ratio: np.ndarray,
    work: np.ndarray,
) -> tuple[float, float, float]:
    """Of eq. 9 of the paper. Returns its terms: the clipped surrogate, the squared value error and the entropy."""
    share = 1 / len(batch)
    centre, spread = _mean_and_std(samples.advantage, batch) if loss.normalise_advantage and share < 1 else (0.0, 1.0)
    logits = heads.bounds[-1]
    axes = len(heads.centre)
    for axis in range(axes):
        adam.gradient[heads.log_std + axis] = 0
    distribution = work[2]
    surrogates = errors = entropies = 0.0
    for begin in range(0, len(batch), BLOCK):
        count = min(BLOCK, len(batch) - begin)
        for row in range(count):
            load(net, samples.inputs, batch[begin + row], row)
        forward(net, count, len(net.layers))
        for row in range(count):
            index = batch[begin + row]
            _read_distribution(net, heads, row, distribution)
            for choice in range(logits if len(samples.shift) else 0):
                distribution[choice] += samples.shift[index, choice]
            log_prob, entropy = _score(heads, samples, index, distribution, work)
            log_ratio[begin + row] = log_prob - old_log_prob[index]
            ratio = math.exp(log_ratio[begin + row])
            advantage = (samples.advantage[index] - centre) / spread
            clipped = min(max(ratio, 1 - loss.clip), 1 + loss.clip)
            is_flat = clipped * advantage < ratio * advantage
            surrogates -= (clipped if is_flat else ratio) * advantage
            entropies += entropy
            by_log_prob = 0.0 if is_flat else -ratio * advantage
            for place in range(len(distribution)):
                gradient = share * (by_log_prob * work[0, place] - loss.entropy_coef * work[1, place])
                if place < logits:
                    net.memory[gradient_at(net, heads.logits, row) + place] = gradient
                elif place < logits + axes:
                    net.memory[gradient_at(net, heads.mean, row) + place - logits] = gradient
                else:
                    adam.gradient[heads.log_std + place - logits - axes] += gradient
            for stream in range(samples.target.shape[1]):
                error = net.memory[outputs_at(net, heads.value, row) + stream] - samples.target[index, stream]
                errors += error * error
                net.memory[gradient_at(net, heads.value, row) + stream] = share * loss.value_coef * 2 * error
        backward(net, count)
    return share * surrogates, share * errors, share * entropies


@inner
def _read_distribution(net: Net, heads: Heads, row: int, distribution: np.ndarray) -> None:
    logits = heads.bounds[-1]
    axes = len(heads.centre)
    for choice in range(logits):
        distribution[choice] = net.memory[outputs_at(net, heads.logits, row) + choice]
    for axis in range(axes):
        distribution[logits + axis] = net.memory[outputs_at(net, heads.mean, row) + axis]
        distribution[logits + axes + axis] = net.weights[heads.log_std + axis]


@inner
def _score(heads: Heads, samples: Samples, index: int, row: np.ndarray, gradients: np.ndarray) -> tuple[float, float]:
    """The log-probability of a sample's action under the distribution `row`, and the entropy.

    Their gradients by `row` go into the first two rows of `gradients`.
    """
    parts = len(heads.bounds) - 1
    log_prob = entropy = 0.0
    for part in range(parts):
        choices = range(heads.bounds[part], heads.bounds[part + 1])
        top = np.float32(-np.inf)
        for choice in choices:
            if not len(samples.mask) or samples.mask[index, choice]:
                top = max(top, row[choice])
        total = np.float32(0)
        for choice in choices:
            is_legal = not len(samples.mask) or samples.mask[index, choice]
            gradients[0, choice] = math.exp(row[choice] - top) if is_legal else 0
            total += gradients[0, choice]
        log_total = top + math.log(total)
        of_part = 0.0
        for choice in choices:
            gradients[0, choice] /= -total
            of_part += gradients[0, choice] * (row[choice] - log_total)
        for choice in choices:
            gradients[1, choice] = gradients[0, choice] * (row[choice] - log_total + of_part)
        taken = heads.bounds[part] + int(samples.action[index, part])
        gradients[0, taken] += 1
        log_prob += row[taken] - log_total
        entropy += of_part
    axes = len(heads.centre)
    for axis in range(axes):
        mean = heads.bounds[parts] + axis
        log_std = mean + axes
        precision = math.exp(-row[log_std])
        z_score = (
            (samples.action[index, parts + axis] - heads.centre[axis]) / heads.radius[axis] - row[mean]
        ) * precision
        log_prob -= 0.5 * z_score * z_score + row[log_std] + _HALF_LOG_TAU
        entropy += row[log_std] + _HALF_LOG_TAU + 0.5
        gradients[0, mean] = z_score * precision
        gradients[0, log_std] = z_score * z_score - 1
        gradients[1, mean] = 0
        gradients[1, log_std] = 1
    return log_prob, entropy


@inner
def _mean_and_std(values: np.ndarray, batch: np.ndarray) -> tuple[float, float]:
    total = squares = 0.0
    for place in range(len(batch)):
        total += values[batch[place]]
    mean = total / len(batch)
    for place in range(len(batch)):
        squares += (values[batch[place]] - mean) ** 2
    return mean, math.sqrt(squares / (len(batch) - 1)) + 1e-8
