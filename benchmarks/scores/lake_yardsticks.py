"""Scripted players on the test maps of the preset `frozenlake`."""

from collections import deque

import numpy as np
from cells import Table, figure

import outrider
from outrider import registry
from outrider.envs.tasks.frozenlake import MOVES
from outrider.envs.wrappers.common import innermost

SEED = 30


def table(folder):
    config = registry.configure("amago", "frozenlake")
    envs = outrider.make_envs(config.env, config.eval.episodes, split="test", seed=SEED)
    envs.reset()
    maps, attempts = innermost(envs).task.holes, config.env.trial.attempts
    fixed = max(np.mean(~maps[:, *np.transpose(path)].any(axis=1)) for path in shortest_paths((0, 0), len(maps[0]) - 1))
    players = {
        "the best fixed path, chosen on these maps": [fixed] * attempts,
        "a script that remembers holes": np.mean([remembering(holes, attempts) for holes in maps], axis=0),
    }
    rows = [[name, figure(sum(wins)), ", ".join(map(figure, wins))] for name, wins in players.items()]
    return Table(["Player", "Return", "By attempt"], rows, [SEED])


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
