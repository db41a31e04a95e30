"""One run of rltools' SAC on the work of a settings file. bench.py starts it under the peers' own Python:

python benchmarks/speed/rltools_runs.py FILE SEED

rltools has no discrete actions, so it cannot do the CartPole works. It compiles with g++, and links to OpenBLAS.
"""

import contextlib
import json
import os
import statistics
import sys
import time
import tomllib
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import rltools


def make_env(name, seed):
    env = gymnasium.wrappers.RescaleAction(gymnasium.make(name), np.float32(-1), np.float32(1))
    env.reset(seed=seed)
    return env


def learner(work, seed):
    [width] = set(work["net"]["hidden"])
    return rltools.SAC(
        partial(make_env, work["env"]["id"], seed),
        enable_evaluation=False,
        STEP_LIMIT=work["steps"],
        N_WARMUP_STEPS=work["explore"]["random_steps"],
        ACTOR_BATCH_SIZE=work["sac"]["batch_size"],
        CRITIC_BATCH_SIZE=work["sac"]["batch_size"],
        ACTOR_HIDDEN_DIM=width,
        CRITIC_HIDDEN_DIM=width,
        OPTIMIZER_ALPHA=work["sac"]["lr"],
    ).State(seed)


def episode_return(state, env):
    observation, _ = env.reset()
    total, is_over = 0.0, False
    while not is_over:
        observation, reward, terminated, truncated, _ = env.step(np.asarray(state.action(observation), np.float32))
        total, is_over = total + reward, terminated or truncated
    return total


@contextlib.contextmanager
def printing_to_stderr():
    """Its C++ prints too, and the standard output is for the figures."""
    kept = os.dup(1)
    os.dup2(2, 1)
    yield
    sys.stdout.flush()
    os.dup2(kept, 1)


def main():
    work, seed = tomllib.loads(Path(sys.argv[1]).read_text()), int(sys.argv[2])
    opening = work["log"]["every"]  # which our own speed leaves out too
    with printing_to_stderr():
        state = learner(work, seed)
        start = sum(os.times()[:4])  # with the compiler's
        for step in range(work["steps"]):
            if step == opening:
                started = time.process_time()
            state.step()
        speed = (work["steps"] - opening) / (time.process_time() - started)
        env = make_env(work["env"]["id"], seed + 1000)
        score = statistics.fmean(episode_return(state, env) for _ in range(work["eval"]["episodes"]))
    print(json.dumps({"speed": speed, "start": start, "scores": [score]}))


if __name__ == "__main__":
    main()
