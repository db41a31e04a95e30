"""Runs of rejax on the work of a settings file, compiled once. bench.py starts it under the peers' own Python:

python benchmarks/speed/rejax_runs.py FILE SEED...

Two things are changed to make the work equal. Its replay draws with replacement, as ours does, where its own sampler
would rank the whole buffer for every batch. And its DQN takes `collect_steps` steps for each update, not one.
"""

import json
import statistics
import sys
import time
import tomllib
from pathlib import Path

import jax
import rejax
from rejax.buffers import ReplayBuffer


def drawn_with_replacement(buffer, count, key):
    rows = jax.random.randint(key, (count,), 0, buffer.num_entries)
    return jax.tree.map(lambda column: column[rows], buffer.data)


def ppo(work):
    own = work["ppo"]
    algorithm = rejax.PPO.create(
        env=work["env"]["id"],
        num_envs=work["env"]["count"],
        num_steps=own["rollout_steps"],
        num_minibatches=own["minibatches"],
        num_epochs=own["epochs"],
        max_grad_norm=0.5,
        ent_coef=0.0,
        agent_kwargs={"activation": work["net"]["activation"], "hidden_layer_sizes": work["net"]["hidden"]},
    )
    return algorithm, algorithm.train_iteration, work["env"]["count"] * own["rollout_steps"]


def replay_arguments(work):
    own = work[work["method"]]
    return {
        "env": work["env"]["id"],
        "batch_size": own["batch_size"],
        "learning_rate": own["lr"],
        "fill_buffer": work["explore"]["random_steps"],
        "buffer_size": 100_000,
    }


def dqn(work):
    explore = work["explore"]
    steps = work["collect_steps"]
    algorithm = rejax.DQN.create(
        **replay_arguments(work),
        ddqn=False,
        max_grad_norm=work["dqn"]["max_grad_norm"],
        polyak=0.0,
        target_update_freq=work["dqn"]["target_every"] * steps,
        total_timesteps=explore["random_steps"] + explore["epsilon_steps"],
        exploration_fraction=1.0,
        eps_end=explore["final_epsilon"],
        agent_kwargs={"activation": "relu"},
    )

    def without_update(_, state):
        epsilon = algorithm.epsilon_schedule(state.global_step)
        is_warm_up = state.global_step <= algorithm.fill_buffer
        state, transitions = algorithm.collect_transitions(state, epsilon, uniform=is_warm_up)
        return state.replace(replay_buffer=state.replay_buffer.extend(transitions))

    return algorithm, lambda state: algorithm.train_iteration(jax.lax.fori_loop(1, steps, without_update, state)), steps


def sac(work):
    algorithm = rejax.SAC.create(**replay_arguments(work), polyak=0.995, hidden_layer_sizes=work["net"]["hidden"])
    return algorithm, algorithm.train_iteration, 1


def main():
    work = tomllib.loads(Path(sys.argv[1]).read_text())
    ReplayBuffer.sample = drawn_with_replacement
    algorithm, iterate, stride = {"ppo": ppo, "dqn": dqn, "sac": sac}[work["method"]](work)

    @jax.jit
    def train(key, iterations):
        return jax.lax.fori_loop(0, iterations, lambda _, state: iterate(state), algorithm.init_state(key))

    def timed(key, steps):
        started = time.process_time()
        state = jax.block_until_ready(train(key, steps // stride))
        return state, time.process_time() - started

    timed(jax.random.PRNGKey(0), stride)
    start = time.process_time()
    opening = work["log"]["every"]  # which our own speed leaves out too
    speeds, scores, repeated = [], [], 0.0
    for seed in sys.argv[2:]:
        key = jax.random.PRNGKey(int(seed))
        _, of_opening = timed(key, opening)
        state, of_all = timed(key, work["steps"])
        speeds.append((work["steps"] - opening) / (of_all - of_opening))
        scores.append(float(algorithm.eval_callback(algorithm, state, key)[1].mean()))
        repeated += of_opening
    print(json.dumps({"speed": statistics.median(speeds), "start": start, "scores": scores, "repeated": repeated}))


if __name__ == "__main__":
    main()
