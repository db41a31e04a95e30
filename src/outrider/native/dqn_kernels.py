"""DQN's acting and gradient steps, and its whole loop on a compiled task."""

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
    pack,
)


class Learner(NamedTuple):
    online: Net
    target: Net
    adam: Adam
    advantage: int
    value: int
    """The numbers of those layers. `value` comes later, or is 0 if the network is not dueling."""
    is_double: bool
    is_huber: bool
    tau: float
    target_every: int
    sums: np.ndarray
    """Over the updates since it was cleared: of the mean Q, the loss and the gradient's norm."""


class Transitions(NamedTuple):
    """B of them, with a target for each of H horizons. `mask` and `weight` are empty where there are none."""

    inputs: Inputs
    action: np.ndarray
    weight: np.ndarray
    reward: np.ndarray
    discount: np.ndarray
    """[H, B]."""
    reached: Inputs
    mask: np.ndarray
    """These two are [H * B, ...]."""


class Replay(NamedTuple):
    """The arrays of a `Ring`, and beside them the observation that each step led to."""

    obs: np.ndarray
    reached: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    last: np.ndarray
    terminal: np.ndarray
    age: np.ndarray
    times: int
    """How many steps of each environment it holds."""


class Plan(NamedTuple):
    """All that is random or scheduled in R rounds, drawn beforehand."""

    random_actions: np.ndarray
    """[R, steps, environments]: -1 where the policy chooses."""
    first_learning_round: int
    ranks: np.ndarray
    """[learning rounds, updates, B]: the steps to learn from, counted from the oldest."""
    lr: np.ndarray
    """[learning rounds, updates]."""
    gamma: float
    horizons: np.ndarray


@entry
def act(net: Net, advantage: int, inputs: Inputs, mask: np.ndarray, action: np.ndarray) -> None:
    """The advantages rank the actions as Q does."""
    for begin in range(0, len(action), BLOCK):
        count = min(BLOCK, len(action) - begin)
        _pass(net, inputs, begin, count, advantage + 1)
        for row in range(count):
            action[begin + row] = _best(net, advantage, row, mask, begin + row)


@entry
def learn(learner: Learner, lr: float, number: int, batch: Transitions, td_errors: np.ndarray) -> None:
    """The update of that number, from 1, with the move of the target network that may follow it."""
    net = learner.online
    horizons, size = batch.reward.shape
    actions = net.layers[learner.advantage].outputs
    targets = _targets(learner, batch)
    for begin in range(0, size, BLOCK):
        count = min(BLOCK, size - begin)
        _pass(net, batch.inputs, begin, count, len(net.layers))
        for row in range(count):
            index = begin + row
            q_taken = _q_value(learner, net, row, batch.action[index])
            share = (batch.weight[index] if len(batch.weight) else 1.0) / size
            slope = 0.0
            for horizon in range(horizons):
                error = q_taken - targets[horizon, index]
                bounded = min(max(error, -1.0), 1.0)
                learner.sums[1] += share * (bounded * (error - bounded / 2) if learner.is_huber else error * error)
                slope += share * (bounded if learner.is_huber else 2 * error)
            learner.sums[0] += q_taken / size
            td_errors[index] = abs(q_taken - targets[0, index])
            at = gradient_at(net, learner.advantage, row)
            for action in range(actions):
                net.memory[at + action] = slope * ((action == batch.action[index]) - (learner.value > 0) / actions)
            if learner.value:
                net.memory[gradient_at(net, learner.value, row)] = slope
        backward(net, count)
    learner.sums[2] += descend(net, learner.adam, lr)
    if number % learner.target_every == 0:
        _follow(learner.target.weights, net.weights, np.float32(learner.tau))
        pack(learner.target)


@entry
def play(
    rules: Any,
    slots: Slots,
    outcomes: Outcomes,
    learner: Learner,
    replay: Replay,
    plan: Plan,
    batch: Transitions,
    added: int,
    updates: int,
) -> None:
    """Rounds of steps and updates. The ring has `added` steps of each environment, and holds what to act on next."""
    rounds, steps, count = plan.random_actions.shape
    actions = np.empty((count, 1), np.float32)
    for turn in range(rounds):
        for place in range(steps):
            here = added * count % len(replay.obs)
            chosen = plan.random_actions[turn, place]
            obs = replay.obs[here : here + count]
            fill_in(learner.online, learner.advantage, obs, batch.inputs.hot, batch.mask, chosen)
            for slot in range(count):
                actions[slot, 0] = chosen[slot]
            advance(rules, slots, actions, outcomes, turn * steps + place)
            _store(replay, here, chosen, outcomes, turn * steps + place)
            added += 1
        _learn_round(turn, learner, replay, plan, batch, added, updates)


@entry
def fill_in(net: Net, advantage: int, obs: np.ndarray, hot: np.ndarray, mask: np.ndarray, action: np.ndarray) -> None:
    """Replaces each -1 in `action` by the best action."""
    best = np.empty_like(action)
    act(net, advantage, Inputs(obs, hot), mask, best)
    for slot in range(len(action)):
        if action[slot] < 0:
            action[slot] = best[slot]


@entry
def store_and_learn(
    outcomes: Outcomes,
    turn: int,
    learner: Learner,
    replay: Replay,
    plan: Plan,
    batch: Transitions,
    added: int,
    updates: int,
) -> None:
    """The rest of the round of that number, whose steps have been played. The counts are from before the plan."""
    _, steps, count = plan.random_actions.shape
    added += turn * steps
    for time in range(steps):
        chosen = plan.random_actions[turn, time]
        _store(replay, (added + time) * count % len(replay.obs), chosen, outcomes, turn * steps + time)
    _learn_round(turn, learner, replay, plan, batch, added + steps, updates)


@entry
def _learn_round(
    turn: int, learner: Learner, replay: Replay, plan: Plan, batch: Transitions, added: int, updates: int
) -> None:
    """`updates` were made before the plan's first."""
    row = turn - plan.first_learning_round
    per_round = plan.lr.shape[1]
    td_errors = np.empty(len(batch.action), np.float32)
    for update in range(per_round if row >= 0 else 0):
        _gather(replay, plan, plan.ranks[row, update], added, plan.random_actions.shape[2], batch)
        learn(learner, plan.lr[row, update], updates + row * per_round + update + 1, batch, td_errors)


@inner
def _pass(net: Net, inputs: Inputs, begin: int, count: int, layers: int) -> None:
    for row in range(count):
        load(net, inputs, begin + row, row)
    forward(net, count, layers)


@entry
def _targets(learner: Learner, batch: Transitions) -> np.ndarray:
    horizons, size = batch.reward.shape
    targets = np.empty((horizons, size))
    selector = learner.online if learner.is_double else learner.target
    for begin in range(0, horizons * size, BLOCK):
        count = min(BLOCK, horizons * size - begin)
        _pass(learner.target, batch.reached, begin, count, len(selector.layers))
        if learner.is_double:
            _pass(selector, batch.reached, begin, count, learner.advantage + 1)
        for row in range(count):
            horizon, index = divmod(begin + row, size)
            best = _best(selector, learner.advantage, row, batch.mask, begin + row)
            next_value = _q_value(learner, learner.target, row, best)
            targets[horizon, index] = batch.reward[horizon, index] + batch.discount[horizon, index] * next_value
    return targets


@inner
def _best(net: Net, advantage: int, row: int, mask: np.ndarray, index: int) -> int:
    at = outputs_at(net, advantage, row)
    best = -1
    for action in range(net.layers[advantage].outputs):
        if (not len(mask) or mask[index, action]) and (best < 0 or net.memory[at + action] > net.memory[at + best]):
            best = action
    return max(best, 0)


@inner
def _q_value(learner: Learner, net: Net, row: int, action: int) -> float:
    at = outputs_at(net, learner.advantage, row)
    q_value = np.float64(net.memory[at + action])
    if learner.value:
        actions = net.layers[learner.advantage].outputs
        q_value += net.memory[outputs_at(net, learner.value, row)]
        for other in range(actions):
            q_value -= net.memory[at + other] / actions
    return q_value


@inner
def _follow(ours: np.ndarray, theirs: np.ndarray, tau: float) -> None:
    kept = np.float32(1) - tau
    for place in range(len(ours)):
        ours[place] = kept * ours[place] + tau * theirs[place]


@inner
def _store(replay: Replay, here: int, action: np.ndarray, outcomes: Outcomes, time: int) -> None:
    """As `Ring.add` does."""
    count = outcomes.last.shape[1]
    for slot in range(count):
        row = here + slot
        following = (row + count) % len(replay.obs)
        replay.action[row] = action[slot]
        replay.reward[row] = outcomes.reward[time, slot]
        replay.last[row] = outcomes.last[time, slot]
        replay.terminal[row] = outcomes.terminal[time, slot]
        replay.last[following] = False
        replay.age[following] = 0 if replay.last[row] else replay.age[row] + 1
        for place in range(replay.obs.shape[1]):
            replay.reached[row, place] = outcomes.reached[time, slot, place]
            replay.obs[following, place] = outcomes.obs[time, slot, place]


@inner
def _gather(replay: Replay, plan: Plan, ranks: np.ndarray, added: int, count: int, batch: Transitions) -> None:
    """As `n_step_batch` does."""
    rows = len(replay.obs)
    size = min(added, replay.times) * count
    oldest = (added * count - size) % rows
    for index in range(len(ranks)):
        first = (oldest + ranks[index]) % rows
        batch.action[index] = replay.action[first]
        for place in range(replay.obs.shape[1]):
            batch.inputs.dense[index, place] = replay.obs[first, place]
        for horizon in range(len(plan.horizons)):
            row = first
            reward = 0.0
            discount = 1.0
            for summed in range(1, plan.horizons[horizon] + 1):
                reward += discount * replay.reward[row]
                discount *= 0.0 if replay.terminal[row] else plan.gamma
                if summed == plan.horizons[horizon] or replay.last[row] or ranks[index] + summed * count >= size:
                    break
                row = (row + count) % rows
            batch.reward[horizon, index] = reward
            batch.discount[horizon, index] = discount
            for place in range(replay.obs.shape[1]):
                batch.reached.dense[horizon * len(ranks) + index, place] = replay.reached[row, place]
