"""Any observation as one vector, and any action as one choice or a point between -1 and 1."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from outrider.core.errors import InputError
from outrider.core.spec import MASK, ActionSpec, ObsSpec, Spec
from outrider.core.step import Arrays
from outrider.envs.spaces import PLAIN
from outrider.nets.layers import Tensors, WordCounts
from outrider.nets.text import refuse_whole_text
from outrider.nets.tracing import constant, one_hots
from outrider.policies.sac_networks import SACNetworkSettings, finite_bounds

MOST_CHOICES = 512


class Flat:
    """Between an environment's `own` spaces and `spec`, in which beliefs are learnt and acted on.

    A row holds the legal actions, if there is a mask, and then the entries in the order of their names: categories
    one-hot, pixels between 0 and 1, and a text as the counts of its tokens. A choice stands for all parts of an action.
    """

    def __init__(self, own: Spec) -> None:
        refuse_whole_text(own.obs)
        self.own = own
        action = _flat_action(own.action)
        self._widths = {MASK: action.width} if own.masked else {}
        self._widths |= {key: _width(own.obs[key]) for key in sorted(own.obs)}
        self.spec = Spec({PLAIN: ObsSpec("vector", (sum(self._widths.values()),))}, action, own.masked)
        low, high = finite_bounds(np.array(own.action.low), np.array(own.action.high), SACNetworkSettings.reach)
        self._centre = ((high + low) / 2).astype(np.float32)
        self._radius = ((high - low) / 2).astype(np.float32)
        self._parts = np.array(list(np.ndindex(own.action.sizes)), np.int64)

    def rows(self, obs: Arrays) -> np.ndarray:
        """Observations [N, ...] as float32 [N, D]."""
        parts = [self._legal(obs[key]) if key == MASK else _rows(obs[key], self.own.obs[key]) for key in self._widths]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def own_obs(self, rows: np.ndarray) -> Arrays:
        """The inverse of `rows`, without the mask, and without texts, which have lost their order."""
        parts = dict(zip(self._widths, np.split(rows, np.cumsum([*self._widths.values()]), axis=1), strict=False))
        return {key: _entry(parts[key], entry) for key, entry in self.own.obs.items() if entry.kind != "tokens"}

    def actions(self, own: np.ndarray) -> np.ndarray:
        """Of the environment's actions [N, ...]."""
        spec = self.own.action
        if spec.kind == "box":
            return ((own - self._centre) / self._radius.clip(1e-12)).astype(np.float32)
        return np.asarray(np.ravel_multi_index(tuple(own.reshape(len(own), -1).T), spec.sizes))

    def own_actions(self, actions: np.ndarray) -> np.ndarray:
        """The inverse of `actions`."""
        spec = self.own.action
        if spec.kind == "box":
            return self._centre + self._radius * actions
        return self._parts[actions].reshape(len(actions), *spec.shape)

    def rows_traced(self, obs: Tensors) -> Tensor:
        legal = [obs[MASK][:, torch.tensor(self._parts + self.own.action.offsets)].all(2)] if self.own.masked else []
        entries = [_rows_traced(obs[key], self.own.obs[key]) for key in sorted(self.own.obs)]
        return torch.cat([part.float() for part in (*legal, *entries)], dim=1)

    def read_actions_traced(self, own: Tensor) -> Tensor:
        """The environment's actions as the encoder reads them."""
        if self.own.action.kind == "box":
            return (own - constant(self._centre)) / constant(self._radius.clip(1e-12))
        return (own.reshape(len(own), 1, -1) == torch.tensor(self._parts)).all(2).float()

    def own_actions_traced(self, actions: Tensor) -> Tensor:
        if self.own.action.kind == "box":
            return constant(self._centre) + constant(self._radius) * actions
        return torch.tensor(self._parts)[actions].reshape(len(actions), *self.own.action.shape)

    def _legal(self, mask: np.ndarray) -> np.ndarray:
        return np.asarray(mask[:, self._parts + self.own.action.offsets].all(axis=2))


def as_observation(rows: np.ndarray, spec: Spec) -> Arrays:
    """Rows [..., D] of a flat `spec`, with or without beliefs after them, as a policy or a learner is shown them."""
    return {PLAIN: rows} | ({MASK: rows[..., : spec.action.width] > 0} if spec.masked else {})


def hyper_spec(spec: Spec, shown: int) -> Spec:
    """A flat spec whose observations are followed by a belief."""
    return replace(spec, obs={PLAIN: ObsSpec("vector", (spec.obs[PLAIN].size + shown,))})


def _flat_action(own: ActionSpec) -> ActionSpec:
    if own.kind == "box":
        return ActionSpec("box", low=(-1.0,) * own.width, high=(1.0,) * own.width)
    if own.low:
        raise InputError("A belief is acted on by DQN or by SAC, and neither takes mixed actions. Try amago or ppo.")
    choices = math.prod(own.sizes)
    if own.kind != "discrete" and choices > MOST_CHOICES:
        raise InputError(
            f"DQN values every combination of an action's parts, and there are {choices:,}, where {MOST_CHOICES} "
            "is the most. Offer fewer with a wrapper, or try amago or ppo."
        )
    return ActionSpec("discrete", (choices,))


def _classes(entry: ObsSpec) -> np.ndarray:
    return np.resize(entry.classes, entry.size)


def _width(entry: ObsSpec) -> int:
    if entry.kind == "categories":
        return int(_classes(entry).sum())
    return entry.classes[0] - 1 if entry.kind == "tokens" else entry.size


def _rows(values: np.ndarray, entry: ObsSpec) -> np.ndarray:
    values = values.reshape(len(values), entry.size)
    if not entry.classes:
        return values / np.float32(255) if entry.kind == "image" else values
    if entry.kind == "tokens":
        counts = np.zeros((len(values), entry.classes[0]), np.float32)
        np.add.at(counts, (np.arange(len(values))[:, None], values), 1)
        return counts[:, 1:]  # token 0 is no word
    classes = _classes(entry)
    one_hot = np.zeros((len(values), classes.sum()), np.float32)
    np.put_along_axis(one_hot, values + (classes.cumsum() - classes), 1, axis=1)
    return one_hot


def _rows_traced(values: Tensor, entry: ObsSpec) -> Tensor:
    values = values.reshape(len(values), entry.size)
    if entry.kind == "tokens":
        return WordCounts(entry.classes[0])(values)
    if entry.kind == "categories":
        return one_hots(values, _classes(entry).tolist())
    return values / 255 if entry.kind == "image" else values


def _entry(rows: np.ndarray, entry: ObsSpec) -> np.ndarray:
    if entry.kind == "categories":
        classes = _classes(entry)
        rows = np.nonzero(rows)[1].reshape(len(rows), entry.size) - (classes.cumsum() - classes)
    elif entry.kind == "image":
        rows = np.rint(255 * rows)
    return rows.reshape(len(rows), *entry.shape).astype(entry.dtype)
