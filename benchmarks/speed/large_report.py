"""Time and peak memory of `outrider report` on 200 made-up runs of 10,000 rows, each as wide as RND's.

    python benchmarks/speed/large_report.py

The runs take about 3 GB in a temporary folder.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

METRICS = ["episode/return", *(f"group_{index // 6}/metric_{index}" for index in range(39))]


def log(rng, rows):
    values = np.linspace(0, 1, rows)[:, None] + rng.normal(0, 0.01, (rows, len(METRICS))).cumsum(0)
    lines = []
    for index, figures in enumerate(values.tolist(), 1):
        row = {"env_steps": 1000 * index, "updates": 16 * index, "time/wall_seconds": index / 3}
        row |= dict(zip(METRICS, figures, strict=True))
        lines.append(json.dumps(row | ({"validation/return_mean": figures[0]} if index % 100 == 0 else {})) + "\n")
    return "".join(lines)


def make_runs(root, runs, rows):
    """Five methods on four tasks. Eleven different logs go round, since writing JSON is slower than the report."""
    rng = np.random.default_rng(0)
    logs = [log(rng, rows) for _ in range(11)]
    for index in range(runs):
        method, task, seed = f"method{index % 5}", f"Task{index // 5 % 4}-v0", index // 20
        folder = root / f"{method}-{task}-s{seed}"
        folder.mkdir()
        (folder / "run.json").write_text(json.dumps({"format": 1, "status": "finished", "method": method}))
        (folder / "config.toml").write_text(f'seed = {seed}\nenv.id = "{task}"\n')
        (folder / "result.json").write_text(json.dumps({"eval": {"test": {"return_mean": rng.normal()}}}))
        (folder / "metrics.jsonl").write_text(logs[index % len(logs)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--rows", type=int, default=10_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        make_runs(Path(folder), options.runs, options.rows)
        size = sum(path.stat().st_size for path in Path(folder).glob("*/metrics.jsonl"))
        started = time.perf_counter()
        process = subprocess.Popen([sys.executable, "-m", "outrider", "report", folder], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            sys.exit("the report failed")
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        print(f"{options.runs} runs of {options.rows:,} rows, {size / 1e9:.2f} GB of metrics")
        print(f"{seconds:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} CPU-seconds); peak memory {peak / 1e9:.2f} GB")
        print(f"the page: {Path(folder, 'report.html').stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
