"""Every method, a kill and resume, CUDA graphs and the published presets' speeds on a real GPU, in under ten minutes.

It prints the table for docs/results.md, and exits with 1 if anything fails. `--device cpu` tries the check itself.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file

from outrider import registry

BRIEF = "--eval.every 0 --eval.episodes 1 --eval.train_episodes 0 --eval.max_steps 20"
PUBLISHED = {
    "ppo --preset atari": "--log.every 1024",
    "rnd --preset montezuma": "--log.every 4096 --bonus.warmup_steps 128",
    "sac --preset halfcheetah": "--log.every 200 --explore.random_steps 500",
    "amago --preset frozenlake-5x5": "--log.every 1 --epoch.updates 20 --epoch.steps 300",
    "skipper --preset lava": "--log.every 200 --explore.random_steps 500",
}
"""With the changes that let updates begin, and rows be written, within the time that each is given."""
SECONDS_EACH = 50


class Failure(Exception):
    pass


class Checks:
    def __init__(self, device, folder):
        self.device = device
        self.folder = Path(folder)

    def start(self, name, arguments):
        command = ["train", *arguments.split(), *BRIEF.split(), "--device", self.device, "--out", name]
        with (self.folder / f"{name}.log").open("w") as log:
            return subprocess.Popen(
                [sys.executable, "-m", "outrider", *command], cwd=self.folder, stdout=log, stderr=log
            )

    def finish(self, name, process, statuses=(0,)):
        if process.wait() not in statuses:
            raise Failure((self.folder / f"{name}.log").read_text().strip().splitlines()[-1])

    def train(self, name, arguments):
        self.finish(name, self.start(name, arguments))
        return load_file(self.folder / name / "policy.safetensors")

    def smoke(self, method):
        data = ""
        if method == "bc":
            self.train("logs", "ppo --preset smoke --record")
            data = "--dataset logs/dataset"
        self.train(method, f"{method} --preset smoke {data}")
        return "trains"

    def resume(self, method):
        arguments = f"{method} --preset smoke --deterministic --checkpoint.seconds 0"
        whole = self.train(f"whole-{method}", arguments)
        process = self.start(name := f"killed-{method}", arguments)
        while process.poll() is None and not list(self.folder.glob(f"{name}/checkpoints/step-*.safetensors")):
            time.sleep(0.005)
        process.kill()
        process.wait()
        if (self.folder / name / "result.json").exists():
            raise Failure("it ended before it could be killed")
        if largest_difference(whole, self.train(name, arguments)):
            raise Failure("the weights differ from an unbroken run's")
        return "the same bits"

    def graphs(self):
        arguments = "ppo --preset smoke --compile true --deterministic"
        difference = largest_difference(
            self.train("plain", arguments), self.train("graph", f"{arguments} --cuda_graphs")
        )
        if difference > 1e-4:
            raise Failure(f"the weights differ by {difference:.1e}")
        return f"within {difference:.1e} of the compiled update"

    def speed(self, preset):
        name = "speed-" + preset.split()[0]
        process = self.start(name, f"{preset} {PUBLISHED[preset]}")
        try:
            process.wait(SECONDS_EACH)
        except subprocess.TimeoutExpired:
            process.kill()
        self.finish(name, process, statuses=(0, -9))
        rows = [json.loads(line) for line in (self.folder / name / "metrics.jsonl").read_text().splitlines()]
        if len(rows := [row for row in rows if row["updates"]]) < 2:
            raise Failure(f"fewer than two rows of metrics in {SECONDS_EACH} seconds")
        steps, updates, seconds = (
            rows[-1][key] - rows[0][key] for key in ("env_steps", "updates", "time/wall_seconds")
        )
        return f"{steps / seconds:,.0f} steps and {updates / seconds:,.1f} updates a second"


def largest_difference(ours, theirs):
    return max(float((ours[key].double() - theirs[key].double()).abs().max()) for key in ours if ours[key].numel())


def outcome(check):
    try:
        return check()
    except (Failure, OSError) as failure:
        return f"FAILED: {failure}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--only", default="", help="the checks whose names hold this")
    options = parser.parse_args()
    if options.device != "cpu" and not torch.cuda.is_available():
        sys.exit("This machine, or this build of torch, has no CUDA device.")
    with tempfile.TemporaryDirectory() as folder:
        checks = Checks(options.device, folder)
        together = {f"`{method} --preset smoke`": partial(checks.smoke, method) for method in registry.METHODS}
        together |= {f"`kill -9` of `{method}`": partial(checks.resume, method) for method in ("rnd", "sac", "amago")}
        together["CUDA graphs"] = checks.graphs
        alone = {f"`{preset}`": partial(checks.speed, preset) for preset in PUBLISHED}
        name = "the CPU" if options.device == "cpu" else torch.cuda.get_device_name(options.device)
        print(f"| On {name}, with torch {torch.__version__} | Outcome |\n|---|---|")
        failures = 0
        for group, workers in ((together, min(os.cpu_count(), 8)), (alone, 1)):
            chosen = {name: check for name, check in group.items() if options.only in name}
            with ThreadPoolExecutor(workers) as threads:
                for name, said in zip(chosen, threads.map(outcome, chosen.values()), strict=True):
                    print(f"| {name} | {said} |", flush=True)
                    failures += said.startswith("FAILED")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
