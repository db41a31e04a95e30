"""How near `--dry-run` comes to the real run. Each command is a process of its own, as a user's is."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

COMMANDS = ["ppo --env LunarLander-v3", "dqn --env Acrobot-v1", "borel --preset wind-small"]


def train(command, *flags):
    words = [sys.executable, "-m", "outrider", "train", *command.split(), *flags, "--json"]
    return json.loads(subprocess.run(words, check=True, capture_output=True).stdout)


def main():
    print("| `outrider train` | CPU-seconds: foreseen, real | Peak memory in MB | Disk in MB |\n|---|---|---|---|")
    for command in sys.argv[1:] or COMMANDS:
        foreseen = train(command, "--dry-run")
        with tempfile.TemporaryDirectory() as folder:
            real = train(command, "--out", folder)
            real["disk_bytes"] = sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())
        units = {"cpu_seconds": (1, 0), "peak_memory_bytes": (1e6, 0), "disk_bytes": (1e6, 1)}
        cells = [
            ", ".join(f"{one[name] / unit:,.{digits}f}" for one in (foreseen, real))
            for name, (unit, digits) in units.items()
        ]
        print(f"| `{command}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
