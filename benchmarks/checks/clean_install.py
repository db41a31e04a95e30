"""A wheel, and the last commit through git, each installed without extras into a new environment outside the checkout.

Each must check and learn an environment from a user's file, and name the extra that a command needs. Given the extras
of the suites, it must then play both, shortened, and report them beside the stored scores.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
OUTSIDE = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
FERRY = re.search(r"```python\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)[1]
NEEDS = {
    "train ppo --env ALE/Pong-v5": "atari",
    "train subgoals --preset montezuma-ram": "atari",
    "train ppo --preset crafter": "crafter",
    "train rnd --preset keycorridor": "envpool",
    "train amago --preset procgen-easy": "envpool",
    "train deckard --preset smoke --guide= --guide.model some/model": "llm",
    "data export data exported": "minari",
    "train ppo --env MiniGrid-Empty-5x5-v0": "minigrid",
    "train ppo --env Hopper-v5": "mujoco",
    "train borel --preset cheetah-vel": "mujoco",
    "export ferry ferry.onnx": "onnx",
    "report ferry --out curves.svg": "plot",
    "train ppo --env popgym-RepeatPreviousEasy-v0": "popgym",
    f"search {ROOT}/studies/acrobot-search.toml": "search",
    "data import log.parquet --out imported": "tables",
    "train ppo --preset smoke --trials 2 --ray local": "ray",
    "eval ferry --env ferry.py:Ferry --video": "video",
    "train ppo --preset smoke --log.wandb mine --log.wandb_mode offline": "wandb",
}
SUITES = ("popgym-easy", "exploration")
SHORTENED = "--steps 512 --eval.episodes 2 --eval.max_steps 20"


def check(source, folder):
    def run(program, *arguments, check=True):
        command = [folder / "venv" / "bin" / program, *arguments]
        done = subprocess.run(command, cwd=folder, env=OUTSIDE, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done

    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    for package in ("torch==2.13.0", source):
        run("pip", "install", "--no-compile", package)
    assert list(folder.glob("venv/lib/*/site-packages/outrider/py.typed"))
    (folder / "ferry.py").write_text(FERRY)
    (folder / "log.parquet").write_bytes(b"PAR1")
    assert json.loads(run("outrider", "check", "ferry.py:Ferry", "--json").stdout)["faults"] == []
    command = "train ppo --env ferry.py:Ferry --steps 60000 --out ferry --json"
    score = json.loads(run("outrider", *command.split()).stdout)["eval"]["test"]["success_rate"]
    assert score >= 0.9, score
    run("outrider", "report", "ferry")
    run("outrider", "data", "record", "ferry", "data", "--env", "ferry.py:Ferry")
    answers = {command: run("outrider", *command.split(), check=False) for command in NEEDS}
    silent = {c: one.stderr for c, one in answers.items() if one.returncode != 2 or f"[{NEEDS[c]}]" not in one.stderr}
    assert not silent, silent
    run("pip", "install", "--no-compile", "outrider[minigrid,popgym,robotics]")  # the installed one
    for suite in SUITES:
        report = json.loads(run("outrider", "study", suite, *SHORTENED.split(), "--out", suite, "--json").stdout)
        assert {one["status"] for one in report["runs"]} == {"finished"}, report["runs"]
        assert "(stored)" in (folder / suite / "table.md").read_text()
    return f"success {score:.2f}; {len(NEEDS)} commands each named the extra that they need; {len(SUITES)} suites ran"


def main():
    with tempfile.TemporaryDirectory() as wheels:
        subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", wheels, ROOT], check=True)
        for name, source in {"wheel": next(Path(wheels).glob("*.whl")).as_uri(), "git": f"git+file://{ROOT}"}.items():
            with tempfile.TemporaryDirectory() as folder:
                print(f"{name}: {check(source, Path(folder))}", flush=True)


if __name__ == "__main__":
    main()
