"""How often the 95% intervals hold the true value, by simulation. It takes two minutes.

python benchmarks/checks/interval_coverage.py
"""

import argparse

import numpy as np

from outrider.study import statistics

SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.lognormal(size=size),
    "four in ten fail": lambda rng, size: rng.normal(rng.random(size) > 0.4, 0.1),
}
LEAD = 0.3


def coverage(shape, tasks, runs, repeats, resamples):
    """Of the IQM, and of the probability of improvement of a method that is ahead by LEAD."""
    rng = np.random.default_rng(0)

    def draw(size):
        return shape(rng, (tasks, size)) + 0.2 * np.arange(tasks)[:, None]

    many = draw(400_000)
    truths = statistics.interquartile_mean(many.ravel()), (many + LEAD > draw(400_000)).mean()
    held = []
    for repeat in range(repeats):
        scores = draw(runs)
        estimates = (
            statistics.iqm(scores, resamples, repeat),
            statistics.probability_of_improvement(draw(runs) + LEAD, scores, resamples, repeat),
        )
        held.append([one.low <= truth <= one.high for one, truth in zip(estimates, truths, strict=True)])
    return np.mean(held, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1000)
    parser.add_argument("--resamples", type=int, default=1000)
    options, counts = parser.parse_args(), (3, 5, 10, 20)
    print("Coverage of the IQM / of the probability of improvement\n")
    print("| Scores | Tasks |", " | ".join(f"{runs} runs" for runs in counts), "|\n" + "|---" * 6 + "|")
    for name, shape in SHAPES.items():
        for tasks in (1, 4):
            found = [coverage(shape, tasks, runs, options.repeats, options.resamples) for runs in counts]
            print(f"| {name} | {tasks} |", " | ".join(f"{iqm:.0%} / {chance:.0%}" for iqm, chance in found), "|")


if __name__ == "__main__":
    main()
