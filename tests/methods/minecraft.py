"""A stand-in for MineDojo's interface, and small VPT files to play it with."""

import pickle
import sys
from types import SimpleNamespace

import numpy as np
import torch

from outrider.data.formats import vpt_files
from outrider.nets.vpt import VPT

KEYS = ["forward", "back", "left", "right", "jump", "sneak", "sprint", "use", "attack", "drop", "pickItem"]
KEYS += [f"hotbar.{slot}" for slot in range(1, 10)]
RECIPES = {"planks": ({"log": 1}, 4), "crafting_table": ({"planks": 4}, 1), "wooden_pickaxe": ({"planks": 3}, 1)}
ARGS = {
    **{"attention_heads": 2, "attention_memory_size": 10, "timesteps": 4, "hidsize": 16, "n_recurrence_layers": 2},
    **{"img_shape": [16, 16, 3], "impala_width": 0.125, "impala_kwargs": {"post_pool_groups": 1}},
}


class Game:
    """Attacking gives a log, or cobblestone with a pickaxe in hand. A craft shows two steps later."""

    def __init__(self, task_id, *, image_size, event_level_control, seed, use_voxel=False):
        assert (task_id, event_level_control) == ("creative", False)
        self.size, self.use_voxel, self.actions, self.commands, self.resets = image_size, use_voxel, [], [], 0
        self.action_space = SimpleNamespace(no_op=self.no_op)

    def no_op(self):
        crafts = dict.fromkeys(("craft", "craft_with_table", "smelt"), "none")
        return dict.fromkeys(KEYS, 0) | crafts | {"camera": np.zeros(2), "swap_slot": None}

    def reset(self):
        self.resets += 1
        return self.respawn()

    def respawn(self):
        self.held, self.hand, self.life, self.pending = {"dirt": 1}, 0, 20, ["none"] * 2
        return self.observe()

    def execute_cmd(self, command):
        self.commands.append(command)
        return self.respawn(), 0, False, {}

    def step(self, action):
        assert action.keys() == self.no_op().keys()
        self.actions.append(action)
        self.hand = next((slot for slot in range(9) if action[f"hotbar.{slot + 1}"]), self.hand)
        if action["attack"]:
            self.gain("cobblestone" if [*self.held, *[""] * 9][self.hand] == "wooden_pickaxe" else "log", 1)
        item, *self.pending = *self.pending, action["craft"]
        recipe, count = RECIPES.get(item, ({"air": 1}, 0))
        if all(self.held.get(name, 0) >= used for name, used in recipe.items()):
            for name, used in recipe.items():
                self.gain(name, -used)
            self.gain(item, count)
        return self.observe(), 0, False, {}

    def gain(self, item, count):
        self.held[item] = self.held.get(item, 0) + count

    def observe(self):
        slots = [(name.replace("_", " "), count) for name, count in self.held.items()]
        names, counts = zip(*slots, *[("air", 0)] * (36 - len(slots)), strict=True)
        obs = {
            "inventory": {"name": np.array(names), "quantity": np.array(counts)},
            "life_stats": {"life": [self.life]},
        }
        voxels = {"voxels": {"block_name": np.full((7, 3, 7), "grass block")}} if self.use_voxel else {}
        return obs | voxels | {"rgb": np.full((3, *self.size), 20 * len(slots), np.uint8)}

    def close(self):
        pass


def install(monkeypatch):
    """Returns the list of the games that get made."""
    games = []

    def make(*arguments, **options):
        games.append(Game(*arguments, **options))
        return games[-1]

    names = SimpleNamespace(ALL_ITEMS=["air", "dirt", "log", "log2", "cobblestone", "furnace", *RECIPES])
    names.ALL_CRAFT_SMELT_ITEMS = list(RECIPES)
    monkeypatch.setitem(sys.modules, "minedojo.tasks", SimpleNamespace(_meta_task_make=make))
    monkeypatch.setitem(sys.modules, "minedojo.sim.mc_meta.mc", names)
    return games


def model(**changes):
    return {"model": {"args": {"net": {"args": ARGS | changes}, "pi_head_opts": {"temperature": "2"}}}}


def write_vpt(folder):
    """Returns the settings that name the files, and the weights."""
    network = VPT(vpt_files.sizes_of(model()), vpt_files.ACTION)
    weights = {vpt_files.original_name(name): tensor for name, tensor in network.state_dict().items()}
    (folder / "tiny é.MODEL").write_bytes(pickle.dumps(model()))
    torch.save(weights, folder / "tiny.weights")
    return {"path": folder / "tiny é.MODEL", "weights": folder / "tiny.weights"}, weights
