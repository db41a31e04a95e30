"""Holds our Meta-World benchmarks to the real package, which the test suite replaces by a stand-in.

For each of the 50 problems, an episode must not depend on those before it, must hide the goal, and must be the one that
the package plays when its `set_task` is given the same placing. Needs `pip install '.[metaworld]'`.
"""

import pickle
import sys

import metaworld
import numpy as np

from outrider.envs.backends import meta_world
from outrider.envs.settings import EnvSettings

STEPS = 40


def episode(env, simulator):
    """Observations, rewards and the hidden goal, under fixed random actions."""
    env.reset()
    rng = np.random.default_rng(0)
    rows = []
    for _ in range(STEPS):
        observation, reward, *_ = env.step(rng.uniform(-1, 1, 4).astype(np.float32))
        rows.append([*observation, reward, *simulator._target_pos])
    return np.array(rows)


def faults_of(problem):
    ours = meta_world.make(EnvSettings(id=f"MetaWorld/ML1-{problem}")).unwrapped
    simulator = ours._simulator.env
    episodes = []
    for seed in (1, 2, 1):
        ours.draw_task(np.random.default_rng(seed))
        episodes.append(episode(ours, simulator))
    theirs = metaworld.ALL_V3_ENVIRONMENTS[problem]()
    placing = {"env_cls": type(theirs), "rand_vec": simulator._last_rand_vec, "partially_observable": True}
    theirs.set_task(metaworld.Task(problem, pickle.dumps(placing)))
    holds = {
        "depends on earlier episodes": np.array_equal(episodes[0], episodes[2]),
        "has one placing only": not np.array_equal(episodes[0], episodes[1]),
        "shows the goal": not episodes[0][:, 36:39].any(),
        "differs from the package's": np.array_equal(episodes[0], episode(theirs, theirs)),
    }
    return [f"{problem} {fault}" for fault, held in holds.items() if not held]


if __name__ == "__main__":
    faults = [fault for problem in metaworld.ALL_V3_ENVIRONMENTS for fault in faults_of(problem)]
    print("\n".join(faults) or f"All {len(metaworld.ALL_V3_ENVIRONMENTS)} problems agree with the package.")
    sys.exit(bool(faults))
