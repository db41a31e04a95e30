"""Runs per minute of a whole `outrider study` command on one core and on two. It needs Linux and an idle machine.

python benchmarks/speed/study_scaling.py
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def measure(cores, seeds, steps):
    """Seconds of the whole command, and from its first run's start to its last run's end."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "outrider", "train", "ppo", "--preset", "cartpole", "--out", folder]
        started = time.perf_counter()
        subprocess.run(
            [*command, "--trials", str(seeds), "--steps", steps],
            check=True,
            stdout=subprocess.DEVNULL,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
        seconds = time.perf_counter() - started
        starts, ends = (
            [path.stat().st_mtime for path in Path(folder).glob(f"runs/*/{name}")]
            for name in ("config.toml", "result.json")
        )
    return seconds, max(ends) - min(starts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--steps", default="81920")
    options, cores = parser.parse_args(), sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        parser.error("this needs two cores")
    one, two = (measure(cores[:count], options.seeds, options.steps) for count in (1, 2))
    for name, slow, fast in zip(("the whole command", "without start-up and the report"), one, two, strict=True):
        rates = " and ".join(f"{60 * options.seeds / seconds:.2f}" for seconds in (slow, fast))
        print(f"{name}: {slow:.1f} s on one core, {fast:.1f} s on two; {rates} runs a minute; {slow / fast:.2f} times")


if __name__ == "__main__":
    main()
