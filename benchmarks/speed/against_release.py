"""Today's code beside that of an earlier commit: the CPU time of a preset to a fixed score, and speeds on pixels.

Each side runs its own version of a preset, validates equally often, and is stopped at its first validation that
reaches the score. The time is the whole command's. Before it, a run up to its first row of metrics fills the caches
of kernels and compiled updates. Where a preset has changed, today's code also runs the earlier one.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from subprocess import DEVNULL

from measuring import train

from outrider.core import processor

ROOT = Path(__file__).resolve().parents[2]
TO_A_SCORE = {
    "rnd keycorridor": ("success_rate", 0.9, "--eval.every=40000"),
    "amago frozenlake": ("return_mean", 3.5, "--eval.every=50000"),
    "skipper lava-small": ("success_rate", 0.85, "--eval.every=80000"),
    "borel gridnavi": ("return_mean", 28, "--eval.every=2500"),
    "subgoals doorkey": ("success_rate", 0.85, "--eval.every=5000"),
}
BRIEFLY = ("--eval.episodes=1", "--eval.max_steps=10", "--eval.every=0")
SPEEDS = {
    "rnd montezuma-balance": (
        "--steps=8192",
        "--log.every=4096",
        "--bonus.warmup_steps=128",
        "--balance.train_on=taken",
    ),
    "ppo atari": ("--ppo.epochs=4", "--steps=8192", "--log.every=1024"),  # the work ppo-pong of bench.py
}


def program(source):
    return "-c", f"import sys; sys.path.insert(0, {str(source)!r}); import runpy; runpy.run_module('outrider')"


def has_begun(folder):
    return any(metrics.stat().st_size for metrics in folder.rglob("metrics.jsonl"))


def has_reached(name, bar, folder):
    metrics = folder / "metrics.jsonl"
    lines = metrics.read_text().split("\n")[:-1] if metrics.exists() else []
    return any(json.loads(line).get(f"validation/{name}", -math.inf) >= bar for line in lines)


def preset_in(source, work):
    [file] = source.rglob(f"{work.replace(' ', '/')}.toml")
    return file


def seconds_until(is_there, source, work, preset, seed):
    """And whether the run got there. If not, they are the whole run's."""
    method = work.split()[0]
    often = TO_A_SCORE[work][2]
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["train", method, f"--config={preset}", f"--seed={seed}", often, f"--out={folder}"]
        arguments += ["--preset=paper"] if any(source.rglob("paper.toml")) else []  # the file alone defines the work
        process = subprocess.Popen([sys.executable, *program(source), *arguments], stdout=DEVNULL, stderr=DEVNULL)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            time.sleep(0.3)
            if is_there(Path(folder)):
                os.kill(process.pid, 9)
        is_reached = is_there(Path(folder))
    _, status, usage = ended
    if status and not is_reached:
        sys.exit(f"{work} failed in {source}.")
    return usage.ru_utime + usage.ru_stime, is_reached


def seconds_to_score(source, work, preset, seed):
    name, bar, _ = TO_A_SCORE[work]
    seconds_until(has_begun, source, work, preset, seed)
    return seconds_until(partial(has_reached, name, bar), source, work, preset, seed)


def shown(seconds, is_reached):
    return f"{seconds:.0f}" if is_reached else f"not in {seconds:.0f}"


def compare_times(sources, works, seed):
    columns = "Today, with that preset | Times as fast | With today's preset | Times as fast"
    print(f"| Preset | Validation score | CPU-seconds then | {columns} |\n{'|---' * 7}|")
    ratios = []
    for work in works:
        earlier, current = (preset_in(source, work) for source in sources)
        then, alike = (seconds_to_score(source, work, earlier, seed) for source in sources)
        is_changed = earlier.read_text() != current.read_text()
        today = seconds_to_score(sources[1], work, current, seed) if is_changed else alike
        ratios.append([then[0] / alike[0], then[0] / today[0]])
        cells = [shown(*then), shown(*alike), f"{ratios[-1][0]:.2f}", shown(*today), f"{ratios[-1][1]:.2f}"]
        print(f"| `{work}` | {TO_A_SCORE[work][1]} | {' | '.join(cells)} |", flush=True)
    means = [f"{statistics.geometric_mean(column):.2f}" for column in zip(*ratios, strict=True)]
    print(f"| geometric mean | | | | {' | | '.join(means)} |\n")


def compare_speeds(sources, works):
    """The earlier side is in float32."""
    precisions = {"Today": ()} | ({"Today, in bfloat16": ("--net.bf16=true",)} if processor.multiplies_bf16() else {})
    columns = " | ".join(f"{name} | Times as fast" for name in precisions)
    print(f"| Preset | Steps per CPU-second then | {columns} |\n{'|---' * (2 + 2 * len(precisions))}|")
    for work in works:
        method, preset = work.split()
        arguments = (method, f"--preset={preset}", *SPEEDS[work], *BRIEFLY)
        then = train(*arguments, program=program(sources[0]))["speed"]
        speeds = [train(*arguments, *flags, program=program(sources[1]))["speed"] for flags in precisions.values()]
        cells = " | ".join(f"{today:.0f} | {today / then:.2f}" for today in speeds)
        print(f"| `{work}` | {then:.0f} | {cells} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--only", nargs="+", choices=[*TO_A_SCORE, *SPEEDS], default=[*TO_A_SCORE, *SPEEDS])
    parser.add_argument("--seed", type=int, default=20)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", options.commit, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        sources = Path(folder, "src"), ROOT / "src"
        if works := [work for work in options.only if work in TO_A_SCORE]:
            compare_times(sources, works, options.seed)
        if works := [work for work in options.only if work in SPEEDS]:
            compare_speeds(sources, works)


if __name__ == "__main__":
    main()
