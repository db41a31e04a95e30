"""The `crafter` package's own game under our symbolic view, to confirm a score on it.

outrider eval RUN --env benchmarks/scores/crafter_package.py:Package
"""

import crafter
import gymnasium
import numpy as np

from outrider.envs.infos import with_facts
from outrider.envs.worlds.crafter.achievements import ACHIEVED, ACHIEVEMENTS
from outrider.envs.worlds.crafter.env import Crafter

MATERIALS, CREATURES = np.arange(1, 13), np.arange(14, 19)  # as the package's semantic map numbers them
VITALS = ("health", "food", "drink", "energy")


class Undrawn(crafter.Env):
    def _obs(self):
        return None


class Package(gymnasium.Env):
    """None of our compiled game runs here. It lends only its spaces and its names."""

    world = Crafter.world

    def __init__(self):
        ours = Crafter()
        self.observation_space, self.action_space = ours.observation_space, ours.action_space

    def reset(self, *, seed=None, options=None):
        self.game = Undrawn(seed=seed)
        self.game.reset()
        return self.observe(self.game._sem_view()), {}

    def step(self, action):
        _, reward, done, info = self.game.step(action)
        achieved = sum(1 << bit for bit, name in enumerate(ACHIEVEMENTS) if info["achievements"][name])
        facts = with_facts({}, {ACHIEVED: achieved})
        return self.observe(info["semantic"]), reward, not info["discount"], done and bool(info["discount"]), facts

    def observe(self, semantic):
        player, world = self.game._player, self.game._world
        x, y = player.pos
        maps = np.pad(np.stack([world._mat_map, semantic]), ((0, 0), (4, 4), (3, 3)))
        ground, everything = maps[:, x : x + 9, y : y + 7].swapaxes(1, 2)[..., None]
        cells = np.concatenate([ground == MATERIALS, everything == CREATURES], axis=-1)
        vitals = [player.inventory[name] / 9 for name in VITALS]
        facing = [tuple(player.facing) == way for way in player.all_dirs]
        view = np.concatenate([cells.ravel(), vitals, facing, [world.daylight, player.sleeping]])
        near = world._mat_map[x - 1 : x + 2, y - 1 : y + 2]
        counts = player.inventory | {name: (near == world._mat_ids[name]).sum() for name in self.world.placed}
        return {"inventory": np.float32([counts[item] for item in self.world.items]), "view": np.float32(view)}
