"""CPU time for one batch of 256 from a full ring, at one capacity and at ten times that."""

import time

import numpy as np

from outrider.core.spec import ActionSpec, ObsSpec, Spec
from outrider.core.step import Step
from outrider.replay.batches import n_step_batch, sequence_batch
from outrider.replay.ring import Ring
from outrider.replay.samplers import Prioritised, ReplaySettings, Uniform

SPEC = Spec({"obs": ObsSpec("vector", (17,))}, ActionSpec("discrete", (4,)))
ENVS, BATCH, CAPACITIES = 100, 256, (100_000, 1_000_000)


def filled(capacity, rng):
    ring, before = Ring(SPEC, ENVS, capacity), Step.start({"obs": np.zeros((ENVS, 17), np.float32)})
    for _ in range(capacity // ENVS + 10):
        obs, last = rng.random((ENVS, 17), np.float32), rng.random(ENVS) < 0.005
        after = Step({"obs": obs}, obs[:, 0], last, last, last, {}, {"obs": obs[last]} if last.any() else {})
        ring.add(before, np.zeros(ENVS, np.int64), after)
        before = after
    return ring


def samplers(ring, rng):
    uniform, prioritised = Uniform(ring, rng), Prioritised(ring, ReplaySettings(), rng)

    def by_priority():
        index, _ = prioritised.draw(BATCH)
        n_step_batch(ring, index, 0.99)
        prioritised.update_priorities(index, rng.random(BATCH))

    return {
        "uniform": lambda: n_step_batch(ring, uniform.draw(BATCH)[0], 0.99),
        "5-step": lambda: n_step_batch(ring, uniform.draw(BATCH)[0], 0.99, (5,)),
        "prioritised, with its update": by_priority,
        "sequences of 32": lambda: sequence_batch(ring, uniform.draw(BATCH)[0], 32),
    }


def microseconds(draw, repeats=200):
    started = time.process_time()
    for _ in range(repeats):
        draw()
    return (time.process_time() - started) / repeats * 1e6


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    both = [samplers(filled(capacity, rng), rng) for capacity in CAPACITIES]
    for name in both[0]:
        small, large = np.median([[microseconds(draws[name]) for draws in both] for _ in range(7)], axis=0)
        print(f"{name}: {small:.0f} us, then {large:.0f} us; ratio {large / small:.2f}")
