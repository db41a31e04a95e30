"""Steps per CPU-second and peak memory of any training command, such as:

    python benchmarks/throughput.py rnd --preset montezuma --steps 12288

The speed is taken between the first row of metrics and the last, so set-up and warm-up are shown apart.
"""

import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path


def main():
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "outrider", "train", *sys.argv[1:], "--out", folder]
        subprocess.run(command, check=True, stdout=sys.stderr)
        first, *_, last = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
        result = json.loads(Path(folder, "result.json").read_text())
    speed = (last["env_steps"] - first["env_steps"]) / (last["time/cpu_seconds"] - first["time/cpu_seconds"])
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{speed:,.1f} steps per CPU-second; peak memory {peak / 1e9:.2f} GB")
    print(f"set-up and warm-up: {first['time/cpu_seconds'] - first['env_steps'] / speed:,.0f} CPU-seconds")
    for name, seconds in last.items():
        if name.endswith("_seconds") and name not in ("time/cpu_seconds", "time/wall_seconds"):
            print(f"{name.removeprefix('time/').removesuffix('_seconds')}: {seconds / last['time/wall_seconds']:.1%}")
    print(f"test return {result['eval']['test']['return_mean']:,.1f}")


if __name__ == "__main__":
    main()
