"""From our format to Minari's, with images stored losslessly."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from outrider.core.errors import InputError
from outrider.core.imports import require
from outrider.core.spec import MASK, ActionSpec
from outrider.core.step import Arrays, concatenate
from outrider.data.dataset import Dataset
from outrider.data.formats.minari_import import dropped_keys, minari_root
from outrider.data.new_folders import new_folder
from outrider.envs.action_spaces import Node
from outrider.envs.origins import is_wide
from outrider.envs.spaces import PLAIN, Translator, gymnasium_spaces

_ID = re.compile(r"([-\w]+/)*[-\w]+-v\d+")


def export_minari(dataset: Dataset, out: str | Path) -> Path:
    """`out` is a folder, or an id such as `mine/cartpole-v0`, which goes where Minari looks for it."""
    if dataset.next_obs:
        raise InputError(f"{dataset.path} has explicit next observations, which Minari's episodes cannot hold.")
    minari = require("minari", "minari")
    serialization = require("minari.serialization", "minari")
    storage_class = require("minari.dataset.minari_storage", "minari").MinariStorage
    is_id = isinstance(out, str) and _ID.fullmatch(out)
    folder = minari_root() / out if is_id else Path(out).expanduser()
    name = re.sub(r"[^-\w]", "_", folder.resolve().name)
    origin = dict(dataset.header.get("minari", {}))
    rows_beyond = origin.pop("info_rows_beyond_steps", {})
    stored_spaces = [origin.pop(key) for key in ("observation_space", "action_space") if key in origin]
    if stored_spaces and not any(entry.is_text for entry in dataset.spec.obs.values()):
        both = [serialization.deserialize_space(space) for space in stored_spaces]
    else:  # text cannot be had back from its tokens
        both = [
            _observation_space(dataset),
            _action_space(dataset.translator().action_layout.root, dataset.spec.action),
        ]
    translator = Translator.of(*both).like(dataset.translator())
    if dropped := dropped_keys(both[0], translator):
        both[0] = spaces.Dict({key: space for key, space in both[0].items() if key not in dropped})
    with new_folder(folder) as aside:
        storage = storage_class.new(aside / "data", *both, jpeg_encoding=False)
        storage.update_episodes(_episodes(dataset, translator, both[0], rows_beyond))
        if dataset.tasks != [""]:
            tasks = [task if isinstance(task, str | int | float | list) else json.dumps(task) for task in dataset.tasks]
            storage.update_episode_metadata({"task": tasks[task]} for task in dataset.task)
        dataset_id = out if is_id else name if _ID.fullmatch(name) else f"{name}-v0"
        metadata = storage_class.read_raw_metadata(aside / "data") | origin
        metadata |= {"dataset_id": dataset_id, "minari_version": minari.__version__}
        (aside / "data" / "metadata.json").write_text(json.dumps(metadata))
    return folder


def _observation_space(dataset: Dataset) -> spaces.Space:
    """Ours, but categories start where the environment's did, and a single one is the Discrete that it came from."""
    observation, _ = gymnasium_spaces(dataset.spec)
    entries = dict(observation.spaces) if isinstance(observation, spaces.Dict) else {PLAIN: observation}
    for key, source in dataset.translator().sources.items():
        entry = dataset.spec.obs[key]
        if entry.kind == "categories":
            shape = () if entry.size == 1 and not source.shape else entry.shape
            entries[key] = _choices(entry.classes, source.start, shape)
        elif source.origin:
            entries[key] = spaces.Box(-np.inf, np.inf, entry.shape, np.array(source.origin).dtype.type)
        elif entry.kind == "vector" and is_wide(stored := dataset.obs[key].dtype):
            entries[key] = spaces.Box(-np.inf, np.inf, entry.shape, stored.type)
    return entries[PLAIN] if list(entries) == [PLAIN] else spaces.Dict(entries)


def _action_space(node: Node, spec: ActionSpec) -> spaces.Space:
    """The environment's own, from the layout that the dataset keeps."""
    if "members" in node:
        members = [_action_space(member, spec) for member in node["members"]]
        return spaces.Dict(list(zip(node["keys"], members, strict=True))) if "keys" in node else spaces.Tuple(members)
    shape = tuple(node["shape"])
    start, stop = node.get("columns", (0, math.prod(shape)))
    kind = node.get("kind", spec.kind)
    if kind == "box":
        axes = slice(start - len(spec.sizes), stop - len(spec.sizes))
        low, high = (np.array(bound[axes], np.float32).reshape(shape) for bound in (spec.low, spec.high))
        return spaces.Box(low, high)
    if kind == "multi_binary":
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    if kind == "discrete" and shape:  # a Box of one integer
        return spaces.Box(node["start"][0], node["start"][0] + spec.sizes[start] - 1, shape, np.int64)
    return _choices(spec.sizes[start:stop], node["start"], shape)


def _choices(sizes: Sequence[int], start: Sequence[int], shape: tuple[int, ...]) -> spaces.Space:
    """Both `sizes` and `start` are repeated to fill the shape."""
    lowest = np.resize(start or [0], shape)
    if not shape:
        return spaces.Discrete(sizes[0], start=int(lowest))
    return spaces.MultiDiscrete(np.resize(sizes, shape), start=lowest)


def _episodes(dataset: Dataset, translator: Translator, space: spaces.Space, rows_beyond: dict[str, int]) -> Iterator:
    buffer = require("minari.data_collector", "minari").EpisodeBuffer
    columns = dataset.columns
    extras = {name: dataset.extra(name) for name in rows_beyond}
    has_attempts = columns["episode_end"].sum() > columns["last"].sum()
    for number, rows in enumerate(dataset.trials()):
        infos: dict[str, Any] = {"episode_end": np.array(columns["episode_end"][rows])} if has_attempts else {}
        for name, beyond in rows_beyond.items():
            *parents, leaf = name.split("/")
            place = infos
            for parent in parents:
                place = place.setdefault(parent, {})
            place[leaf] = np.array(extras[name][rows.start + number * beyond : rows.stop + (number + 1) * beyond])
        yield buffer(
            observations=_nested(space, (), _observations(dataset, number, rows), translator),
            actions=translator.own_actions(np.array(columns["action"][rows])),
            rewards=np.array(columns["reward"][rows]),
            terminations=np.array(columns["terminal"][rows]),
            truncations=np.array(columns["truncated"][rows]),
            infos=infos,
        )


def _observations(dataset: Dataset, number: int, rows: slice) -> Arrays:
    """[T + 1, ...] in the stored types. Stacks of frames are written whole, as the policy saw them."""
    obs = {
        key: np.concatenate([array[rows], dataset.final_obs[key][number, None]]) for key, array in dataset.obs.items()
    }
    if stacked := [key for key, entry in dataset.spec.obs.items() if entry.frames > 1]:
        index = np.arange(rows.start, rows.stop)
        whole = concatenate([dataset.observations(index), dataset.next_observations(index[-1:])])
        obs |= {key: whole[key] for key in stacked}
    return obs


def _nested(space: spaces.Space, path: tuple, obs: Arrays, translator: Translator) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nested(member, (*path, key), obs, translator) for key, member in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nested(member, (*path, place), obs, translator) for place, member in enumerate(space))
    key = ".".join(map(str, path)) or PLAIN
    return obs[key].astype(space.dtype) if key == MASK else translator.own_layout(key, obs[key])
