"""The default planner, and what makes its short edges trustworthy."""

from pathlib import Path

import numpy as np
import pytest
import torch

import outrider
from outrider import registry
from outrider.envs.states.space import cells_apart
from outrider.envs.tasks.lava.board import GOAL, KEY, Board
from outrider.methods.skipper import dense
from outrider.methods.skipper.estimators import Estimators
from outrider.methods.skipper.hindsight import Rows
from outrider.methods.skipper.settings import EstimatorSettings
from outrider.methods.skipper.suppression import borrowed_targets
from outrider.nets.bottlenecks import BottleneckSettings, Glimpse
from tests.methods.skipper.test_skipper import success, train
from tests.support import assert_same_run

DENSE = {"graph": "dense", "vertices": 300, "max_edge": 3, "every": 1, "stride": 1}
TRUE = {"generator.kind": "oracle", "steps": 1}


def test_value_iteration_prefers_two_sure_edges_to_a_doubtful_one():
    def onward(chance):
        reward, discount = np.float32([[0, 0.9, chance], [0.9, 0.9, chance]])
        return dense.solve(dense.EdgeList(np.array([0, 1, 0]), np.array([1, 2, 2]), reward, discount), 3)

    values, best = onward(0.5)
    assert values == pytest.approx([0.81, 0.9, 0]) and best.tolist() == [1, 2, -1]
    assert onward(0.9)[1][0] == 2


def test_an_edge_counts_by_its_chance_of_arriving_in_time(monkeypatch):
    board = Board(6, "v2")
    settings = EstimatorSettings(BottleneckSettings(kernel=3), distance_atoms=4, gamma=0.9)
    estimators = Estimators(board.entry, 4, settings, with_reward=True)
    histogram = torch.tensor([[0.5, 0.25, 0, 0.25]])
    monkeypatch.setattr(estimators, "_under_policy", lambda *_, **__: (None, histogram, torch.ones(1)))
    _, reward, discount = estimators.short_edges(None, None, None, longest=3)
    assert (reward.item(), discount.item()) == pytest.approx((0.75, 0.5 * 0.9 + 0.25 * 0.81))


@pytest.mark.parametrize("version", ["v1", "key"])
def test_true_edges_always_win_and_untrained_ones_do_not(version):
    plan = DENSE | {"optimal_plan": True, "optimal_policy": True}
    train(**TRUE, plan=plan, **{"env.kwargs": {"size": 6, "version": version}})
    assert success(episodes=8) == 1
    assert success(episodes=4, **{"plan.optimal_policy": False, "env.max_episode_steps": 12}) == 0


def test_a_checkpoint_that_cannot_be_reached_is_given_up(monkeypatch):
    """One false edge leads from the start over the lava."""
    Path("mine.txt").write_text("S.#..G\n..#...\n..#...\n..#...\n......\n......")
    train(**TRUE, plan=DENSE | {"optimal_plan": True}, **{"env.kwargs.test_layouts": "mine.txt"})
    space = Board(6, "v2")
    envs = outrider.make_envs("RandDistShift", 1, split="test", kwargs={"size": 6, "test_layouts": "mine.txt"})
    (context,), (start,) = space.split(envs.reset().obs)
    oracle = dense.oracle_of(space, context)
    distances = oracle.paths(np.arange(space.states))[0]
    (beyond,) = np.flatnonzero((cells_apart(space, start, np.arange(36)) == 3) & (distances[start] == 11))
    true_edges = dense.DensePolicy._true_edges

    def deluded(self, context, states, source, target):
        reward, discount, is_terminal = true_edges(self, context, states, source, target)
        return reward, np.where((states[source] == start) & (states[target] == beyond), 0.99, discount), is_terminal

    def q_values(self, contexts, states, targets):
        after = oracle.next_state[states]
        return -distances[after, start if targets[0] == beyond and states[0] == start else targets[:, None]]

    monkeypatch.setattr(dense.DensePolicy, "_true_edges", deluded)
    monkeypatch.setattr(dense.DensePolicy, "q_values", q_values)
    assert success(episodes=1) == 1
    assert success(episodes=1, **{"plan.max_edge": 100}) == 0  # it is then too patient


def test_a_run_that_plans_as_it_learns_resumes_exactly_and_is_filmed():
    for out, steps in (("whole", 480), ("parts", 240), ("parts", 480)):
        train(
            out=out, steps=steps, plan=DENSE, **{"update.borrowed": 0.5, "log.every": 240, "env.max_episode_steps": 12}
        )
    assert_same_run("whole", "parts")
    assert Path(outrider.evaluate("whole", episodes=1, video=True)["video"]).stat().st_size


def test_a_step_borrows_the_way_of_another_with_its_heading_and_action():
    board = Board(6, "v1")
    cell, heading, action, way = np.array([[0, 14, 7, 21], [1, 1, 2, 2], [2, 2, 2, 2], [1, 2, 6, 12]])
    parts = {"state": 4 * cell + heading, "target": 4 * (cell + way) + heading, "action": action}
    rows = Rows(**dict.fromkeys(Rows._fields) | parts)
    targets = np.array([borrowed_targets(board, rows, np.random.default_rng(seed)) for seed in range(200)])
    assert (board.cell(targets)[:, [1, 3]] == [14 + 1, 21 + 6]).all()
    assert 0.7 < np.mean(targets[:, [1, 3]] % 4 == [1, 2]) < 0.85  # some take any heading


@pytest.mark.parametrize("census", [True, False])
def test_only_a_census_tells_a_glimpse_of_a_distant_key(census):
    board = Board(6, "key")
    cells = np.zeros((2, 36), np.uint8)
    cells[:, [30, 35]] = KEY, GOAL
    glimpse = Glimpse(board.entry, BottleneckSettings("glimpse", kernel=3, top_k=1, census=census))
    glimpse.scores.data[0, 3] = 5  # it attends to the agent
    without_key, with_key = glimpse(torch.from_numpy(board.draw(cells, np.array([0, board.poses]))))
    assert torch.equal(without_key, with_key) != census


@pytest.mark.parametrize(
    ("kwargs", "expected"),
    [
        ({"size": 8}, (7, 66, 3, 1)),
        ({"version": "v1"}, (10, 578, 3, 1)),
        ({"size": 19, "version": "v1"}, (12, 1024, 4, 1)),
    ],
)
def test_small_sizes_the_generator_and_the_graph_by_the_states(kwargs, expected):
    config = registry.configure("skipper", "small", None, {"env.kwargs": kwargs | {"tasks": 1}})
    plan = config.plan
    assert (config.generator.bits, plan.vertices, plan.max_edge, plan.every) == expected and plan.stride == 1


def test_a_step_into_a_trap_that_was_not_imagined_is_worth_nothing(monkeypatch):
    """The estimators know the trap, yet believe in an edge that leads straight over it."""
    Path("mine.txt").write_text("S#...G\n" + "......\n" * 5)
    train(**TRUE, plan=DENSE)
    policy = outrider.load("run").policy
    envs = outrider.make_envs("RandDistShift", 1, split="test", kwargs={"size": 6, "test_layouts": "mine.txt"})
    (context,), (start,) = policy.space.split(envs.reset().obs)
    oracle = dense.oracle_of(policy.space, context)
    after, is_terminal = torch.tensor(oracle.next_state), torch.tensor(oracle.is_terminal)
    actions = torch.arange(policy.space.actions)
    fakes = {
        "is_terminal": lambda states: is_terminal[states],
        "single_steps": lambda states, source, target: (after[states[source]] == states[target, None]).float(),
        "short_edges": lambda *_: (actions, torch.ones(len(actions)), torch.ones(len(actions))),
    }
    monkeypatch.setattr(dense, "features_of", lambda estimators, space, contexts, states: torch.tensor(states))
    for name, fake in fakes.items():
        monkeypatch.setattr(policy.estimators, name, fake)
    ends = np.zeros(len(actions), int), np.ones(len(actions), int)
    _, discount, _ = policy._estimated_edges(context, np.array([start, 20]), *ends)
    is_fatal = oracle.is_terminal[oracle.next_state[start]]
    assert is_fatal.sum() == 1 and discount.tolist() == (~is_fatal).tolist()
