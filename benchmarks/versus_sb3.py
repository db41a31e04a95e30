"""PPO on CartPole beside Stable-Baselines3: the same work, interleaved, in steps per CPU-second.

Stable-Baselines3 is installed into .venv-peers on first use. Imports and the final test are left out on both
sides; our figure includes logs and checkpoints.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WORK = ROOT / "benchmarks" / "ppo-cartpole.toml"
PEERS = ROOT / ".venv-peers"


def outrider_side(seed):
    with tempfile.TemporaryDirectory() as folder:
        command = ["train", "ppo", "--config", WORK, "--seed", seed, "--out", folder, "--json"]
        result = run(sys.executable, "-m", "outrider", *command)
        last = json.loads(Path(folder, "metrics.jsonl").read_text().splitlines()[-1])
    return {"speed": last["env_steps"] / last["time/cpu_seconds"], "score": result["eval"]["test"]["return_mean"]}


def sb3_side(seed):
    """Runs under the peers' own Python."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    work = tomllib.loads(WORK.read_text())
    env, ppo = work["env"], work["ppo"]
    torch.set_num_threads(work["threads"])
    model = PPO(
        "MlpPolicy",
        make_vec_env(env["id"], env["count"], seed),
        n_steps=ppo["rollout_steps"],
        batch_size=env["count"] * ppo["rollout_steps"] // ppo["minibatches"],
        n_epochs=ppo["epochs"],
        policy_kwargs={"net_arch": work["net"]["hidden"]},
        seed=seed,
        device="cpu",
    )
    started = time.process_time()
    model.learn(work["steps"])
    speed = model.num_timesteps / (time.process_time() - started)
    score, _ = evaluate_policy(model, make_vec_env(env["id"], 8, seed + 1000), work["eval"]["episodes"])
    return {"speed": speed, "score": float(score)}


def run(*command):
    return json.loads(subprocess.run(list(map(str, command)), check=True, capture_output=True).stdout)


def install_peers():
    if not list(PEERS.glob("lib/*/site-packages/stable_baselines3")):
        subprocess.run([sys.executable, "-m", "venv", PEERS], check=True)
        pip = [PEERS / "bin" / "pip", "install", "--quiet", "--constraint", ROOT / "constraints.txt"]
        subprocess.run([*pip, "torch==2.13.0", "stable-baselines3"], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--sb3-seed", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.sb3_seed is not None:
        print(json.dumps(sb3_side(options.sb3_seed)))
        return
    install_peers()
    runs = {"Outrider": [], "Stable-Baselines3": []}
    for seed in range(options.repeats):
        runs["Outrider"].append(outrider_side(seed))
        runs["Stable-Baselines3"].append(run(PEERS / "bin" / "python", __file__, "--sb3-seed", seed))
    speeds = {name: statistics.median(one["speed"] for one in ones) for name, ones in runs.items()}
    for name, ones in runs.items():
        each = ", ".join(f"{one['speed']:,.0f} (return {one['score']:.0f})" for one in ones)
        print(f"{name}: median {speeds[name]:,.0f} steps per CPU-second; {each}")
    print(f"ratio {speeds['Outrider'] / speeds['Stable-Baselines3']:.2f}")


if __name__ == "__main__":
    main()
