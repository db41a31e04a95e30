"""Outrider beside Stable-Baselines3 and SBX on the same work: one thread, interleaved, in steps per CPU-second.

The peers are installed into .venv-peers on first use. Our speed includes logs and checkpoints. Imports, set-up and
compiling are shown apart, as start-up. Beside a ratio of medians stands its range over the rounds.
It exits with 1 if our scores are clearly below a peer's.
"""

import argparse
import statistics
import subprocess
import sys
import tomllib
from functools import partial
from pathlib import Path

import arithmetic
from measuring import run, train

HERE = Path(__file__).resolve().parent
PEERS = HERE.parents[1] / ".venv-peers"
PACKAGES = ("stable-baselines3==2.9.2", "sbx-rl==0.28.0", "ale-py", "opencv-python-headless")
ONE_THREAD = {"OMP_NUM_THREADS": "1", "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"}
GYMNASIUM = {"on Gymnasium's task": ("--env.backend", "gymnasium")}
UNCOMPILED = {"on Gymnasium's task, not compiled": ("--env.backend", "gymnasium", "--compile", "false")}
WORKS = {
    "ppo-cartpole": (("sb3", "sbx"), GYMNASIUM | UNCOMPILED),
    "dqn-cartpole": (("sb3", "sbx"), GYMNASIUM),
    "sac-pendulum": (("sb3", "sbx"), {}),
    "ppo-pong": (("sb3",), {}),
}
"""The peers of each, and our variants."""


def install_peers():
    if not list(PEERS.glob("lib/*/site-packages/sbx")):
        subprocess.run([sys.executable, "-m", "venv", PEERS], check=True)
        pip = [PEERS / "bin" / "pip", "install", "--quiet", "--constraint", HERE.parents[1] / "constraints.txt"]
        subprocess.run([*pip, "torch==2.13.0"], check=True)
        subprocess.run([*pip, *PACKAGES], check=True)


def ours(method, file, flags, seed):
    return train(method, "--config", file, "--seed", seed, *flags)


def theirs(peer, file, seed):
    figures, _, peak = run(PEERS / "bin" / "python", HERE / "peers.py", peer, file, seed, **ONE_THREAD)
    return figures | {"peak": peak}


def falls_short(our_scores, their_scores):
    """Every run of ours is below every run of theirs, by more than a tenth."""
    return max(our_scores) < min(their_scores) - 0.1 * abs(min(their_scores))


def compare(name, repeats):
    file, (peers, variants) = HERE / f"{name}.toml", WORKS[name]
    work = tomllib.loads(file.read_text())
    flags = {"Outrider": ()} | {f"Outrider, {label}": variant for label, variant in variants.items()}
    sides = {side: partial(ours, work["method"], file, variant) for side, variant in flags.items()}
    sides |= {peer.upper(): partial(theirs, peer, file) for peer in peers}
    runs, limits = {side: [] for side in sides}, []
    for seed in range(repeats):
        limits.append(arithmetic.limit(work))
        for side, measure in sides.items():
            runs[side].append(measure(seed))

    def median(side, figure):
        return statistics.median(one[figure] for one in runs[side])

    scores = {side: [one["score"] for one in ones] for side, ones in runs.items()}
    for side in sides:
        speed = median(side, "speed")
        ratios = [one["speed"] / sb3["speed"] for one, sb3 in zip(runs[side], runs["SB3"], strict=True)]
        spread = "" if side == "SB3" else f" ({min(ratios):.1f} to {max(ratios):.1f})"
        speeds = (
            f"{speed:,.0f} | {speed / median('SB3', 'speed'):.2f}{spread} | {speed / statistics.median(limits):.0%}"
        )
        costs = f"{median(side, 'start'):.0f} s | {median(side, 'peak'):.2f} GB"
        print(f"| `{name}` | {side} | {speeds} | {costs} | {', '.join(f'{x:.0f}' for x in scores[side])} |", flush=True)
    return [f"{name}: we score below {p}" for p in peers if falls_short(scores["Outrider"], scores[p.upper()])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(WORKS), default=list(WORKS))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    install_peers()
    print("| Work | Library | Steps per CPU-second | Times SB3 | Of the limit | Start-up | Peak memory | Returns |")
    print("|---" * 8 + "|")
    faults = [fault for name in options.only for fault in compare(name, options.repeats)]
    sys.exit("\n".join(faults) or 0)


if __name__ == "__main__":
    main()
