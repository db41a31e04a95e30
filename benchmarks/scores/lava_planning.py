"""Skipper on 12x12 lava, and the same weights tested again with less planning."""

import statistics

from cells import Table, by_seed, figure

import outrider

SEEDS = [30, 31, 32]
ABLATIONS = {
    "Skipper": {},
    "`--plan.rebuild once`": {"plan.rebuild": "once"},
    "`--plan.always_select_goal true`": {"plan.always_select_goal": True},
}


def table(folder):
    runs = [
        outrider.train("skipper", preset="lava-12", seed=seed, out=folder / str(seed), quiet=True) for seed in SEEDS
    ]
    rows = []
    for name, settings in ABLATIONS.items():
        tests = [outrider.evaluate(run["folder"], **settings)["eval"]["test"] for run in runs]
        levels = list(tests[0]["tasks"])
        means = [statistics.fmean(test["tasks"][level]["success_rate"] for test in tests) for level in levels]
        rows.append([name, *by_seed([test["success_rate"] for test in tests]), ", ".join(map(figure, means))])
    header = ["Method", "Success by seed", "Mean", "Worst", f"Mean at {', '.join(levels)}"]
    return Table(header, rows, SEEDS)
