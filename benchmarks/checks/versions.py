"""Every method's smoke preset at the lowest versions that pyproject.toml allows, and at the newest.

Each set is installed into a new environment, with MiniGrid, which one of the presets plays.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DEPENDENCIES = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"] + ["minigrid>=3"]
NEWEST = {requirement.partition(">=")[0]: requirement for requirement in DEPENDENCIES}
LOWEST = {name: requirement.replace(">=", "==") for name, requirement in NEWEST.items()}


def check(requirements, folder):
    """Returns whether every smoke run ended."""
    python = folder / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run(
        [python, "-m", "pip", "install", "--quiet", "--no-compile", *requirements.values(), ROOT], check=True
    )
    installed = json.loads(subprocess.check_output([python, "-m", "pip", "list", "--format=json"]))
    print(", ".join(f"{one['name']} {one['version']}" for one in installed if one["name"].lower() in requirements))
    sys.stdout.flush()
    return subprocess.run([python, "-I", ROOT / "benchmarks/checks/smoke_digests.py"]).returncode == 0


def main():
    sets = {"lowest": LOWEST, "newest": NEWEST}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(sets), default=list(sets))
    parser.add_argument("--torch", metavar="VERSION", help="use this one in both, such as one with a build for the CPU")
    options = parser.parse_args()
    fixed = {"torch": f"torch=={options.torch}"} if options.torch else {}
    failed = []
    for name in options.only:
        print(f"The {name} versions:", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            failed += [] if check(sets[name] | fixed, Path(folder)) else [f"A run failed at the {name} versions."]
    sys.exit("\n".join(failed) or 0)


if __name__ == "__main__":
    main()
