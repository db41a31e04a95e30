"""What a run costs beside its learning: the command's start, logs and checkpoints, and memory over a long run."""

import subprocess
import sys
import time
from pathlib import Path

from measuring import train

USUAL_STEPS = 150_000


def help_seconds():
    started = time.perf_counter()
    subprocess.run([Path(sys.executable).with_name("outrider"), "--help"], check=True, capture_output=True)
    return time.perf_counter() - started


if __name__ == "__main__":
    print(f"outrider --help: {min(help_seconds() for _ in range(5)):.2f} s")
    for steps in (USUAL_STEPS, 10 * USUAL_STEPS):
        figures = train("ppo", "--preset", "cartpole", "--compile", "false", "--steps", steps)
        kept = sum(figures["shares"].get(phase, 0) for phase in ("logging", "saving"))
        print(
            f"ppo, {steps:,} steps: peak memory {figures['peak']:.3f} GB; logs and checkpoints {kept:.1%} of the time"
        )
