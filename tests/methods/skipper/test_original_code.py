"""Skipper's update, planner and replay, against the outputs of its authors' code."""

from functools import partial

import numpy as np
import pytest
import torch

from outrider.core.migrations.archives import skipper_weights
from outrider.envs.tasks.lava.board import Board
from outrider.methods.skipper import learner as learner_module
from outrider.methods.skipper import losses
from outrider.methods.skipper.estimators import Estimators
from outrider.methods.skipper.hindsight import Rows, relabel
from outrider.methods.skipper.learner import EstimatorLearner
from outrider.methods.skipper.planning import Graph, solve
from outrider.methods.skipper.settings import EstimatorSettings, UpdateSettings
from outrider.nets.bottlenecks import BottleneckSettings
from outrider.replay.columns import ColumnRing
from outrider.replay.samplers import Prioritised, ReplaySettings

SIDE = 12
NET = EstimatorSettings(
    bottleneck=BottleneckSettings(
        kind="local",
        embedding=8,
        width=16,
        kernel=8,
        heads=1,
        top_k=4,
        layer_norm=True,
        positions=False,
        activation="relu",
        rectify=True,
    ),
    hidden=(32, 32),
    activation="relu",
    policy="value",
    intrinsic="sparse",
    distance_as="steps",
    value_atoms=16,
    reward_atoms=16,
    distance_atoms=16,
    value_min=0.0,
    value_max=1.0,
    gamma=0.99,
    target_gamma=0.95,
    reward="task",
)
UPDATE = UpdateSettings(
    batch_size=64, lr=2.5e-4, adam_eps=1.5e-4, max_grad_norm=10, target_every=2_000, suppression=0, anneal_updates=0
)
HEADS = ("distance", "value", "reward")


def read(reference_data, name):
    with np.load(reference_data / "skipper" / "original_update" / f"{name}.npz") as file:
        return dict(file)


@pytest.fixture
def data(reference_data):
    return read(reference_data, "update")


def weights(data, name):
    """The file has the names of format 1."""
    named = {key.partition("/")[2]: torch.from_numpy(data[key]) for key in data if key.startswith(f"{name}/")}
    return skipper_weights(named)


@pytest.fixture
def estimators(data):
    estimators = Estimators(Board(SIDE, "v2").entry, 4, NET, with_reward=True)
    estimators.load_state_dict(weights(data, "online"))
    return estimators


@pytest.fixture
def learner(data, estimators):
    learner = EstimatorLearner(estimators, UPDATE)
    learner.target.network.load_state_dict(weights(data, "lagged"))
    return learner


def rows_and_weight(data):
    """The original weighs every row by the mean of the importance weights."""
    rows = Rows(contexts=None, state=None, target=None, **{name: data[name] for name in Rows._fields[3:]})
    return rows, np.full_like(data["weight"], data["weight"].mean())


def assert_within(ours, theirs, absolute):
    torch.testing.assert_close(ours, theirs, atol=absolute, rtol=0, check_dtype=False)


def test_targets_and_losses_are_the_originals_row_by_row(data, learner, monkeypatch):
    calls = {"backup": [], "two_hot": [], "histogram_divergence": []}

    def watched(name, call, *arguments):
        calls[name].append(call(*arguments))
        return calls[name][-1]

    for name, module in zip(calls, (learner_module, losses, losses), strict=True):
        monkeypatch.setattr(module, name, partial(watched, name, getattr(module, name)))
    _, means, errors = learner.loss(learner.batch(*rows_and_weight(data)))
    scalars = weights(data, "scalar")
    scalars["distance"] = scalars["distance"].where(scalars["distance"] != 1001, 16)  # a dead end is the last atom
    for ours, theirs in zip(calls.values(), (scalars, weights(data, "two_hot"), weights(data, "loss")), strict=True):
        assert_within(ours, [theirs[head] for head in HEADS], 1e-5)
    assert_within(means["loss/termination"], weights(data, "loss")["termination"].mean(), 1e-5)
    assert_within(errors.numpy(), data["priority"], 1e-5)


def test_the_gradient_and_the_weights_after_a_step_are_the_originals(data, estimators, learner):
    loss, _, _ = learner.loss(learner.batch(*rows_and_weight(data)))
    assert_within(loss, weights(data, "loss")["total"], 1e-6)
    named = dict(estimators.named_parameters())
    gradient = dict(zip(named, torch.autograd.grad(loss, list(named.values())), strict=True))
    assert_within(gradient, weights(data, "gradient"), 1e-6)
    learner.update(*rows_and_weight(data))
    assert_within(estimators.state_dict(), weights(data, "after"), 1e-6)


@torch.no_grad()
def test_features_and_edges_are_the_originals(data, estimators):
    assert_within(estimators.encoder(torch.from_numpy(data["obs"])).numpy(), data["features"], 1e-5)
    graph = weights(data, "graph")
    features = estimators.encoder(graph["obs"])
    vertices = torch.arange(len(features))
    edges = estimators.edges(features, *torch.cartesian_prod(vertices, vertices).T)
    for name in ("distance", "discount", "reward"):
        assert_within(getattr(edges, name), graph[name].flatten(), 1e-5)
    assert torch.equal(estimators.is_terminal(features), graph["terminal"])


def test_the_planner_chooses_the_originals_target_in_every_graph(reference_data):
    plans = read(reference_data, "plans")
    is_here = np.zeros_like(plans["terminal"])
    is_here[:, 0] = True
    plan = solve(Graph(*(plans[name] for name in Graph._fields)), is_here, max_edge=8, sweeps=5)
    assert plan.target.tolist() == plans["target"].tolist()


def test_importance_weights_are_the_originals(reference_data):
    replay = read(reference_data, "replay")
    count = len(replay["error"])
    ring = ColumnRing({"row": "int64"}, count)
    ring.add({"row": np.arange(count)})
    settings = ReplaySettings(alpha=0.6, beta=0.4, epsilon=1e-4, beta_steps=0, weight_scale="largest")
    sampler = Prioritised(ring, settings, np.random.default_rng(0))
    sampler.update_priorities(np.arange(count), replay["error"])
    index, weight = sampler.draw(5_000)
    was_drawn = replay["weight"][index] > 0
    assert was_drawn.mean() > 0.99
    np.testing.assert_allclose(weight[was_drawn], replay["weight"][index][was_drawn], rtol=1e-5)


@pytest.mark.parametrize(("strategy", "agrees"), [(0, True), (1, False)], ids=["episode", "future, as a control"])
def test_hindsight_makes_as_many_rows_as_the_original_and_as_far_from_their_targets(strategy, agrees, reference_data):
    replay = read(reference_data, "replay")
    state, next_state, lengths = (replay[name].astype(np.int64) for name in ("state", "next_state", "episode_lengths"))
    draws = np.random.default_rng(0).random((len(state), 4))
    step, source = relabel(state, next_state, lengths, strategy, draws, 0.0).T
    distance = np.abs(np.subtract(divmod(state[step], SIDE), divmod(next_state[source], SIDE))).sum(0)
    theirs = replay["rows_by_manhattan"]
    ours = np.bincount(distance, minlength=len(theirs))
    assert (np.abs(ours - theirs).sum() < 0.03 * theirs.sum()) == agrees
