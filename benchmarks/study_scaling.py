"""Runs per minute of a whole `outrider study` command on one core and on two. It needs Linux and an idle machine.

python benchmarks/study_scaling.py
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def measure(cores, seeds, steps):
    """The command's seconds, and those of them that its runs took, added up."""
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
        results = [json.loads(path.read_text()) for path in Path(folder).glob("runs/*/result.json")]
    return seconds, sum(result["wall_seconds"] for result in results)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--steps", default="147456")
    options, cores = parser.parse_args(), sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        parser.error("this needs two cores")
    totals = []
    for count in (1, 2):
        seconds, in_runs = measure(cores[:count], options.seeds, options.steps)
        totals.append(seconds)
        print(
            f"on {count}: {60 * options.seeds / seconds:.2f} runs a minute; {seconds:.1f} s in all, "
            f"{in_runs / options.seeds:.1f} s a run, {seconds - in_runs / count:.1f} s outside runs"
        )
    print(f"two cores give {totals[0] / totals[1]:.2f} times the runs per minute of one")


if __name__ == "__main__":
    main()
