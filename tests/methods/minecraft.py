"""A stand-in for MineDojo's bridge to Java, and small VPT files to play with. The rest of MineDojo is its own."""

import pickle

import numpy as np
import pytest
import torch

from outrider.data.formats import vpt_files
from outrider.nets.vpt import VPT

RECIPES = {"planks": ({"log": 1}, 4), "crafting_table": ({"planks": 4}, 1), "wooden_pickaxe": ({"planks": 3}, 1)}
ARGS = {
    **{"attention_heads": 2, "attention_memory_size": 10, "timesteps": 4, "hidsize": 16, "n_recurrence_layers": 2},
    **{"img_shape": [16, 16, 3], "impala_width": 0.125, "impala_kwargs": {"post_pool_groups": 1}},
}


class Bridge:
    """Attacking gives a log, or cobblestone with a pickaxe in hand. A craft shows two steps later."""

    def __init__(self, **options):
        self.actions, self.commands, self.resets = [], [], 0

    def reset(self, episode, missions):
        [mission] = missions
        self.resets += 1
        self.is_terminated = False
        self.respawn()
        for slot in mission.iterfind(".//{*}InventoryObject"):
            self.gain(slot.get("type"), int(slot.get("quantity")))
        corners = [mission.find(f".//{{*}}Grid/{{*}}{end}") for end in ("min", "max")]
        self.grid = corners[0] is not None and [int(corners[1].get(a)) - int(corners[0].get(a)) + 1 for a in "yzx"]
        return {0: self.observe()}

    def respawn(self):
        self.held, self.hand, self.life, self.pending = {}, 0, 20, ["none"] * 2

    def step(self, messages):
        from minedojo.sim.bridge.bridge_env.bridge_env import StepTuple

        if self.is_terminated:
            raise RuntimeError("Attempted to step an environment server with done=True")
        action = dict(line.split(" ", 1) for line in messages[0].splitlines())
        if "chat" in action:
            self.obey(action["chat"])
        else:
            self.play(action)
        return StepTuple(True, {0: self.observe()})

    def obey(self, command):
        self.commands.append(command)
        if command == "/kill":
            self.respawn()
        elif command.startswith("/replaceitem"):
            *_, item, count, _ = command.split()
            self.gain(item.removeprefix("minecraft:"), int(count))

    def play(self, action):
        self.actions.append(action)
        self.hand = next((slot for slot in range(9) if action[f"hotbar.{slot + 1}"] == "1"), self.hand)
        if action["attack"] == "1":
            self.gain("cobblestone" if [*self.held, *[""] * 9][self.hand] == "wooden_pickaxe" else "log", 1)
        item, *self.pending = *self.pending, action["craft"]
        recipe, count = RECIPES.get(item, ({"air": 1}, 0))
        if all(self.held.get(name, 0) >= used for name, used in recipe.items()):
            for name, used in recipe.items():
                self.gain(name, -used)
            self.gain(item, count)

    def gain(self, item, count):
        self.held[item] = self.held.get(item, 0) + count

    def observe(self):
        plain = {"inventory": "inventory", "variant": 0, "cur_durability": -1, "max_durability": -1}
        slots = [*self.held.items(), *[("air", 0)] * (41 - len(self.held))]
        inventory = [plain | {"name": name, "quantity": count, "index": at} for at, (name, count) in enumerate(slots)]
        near = {"nearby_crafting_table": False, "nearby_furnace": False, "xpos": 0, "ypos": 64, "zpos": 0}
        screen = bytes([20 * (len(self.held) + 1)]) * (160 * 256 * 3)
        return {"inventory": inventory, "life": self.life, "pov": screen, "voxels": self.voxels(), **near}

    def voxels(self):
        """The lowest layer is grass. MineDojo reads x fastest, then y, then z."""
        height, depth, width = self.grid or (0, 0, 0)
        names = ["air" if y else "grass block" for _, y, _ in np.ndindex(depth, height, width)]
        return [entry for name in names for entry in (name, *[0] * 9)]

    def close(self):
        pass


def install(monkeypatch):
    """Returns the list of the bridges that get made."""
    simulator = pytest.importorskip("minedojo.sim.sim")
    bridges = []

    def make(**options):
        bridges.append(Bridge(**options))
        return bridges[-1]

    monkeypatch.setattr(simulator, "BridgeEnv", make)
    monkeypatch.setattr("logging.root.manager.disable", 40)  # it logs an error for every statistic that is left out
    return bridges


def model(**changes):
    return {"model": {"args": {"net": {"args": ARGS | changes}, "pi_head_opts": {"temperature": "2"}}}}


def write_vpt(folder):
    """Returns the settings that name the files, and the weights."""
    network = VPT(vpt_files.sizes_of(model()), vpt_files.ACTION)
    weights = {vpt_files.original_name(name): tensor for name, tensor in network.state_dict().items()}
    (folder / "tiny é.MODEL").write_bytes(pickle.dumps(model()))
    torch.save(weights, folder / "tiny.weights")
    return {"path": folder / "tiny é.MODEL", "weights": folder / "tiny.weights"}, weights
