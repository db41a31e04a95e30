"""Minecraft through MineDojo (Fan et al. 2022, arXiv 2206.08853), under VPT's actions.

It has run on MineDojo's own Python with a stand-in for the bridge to Java, and never on the game.
"""

from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from outrider.core.errors import InputError
from outrider.core.settings import setting
from outrider.envs.settings import options_of
from outrider.envs.worlds import minedojo_game, vpt_actions
from outrider.envs.worlds.world import INVENTORY, World

_PICKAXES = [f"{grade}_pickaxe" for grade in ("wooden", "stone", "iron", "golden", "diamond")]
_UNCOUNTED = ("air", "dirt")
_SAME_AS = {"log2": "log"}


@dataclass(frozen=True)
class MineDojoOptions:
    task_id: str = setting("creative", "one of MineDojo's kinds of task, or a named one such as harvest_milk")
    sim_specs: dict[str, Any] = setting({}, "further arguments for it")
    fast_reset: int = setting(0, "resets that keep the world, between those that make a new one", least=0)
    freeze_equipped: bool = setting(False, "ignore the hotbar keys and drop")
    on_death: bool = setting(True, "death ends the episode")
    scripted: bool = setting(False, "add a third part to the action, which crafts or takes a pickaxe in hand")


class MineDojo(gymnasium.Env):
    """An action is VPT's (camera, buttons). The view is MineDojo's whole frame, which the network resizes."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None, **options: Any) -> None:
        self._options = options_of(MineDojoOptions(), options, "MineDojo")
        self.render_mode = render_mode
        self._task = minedojo_game.task_arguments(self._options.task_id, self._options.sim_specs)
        names = minedojo_game.package().sim.mc_meta.mc
        items = [name for name in names.ALL_ITEMS if name not in (*_UNCOUNTED, *_SAME_AS)]
        crafted = [name for name in names.ALL_CRAFT_SMELT_ITEMS if name in items]
        self._scripts = ["", *_PICKAXES, *crafted]
        still = [vpt_actions.STILL, 0]
        self.world = World(
            items=items,
            crafts={name: [*still, script] for script, name in enumerate(crafted, start=1 + len(_PICKAXES))},
            learned=list(vpt_actions.SIZES),
            idle=[*still, 0],
            tools=_PICKAXES,
            table="crafting_table",
            furnace="furnace",
            craft_ticks=3,
            holds={name: script for script, name in enumerate(_PICKAXES, start=1)},
        )
        self._places = {name: place for place, name in enumerate(items)}
        inventory = spaces.Box(0, 36 * 64, (len(items),), np.float32)
        self.observation_space = spaces.Dict(
            {INVENTORY: inventory, "view": spaces.Box(0, 255, (*minedojo_game.SCREEN, 3), np.uint8)}
        )
        self.action_space = spaces.MultiDiscrete([*vpt_actions.SIZES, *[len(self._scripts)] * self._options.scripted])
        self._game: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if self._game is None:
            seed = int(self.np_random.integers(2**31))
            self._game = minedojo_game.Game(*self._task, seed, self._options.fast_reset)
        self._latest = self._game.reset()
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        keys, degrees = vpt_actions.decode(int(action[0]), int(action[1]))
        script = int(action[2]) if self._options.scripted else 0
        keys.discard("inventory")
        if self._options.scripted:
            keys.discard("drop")
        if self._options.freeze_equipped:
            keys -= {"drop", *vpt_actions.HOTBAR}
        native = self._game.task.action_space.no_op()
        if script > len(_PICKAXES):
            native.update(dict.fromkeys(("craft", "craft_with_table", "smelt"), self._scripts[script]))
        elif script and self._scripts[script] in (hotbar := self._slot_names()[: len(vpt_actions.HOTBAR)]):
            keys = keys - set(vpt_actions.HOTBAR) | {vpt_actions.HOTBAR[hotbar.index(self._scripts[script])]}
        native.update(dict.fromkeys(keys, 1), camera=np.array(degrees, np.float32))
        self._latest, reward, is_over, _ = self._game.task.step(native)
        is_dead = self._options.on_death and np.ravel(self._latest["life_stats"]["life"])[0] <= 0
        return self._observe(), float(reward), bool(is_over or is_dead), False, {}

    def render(self) -> Any:
        return np.moveaxis(self._latest["rgb"], 0, -1).astype(np.uint8, order="C")

    def close(self) -> None:
        if self._game is not None:
            self._game.task.close()

    def blocks(self) -> np.ndarray:
        """By y, x and z, as DECKARD's rules are written."""
        if "voxels" not in self._latest:
            raise InputError("A rule about blocks needs voxels. Leave use_voxel out of sim_specs.")
        return np.char.replace(np.asarray(self._latest["voxels"]["block_name"], str), " ", "_").swapaxes(0, 1)

    def _slot_names(self) -> list[str]:
        return [str(name).replace(" ", "_") for name in self._latest["inventory"]["name"]]

    def _observe(self) -> dict[str, np.ndarray]:
        counts = np.zeros(len(self._places), np.float32)
        for name, quantity in zip(self._slot_names(), self._latest["inventory"]["quantity"], strict=True):
            if (place := self._places.get(_SAME_AS.get(name, name))) is not None:
                counts[place] += quantity
        return {INVENTORY: counts, "view": self.render()}
