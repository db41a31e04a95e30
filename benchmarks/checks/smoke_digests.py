"""A digest of each method's smoke run: its policy, its metrics and its score. Name methods to run only those.

Run it before and after a change, on one machine. A change that leaves a digest as it was leaves that method's
published figures standing.
"""

import argparse
import contextlib
import hashlib
import json
import tempfile
from pathlib import Path

from safetensors.numpy import load_file

import outrider
from outrider import datasets

METHODS = "ppo rnd dqn sac bc amago skipper leap borel varibad subgoals finetune deckard"
BRIEF = {"eval.episodes": 2, "eval.count": 2, "eval.validation_episodes": 1, "eval.max_steps": 1000}


def digest(method):
    settings = dict(BRIEF)
    if method == "bc":
        settings["dataset"] = datasets.record("random", "data", episodes=8, env="CartPole-v1")["path"]
    result = outrider.train(method, preset="smoke", out=method, quiet=True, **settings)
    weights = hashlib.sha256()
    for name, array in sorted(load_file(f"{method}/policy.safetensors").items()):
        weights.update(name.encode() + array.tobytes())
    rows = map(json.loads, Path(method, "metrics.jsonl").read_text().splitlines())
    figures = [{name: value for name, value in row.items() if not name.startswith("time/")} for row in rows]
    parts = {"policy": weights.hexdigest(), "metrics": text_digest(figures), "score": text_digest(result["eval"])}
    return "  ".join(f"{name} {value[:12]}" for name, value in parts.items())


def text_digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=METHODS.split())
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for method in parser.parse_args().methods:
            print(f"{method:<9} {digest(method)}", flush=True)


if __name__ == "__main__":
    main()
