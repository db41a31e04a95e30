"""AMAGO's small experiments, each as a Markdown table. Finished runs in the folder are not repeated.

python benchmarks/scores/amago_small.py tmaze|mix|lake [FOLDER]
"""

import sys
from collections import deque
from pathlib import Path

import numpy as np

import outrider
from outrider import registry
from outrider.envs.tasks import mix
from outrider.envs.tasks.frozenlake import MOVES
from outrider.envs.wrappers.common import innermost

SEEDS = (0, 1, 2)


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*titles):
    row(*titles)
    print("|---" * len(titles) + "|")


def runs(folder, preset, name, settings):
    return [
        outrider.train(
            "amago", preset=preset, seed=seed, out=folder / f"{preset}-{name}-s{seed}", quiet=True, **settings
        )
        for seed in SEEDS
    ]


def longest(results):
    return f"{max(result['cpu_seconds'] for result in results):.0f}"


def tmaze(folder):
    header("Memory", "Test return, seeds 0, 1, 2", "CPU-seconds, longest run")
    for memory in ("transformer", "gru", "feedforward"):
        results = runs(folder, "tmaze", memory, {"memory": memory})
        row(memory, ", ".join(f"{result['eval']['test']['return_mean']:.3f}" for result in results), longest(results))


def task_mix(folder):
    """Each cell is the unscaled test return of seeds 0, 1 and 2, as a share of the best possible."""
    header("Update", "Preset", *(f"{name} (best {best:g})" for name, best in mix.BEST.items()), "CPU-seconds")
    for update in ("multitask", "agent"):
        for preset in ("mix-rescaled", "mix"):
            results = runs(folder, preset, update, {"update": update})
            tasks = [result["eval"]["test"]["tasks"] for result in results]
            shares = [[one[name]["return_mean"] / best for one in tasks] for name, best in mix.BEST.items()]
            row(update, preset, *(", ".join(f"{share:.0%}" for share in cell) for cell in shares), longest(results))


def lake(folder):
    """Yardsticks on the test maps of the `frozenlake` preset."""
    config = registry.configure("amago", "frozenlake")
    envs = outrider.make_envs(config.env, config.eval.episodes, split="test")
    envs.reset()
    maps, attempts = innermost(envs).task.holes, config.env.trial.attempts
    fixed = max(np.mean(~maps[:, *np.transpose(path)].any(axis=1)) for path in shortest_paths((0, 0), len(maps[0]) - 1))
    learnt = np.mean([remembering(holes, attempts) for holes in maps], axis=0)
    header("Player", "Return", "By attempt")
    row("the best fixed path, chosen on these maps", f"{fixed * attempts:.2f}", f"{fixed:.2f} each")
    row("a script that remembers holes", f"{learnt.sum():.2f}", ", ".join(f"{share:.2f}" for share in learnt))


def shortest_paths(cell, edge):
    onward = [(cell[0] + dx, cell[1] + dy) for dx, dy in ((1, 0), (0, 1)) if max(cell[0] + dx, cell[1] + dy) <= edge]
    return [[cell, *rest] for step in onward for rest in shortest_paths(step, edge)] or [[cell]]


def remembering(holes, attempts):
    """Each attempt takes a shortest path around the holes that it has fallen into."""
    size, known, wins = len(holes), set(), []
    for _ in range(attempts):
        paths, seen = deque([[(0, 0)]]), {(0, 0), *known}
        while (path := paths.popleft())[-1] != (size - 1, size - 1):
            for cell in map(tuple, (path[-1] + MOVES).clip(0, size - 1).tolist()):
                if cell not in seen:
                    seen.add(cell)
                    paths.append([*path, cell])
        fallen = [cell for cell in path if holes[cell]]
        known.update(fallen[:1])
        wins.append(not fallen)
    return wins


if __name__ == "__main__":
    experiments = {"tmaze": tmaze, "mix": task_mix, "lake": lake}
    if len(sys.argv) < 2 or sys.argv[1] not in experiments:
        sys.exit(__doc__)
    experiments[sys.argv[1]](Path(sys.argv[2] if len(sys.argv) > 2 else "runs/amago-small"))
