"""One run of Stable-Baselines3 or SBX on the work of a settings file. bench.py starts it under the peers' own Python:

python benchmarks/speed/peers.py sb3|sbx FILE SEED
"""

import importlib
import json
import sys
import time
import tomllib
from pathlib import Path

import gymnasium
import torch
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack


class Mark(BaseCallback):
    """Notes the CPU time at which the run has got going, as our first row of metrics does."""

    def __init__(self, steps):
        super().__init__()
        self.steps, self.seconds = steps, None

    def _on_step(self):
        if self.seconds is None and self.num_timesteps > self.steps:
            self.seconds = time.process_time()
        return True


def make_envs(name, count, seed):
    if not name.startswith("ALE/"):
        return make_vec_env(name, count, seed)
    gymnasium.register_envs(importlib.import_module("ale_py"))
    wrapping = {"noop_max": 0, "terminal_on_life_loss": False}
    envs = make_vec_env(
        name, count, seed, env_kwargs={"frameskip": 1}, wrapper_class=AtariWrapper, wrapper_kwargs=wrapping
    )
    return VecFrameStack(envs, 4)


def arguments(work):
    """Our settings under their names."""
    own = work[work["method"]]
    network = {"policy_kwargs": {"net_arch": work["net"]["hidden"]}} if "hidden" in work["net"] else {}
    if work["method"] == "ppo":
        batch = work["env"]["count"] * own["rollout_steps"] // own["minibatches"]
        return network | {"n_steps": own["rollout_steps"], "batch_size": batch, "n_epochs": own["epochs"]}
    explore = work["explore"]
    common = {"batch_size": own["batch_size"], "learning_rate": own["lr"], "learning_starts": explore["random_steps"]}
    if work["method"] == "sac":
        return network | common
    plan = {
        "train_freq": work["collect_steps"],
        "target_update_interval": own["target_every"] * work["collect_steps"],
        "exploration_fraction": (explore["random_steps"] + explore["epsilon_steps"]) / work["steps"],
        "exploration_final_eps": explore["final_epsilon"],
    }
    return network | common | plan


def main():
    peer, file, seed = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    work = tomllib.loads(file.read_text())
    name, is_atari = work["env"]["id"], work["env"]["id"].startswith("ALE/")
    torch.set_num_threads(1)
    learner = getattr(importlib.import_module({"sb3": "stable_baselines3", "sbx": "sbx"}[peer]), work["method"].upper())
    envs = make_envs(name, work["env"].get("count", 1), seed)
    model = learner("CnnPolicy" if is_atari else "MlpPolicy", envs, seed=seed, device="cpu", **arguments(work))
    mark = Mark(work["log"]["every"])
    model.learn(work["steps"], mark)
    speed = (model.num_timesteps - mark.steps) / (time.process_time() - mark.seconds)
    episodes = work["eval"]["episodes"]
    score, _ = evaluate_policy(model, make_envs(name, min(episodes, 8), seed + 1000), episodes, not is_atari)
    learnt = mark.steps - work.get("explore", {}).get("random_steps", 0)
    print(json.dumps({"speed": speed, "start": mark.seconds - learnt / speed, "scores": [float(score)]}))


if __name__ == "__main__":
    main()
