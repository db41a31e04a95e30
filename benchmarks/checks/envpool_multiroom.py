"""The share of MultiRoom layouts whose goal can be reached, on EnvPool and on MiniGrid itself."""

import envpool
import gymnasium
import minigrid
import numpy as np

LAYOUTS = 200
WALL, GOAL = 2, 8


def is_solvable(grid, start):
    seen, pending = {start}, [start]
    while pending:
        x, y = pending.pop()
        for cell in ((x + 1, y), (x - 1, y), (x, y + 1), (x, y - 1)):
            if cell not in seen and min(cell) >= 0 and max(cell) < len(grid) and grid[cell] != WALL:
                seen.add(cell)
                pending.append(cell)
    return any(grid[cell] == GOAL for cell in seen)


def on_envpool(name):
    pool = envpool.make_gymnasium(name, num_envs=LAYOUTS, seed=0)
    pool.reset()
    for state in pool.debug_states():
        yield np.reshape(state.grid, (state.width, state.height, 3))[..., 0], tuple(state.agent_pos)


def on_minigrid(name):
    env = gymnasium.make(name).unwrapped
    for seed in range(LAYOUTS):
        env.reset(seed=seed)
        yield env.grid.encode()[..., 0], tuple(env.agent_pos)


if __name__ == "__main__":
    gymnasium.register_envs(minigrid)
    for name in ("MiniGrid-MultiRoom-N2-S4-v0", "MiniGrid-MultiRoom-N4-S5-v0", "MiniGrid-MultiRoom-N6-v0"):
        shares = [np.mean([is_solvable(*layout) for layout in source(name)]) for source in (on_envpool, on_minigrid)]
        print(f"{name}: {shares[0]:.0%} on EnvPool, {shares[1]:.0%} on MiniGrid")
