"""The classic control problems, with Gymnasium's constants. Each step moves states [N, ...] on in place, and gives
their observations, rewards and terminations."""

from math import cos, pi, sin

import numpy as np

from outrider.core.jit import kernel

Outcome = tuple[np.ndarray, np.ndarray, np.ndarray]


@kernel()
def count_step(ages: np.ndarray, limit: int, terminal: np.ndarray) -> np.ndarray:
    """Counts a step of each episode, and gives those that it ends."""
    ages += 1
    return terminal | (ages == limit)


@kernel()
def cart_pole(states: np.ndarray, actions: np.ndarray) -> Outcome:
    """Barto, Sutton and Anderson 1983: a cart of 1 kg, and a pole of 0.1 kg and 1 m."""
    fallen = np.empty(len(states), np.bool_)
    for slot, state in enumerate(states):
        x, speed, angle, spin = state
        push = ((10.0 if actions[slot] == 1 else -10.0) + 0.05 * spin**2 * sin(angle)) / 1.1
        turn = (9.8 * sin(angle) - cos(angle) * push) / (0.5 * (4 / 3 - 0.1 * cos(angle) ** 2 / 1.1))
        state[0] = x + 0.02 * speed
        state[1] = speed + 0.02 * (push - 0.05 * turn * cos(angle) / 1.1)
        state[2] = angle + 0.02 * spin
        state[3] = spin + 0.02 * turn
        fallen[slot] = abs(state[0]) > 2.4 or abs(state[2]) > pi / 15
    return states.astype(np.float32), np.ones(len(states), np.float32), fallen


@kernel()
def pendulum(states: np.ndarray, actions: np.ndarray) -> Outcome:
    reward = np.empty(len(states), np.float32)
    for slot, state in enumerate(states):
        angle = state[0]
        spin = state[1]
        torque = actions[slot, 0]
        reward[slot] = -(_wrapped(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2)
        state[1] = _within(spin + 0.05 * (15 * sin(angle) + 3 * torque), -8, 8)
        state[0] = angle + 0.05 * state[1]
    return seen(states, 1), reward, np.zeros(len(states), np.bool_)


@kernel()
def mountain_car(states: np.ndarray, actions: np.ndarray) -> Outcome:
    """Moore 1990."""
    arrived = _drive(states, 0.001 * (actions - 1), 0.5)
    return states.astype(np.float32), np.full(len(states), -1, np.float32), arrived


@kernel()
def continuous_mountain_car(states: np.ndarray, actions: np.ndarray) -> Outcome:
    arrived = _drive(states, 0.0015 * actions[:, 0], 0.45)
    return states.astype(np.float32), (100 * arrived - 0.1 * actions[:, 0] ** 2).astype(np.float32), arrived


@kernel()
def acrobot(states: np.ndarray, actions: np.ndarray) -> Outcome:
    """Sutton 1996: two links of 1 kg and 1 m, and one Runge-Kutta step of 0.2 s."""
    raised = np.empty(len(states), np.bool_)
    for slot, state in enumerate(states):
        torque = actions[slot] - 1.0
        first = _acrobot_rates(state, torque)
        second = _acrobot_rates(state + 0.1 * first, torque)
        third = _acrobot_rates(state + 0.1 * second, torque)
        state += 0.2 / 6 * (first + 2 * second + 2 * third + _acrobot_rates(state + 0.2 * third, torque))
        state[0], state[1] = _wrapped(state[0]), _wrapped(state[1])
        state[2], state[3] = _within(state[2], -4 * pi, 4 * pi), _within(state[3], -9 * pi, 9 * pi)
        raised[slot] = -cos(state[0]) - cos(state[0] + state[1]) > 1
    return seen(states, 2), (raised - 1).astype(np.float32), raised


@kernel()
def seen(states: np.ndarray, angles: int) -> np.ndarray:
    """The states, with each of the first `angles` numbers as its cosine and sine."""
    obs = np.empty((len(states), states.shape[1] + angles), np.float32)
    for slot, state in enumerate(states):
        for place, number in enumerate(state):
            if place < angles:
                obs[slot, 2 * place] = cos(number)
                obs[slot, 2 * place + 1] = sin(number)
            else:
                obs[slot, place + angles] = number
    return obs


@kernel()
def _drive(states: np.ndarray, force: np.ndarray, goal: float) -> np.ndarray:
    arrived = np.empty(len(states), np.bool_)
    for slot, state in enumerate(states):
        speed = _within(state[1] + force[slot] - 0.0025 * cos(3 * state[0]), -0.07, 0.07)
        state[0] = _within(state[0] + speed, -1.2, 0.6)
        state[1] = 0.0 if state[0] == -1.2 and speed < 0 else speed
        arrived[slot] = state[0] >= goal and state[1] >= 0
    return arrived


@kernel()
def _acrobot_rates(state: np.ndarray, torque: float) -> np.ndarray:
    shoulder, elbow, shoulder_spin, elbow_spin = state
    inertia = 3.5 + cos(elbow)
    coupling = 1.25 + 0.5 * cos(elbow)
    lower_pull = 4.9 * sin(shoulder + elbow)
    pull = -sin(elbow) * elbow_spin * (0.5 * elbow_spin + shoulder_spin) + 14.7 * sin(shoulder) + lower_pull
    drive = torque + coupling / inertia * pull - 0.5 * shoulder_spin**2 * sin(elbow) - lower_pull
    elbow_turn = drive / (1.25 - coupling**2 / inertia)
    return np.array((shoulder_spin, elbow_spin, -(coupling * elbow_turn + pull) / inertia, elbow_turn))


@kernel()
def _wrapped(angle: float) -> float:
    return (angle + pi) % (2 * pi) - pi


@kernel()
def _within(number: float, low: float, high: float) -> float:
    return min(max(number, low), high)
