"""Stable-Baselines3's PPO on the ladder of examples/sb3_bonus.py, with our bonus and without."""

import runpy
from pathlib import Path

import torch
from cells import Table, by_seed

SEEDS = [30, 31, 32, 33, 34]


def table(folder):
    torch.set_num_threads(1)
    learnt_return = runpy.run_path(str(Path(__file__).resolve().parents[2] / "examples/sb3_bonus.py"))["learnt_return"]
    arms = {"with `rnd`'s bonus": True, "without it": False}
    rows = [[name, *by_seed([learnt_return(has_bonus, seed) for seed in SEEDS])] for name, has_bonus in arms.items()]
    return Table(["Method", "Return by seed", "Mean", "Worst"], rows, SEEDS)
