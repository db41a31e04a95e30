"""Run folders written by hand, so that a report's figures are known beforehand."""

import json
from pathlib import Path

import tomli_w


def make_run(folder, score=1.0, *, method="ppo", env="Task-v0", seed=0, status="finished", rows=None, **entries):
    """`settings`, `test` and `result` add to those files. The curve rises in a straight line to the score."""
    folder = Path(folder)
    folder.mkdir(parents=True)
    record = {"format": 1, "status": status, "method": method, "error": entries.get("error")}
    (folder / "run.json").write_text(json.dumps(record))
    settings = {"method": method, "seed": seed, "env": {"id": env}} | entries.get("settings", {})
    (folder / "config.toml").write_text(tomli_w.dumps(settings))
    if rows is None:
        rows = [{"env_steps": 100 * n, "time/wall_seconds": n, "episode/return": score * n / 10} for n in range(1, 11)]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    if status == "finished":
        scores = {"test": {"return_mean": score} | entries.get("test", {})}
        scores |= {"train": {"return_mean": entries["train"]}} if "train" in entries else {}
        result = {"env_steps": 1000, "updates": 10, "cpu_seconds": 2.0, "eval": scores} | entries.get("result", {})
        (folder / "result.json").write_text(json.dumps(result))
    return folder


def make_runs(root, scores, **options):
    name = f"{options.get('method', 'ppo')}-{options.get('env', 'Task-v0')}"
    return [make_run(Path(root) / f"{name}-s{seed}", score, seed=seed, **options) for seed, score in enumerate(scores)]
