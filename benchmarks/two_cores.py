"""PPO on Pong with two cores against one, by the wall clock. It needs an idle machine."""

import statistics
from pathlib import Path

from measuring import train

WAYS = {
    "one core": (),
    "--threads 2 --env.workers 2": ("--threads", 2, "--env.workers", 2),
    "--overlap true": ("--overlap", "true"),
}

if __name__ == "__main__":
    work = ("ppo", "--config", Path(__file__).with_name("ppo-pong.toml"), "--eval.max_steps", 10)
    rounds = [{name: train(*work, *flags)["wall_speed"] for name, flags in WAYS.items()} for _ in range(3)]
    speeds = {name: statistics.median(one[name] for one in rounds) for name in WAYS}
    for name, speed in speeds.items():
        print(f"{name}: {speed:.0f} steps a second, {speed / speeds['one core']:.2f} times")
