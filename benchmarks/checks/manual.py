"""Runs the commands in the manual's blocks, shortened, on the files that the manual shows.

With `--release COMMIT` it runs that release's manual, examples and studies on today's code. A training that has not
ended after some seconds is interrupted, and passes if it saves itself.
"""

import argparse
import contextlib
import importlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from forks import Command

ROOT = Path(__file__).resolve().parents[2]
SECONDS, SECONDS_IF_NEEDED = 8, 300
INTERRUPTED = 75
FIRST = ("tutorial.md", "datasets.md")
PREPARATION = (
    "train ppo --env CartPole-v1 --steps 256 --out runs/mine",
    "data record random data/pendulum --env Pendulum-v1 --episodes 4",
    "data record random data/pong --env ALE/Pong-v5 --episodes 1 --env.max_episode_steps 64",
    "data record random data/hopper --env Hopper-v5 --episodes 4",
)
LEFT_OUT = {
    "a cluster": ("head:6379",),
    "a key": ("sk-...",),
    "a language model": ("--guide.model",),
    "Minecraft": ("--preset minecraft",),
    "code of the reader's": ("maze.py:make_env",),
    "other people's files": ("hdf5", "robot.csv", "medium-v0", "_techtree", "batch_data", "trained_vae", "pearl/"),
    "a partner process": ("--mode learn", "--mode collect"),
}
BRIEF = "--eval.episodes=1 --eval.validation_episodes=1 --eval.max_steps=20"
ADDED = {
    "train": f"--steps=64 {BRIEF}",
    "train borel": "--collect.iterations=1 --vae.updates=2",
    "train leap": "--pretrain.steps=64",
    "study": f"--steps=64 {BRIEF} --seeds=1 --workers=1",
    "search": f"--steps=64 {BRIEF} --seeds=1 --candidates=1 --workers=1",
}
RENAMED = {"my_env.py:make --out runs/mine": "ferry.py:Ferry --out runs/own", "my_env.py:make": "ferry.py:Ferry"}
RENAMED['--methods "rnd=RND (ours)" ppo'] = '--methods "ppo=PPO (ours)"'


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def save_files(page):
    """A block that is a file names it in a first comment, but for the layout of lava."""
    for kind, text in blocks(page):
        if named := re.match(r"# (\w+\.(?:py|toml))", text):
            Path(named[1]).write_text(text)
        elif kind == "text" and text.startswith("S."):
            Path("mine.txt").write_text(text)


def commands(page):
    """But for synopses."""
    text = "".join(text for _, text in blocks(page)).replace("\\\n", " ")
    lines = re.findall(r"^outrider ([^[\n]*)$", text, re.MULTILINE)
    return [" ".join(line.partition(" #")[0].split()) for line in lines]


def shortened(line):
    for shown, ours in RENAMED.items():
        line = line.replace(shown, ours)
    added = [flags for start, flags in ADDED.items() if line.startswith(f"{start} ") and "--dry-run" not in line]
    return shlex.split(" ".join([line, *added]))


def outcome(words):
    """The exit status and the output. Later commands may need what `--out` names, so that gets longer."""
    is_needed = "--out" in words or "--dry-run" in words or words[0] not in ("train", "study")
    deadline = time.monotonic() + (SECONDS_IF_NEEDED if is_needed else SECONDS)
    process = Command(*words)
    while process.is_running() and time.monotonic() < deadline:
        time.sleep(0.05)
    if process.is_running():
        os.kill(process.pid, signal.SIGTERM)
    return process.end()


def on_some_run(words):
    """`RUN` stands for any finished run, of which the newest is tried first."""
    status, said = 2, "No run has finished."
    for run in finished_runs():
        status, said = outcome([run if word == "RUN" else word for word in words])
        if not status:
            break
    return status, said


def finished_runs():
    results = sorted(Path("runs").glob("*/result.json"), key=os.path.getmtime, reverse=True)
    return [result.parent for result in results]


def failures_of(page):
    failures = 0
    for line in commands(page):
        if needs := [need for need, marks in LEFT_OUT.items() if any(mark in line for mark in marks)]:
            print(f"left out, since it needs {needs[0]}: {line}", flush=True)
            continue
        words = shortened(line)
        status, said = on_some_run(words) if "RUN" in words else outcome(words)
        verdict = {0: "ended", INTERRUPTED: "was interrupted"}.get(status, f"FAILED with {status}")
        print(f"{verdict}: {line}", flush=True)
        if status not in (0, INTERRUPTED):
            print(said[-1000:], flush=True)
            failures += 1
    return failures


def copy_manual(release):
    names = ["README.md", "benchmarks", "docs", "examples", "studies"]
    if release:
        archive = subprocess.run(["git", "archive", release, *names], cwd=ROOT, check=True, capture_output=True)
        subprocess.run(["tar", "-x"], input=archive.stdout, check=True)
        return
    shutil.copy(ROOT / names[0], ".")
    for name in names[1:]:
        shutil.copytree(ROOT / name, name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", metavar="PAGE", help="such as tutorial.md; default: all")
    parser.add_argument("--release", metavar="COMMIT")
    options = parser.parse_args()
    for module in ("torch", "torch.utils.tensorboard", "numba", "outrider.api"):  # so that no fork imports them
        importlib.import_module(module)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["MINARI_DATASETS_PATH"] = folder
        copy_manual(options.release)
        pages = sorted(
            [Path("README.md"), *Path("docs").rglob("*.md")], key=lambda page: (page.name not in FIRST, page)
        )
        for page in pages:
            save_files(page)
        for line in PREPARATION:
            Command(*shortened(line)).expect(0)
        failures = sum(failures_of(page) for page in pages if page.name in (options.pages or [page.name]))
    raise SystemExit(f"{failures} commands failed." if failures else 0)


if __name__ == "__main__":
    main()
