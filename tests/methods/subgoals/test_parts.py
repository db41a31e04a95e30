"""Detectors on the real games, the policy's hand-overs, mastery and the planner."""

import json
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from gymnasium import make

import outrider
from outrider import registry
from outrider.core.spec import ActionSpec, ObsSpec, Spec
from outrider.core.step import Step
from outrider.envs.backends import montezuma as game
from outrider.envs.wrappers.common import innermost
from outrider.methods.subgoals import sets
from outrider.methods.subgoals.goals import SymbolicMove, lives_of, reached_or_died
from outrider.methods.subgoals.high_levels import AttemptOutcome
from outrider.methods.subgoals.mastery import SuccessWindow
from outrider.methods.subgoals.planner import Planner, shortest_plan
from outrider.methods.subgoals.policy import Hierarchy
from outrider.methods.subgoals.settings import MasterySettings, PlannerSettings

LOCK = Path(__file__).with_name("lock.py")

NOOP, JUMP, UP, RIGHT, LEFT, DOWN, JUMP_RIGHT, JUMP_LEFT = range(8)


def play(actions, env="MontezumaRoom", **kwargs):
    envs = outrider.make_envs(env, 1, atari={"sticky": 0}, kwargs=kwargs)
    return [envs.reset(), *(envs.step(np.array([action])) for action in actions)]


def place(step):
    return step.info["ram"][0, [game.X, game.Y]].tolist()


def arrivals(goals, steps):
    """The step at which each sub-goal is reached, testing only the current one."""
    found = []
    for number in range(1, len(steps)):
        if len(found) < len(goals):
            reached, died = reached_or_died(goals[len(found)], steps[number], lives_of(steps[number - 1]))
            assert not died[0]
            found += [number] * int(reached[0])
    return found


@pytest.fixture(scope="module")
def route(reference_data):
    return json.loads((reference_data / "montezuma" / "route.json").read_text())


def test_the_route_repeats_its_trace_and_the_ram_detectors_fire_on_time(route):
    steps = play(route["actions"], "ALE/MontezumaRevenge-v5")
    columns = [game.X, game.Y, game.ROOM, game.INVENTORY, game.OBJECTS]
    assert [[*s.info["ram"][0, columns], s.info["lives"][0], s.reward[0]] for s in steps[1:]] == route["trace"]
    assert arrivals(sets.montezuma(), steps) == [goal["ram_detector"]["step"] for goal in route["subgoals"]]
    assert not any(goal.test(steps[-1])[0] for goal in sets.montezuma())  # in room 2


def test_the_pixel_boxes_fire_on_time_and_the_room_ends_at_the_door(route):
    steps = play([{11: JUMP_RIGHT, 12: JUMP_LEFT}.get(action, action) for action in route["actions"]], boxes=True)
    expected = [goal["pixel_detector"]["step"] for goal in route["subgoals"]]
    assert arrivals(sets.montezuma_boxes(), steps) == expected
    [end] = [number for number, step in enumerate(steps) if step.terminal[0]]
    assert end == expected[-1] and steps[end].info["success"][0] and sum(step.reward[0] for step in steps) == 400


def test_a_fall_is_a_death_on_its_ninth_step_and_the_body_reaches_nothing():
    steps, anywhere = play([RIGHT] * 5 + [NOOP] * 17, view="ram"), outrider.SubGoal("", lambda step: np.ones(1, bool))
    verdicts = [reached_or_died(anywhere, step, lives_of(before)) for before, step in pairwise(steps)]
    assert [(n, bool(reached[0])) for n, (reached, died) in enumerate(verdicts, 1) if died[0]] == [(9, False)]
    assert (place(steps[9]), place(steps[21]), place(steps[22])) == ([89, 192], [89, 192], [77, 235])
    assert [step.info["cell"][0] < 0 for step in (steps[1], steps[6], steps[12], steps[22])] == [0, 1, 1, 0]


def test_the_shut_door_is_not_reached_by_standing_at_it():
    last = play([RIGHT] * 2 + [JUMP_RIGHT] + [NOOP] * 5 + [RIGHT] * 10, view="ram")[-1]
    assert place(last) == [130, 235] and last.info["ram"][0, game.OBJECTS] == 15
    assert not sets.montezuma()[6].test(last)[0] and not last.last[0]


@pytest.mark.parametrize("view", ["ram", "pixels"])
def test_a_saved_state_plays_on_as_the_game_did_and_survives_a_checkpoint(view):
    def room():
        return outrider.make_envs("MontezumaRoom", 1, atari={"sticky": 0, "frames": 1}, kwargs={"view": view})

    def go(envs, actions):
        return [envs.step(np.array([action])).obs["obs"] for action in actions]

    envs, other, onward = room(), room(), [RIGHT] * 6 + [JUMP_RIGHT, NOOP]
    envs.reset()
    seen = go(envs, [DOWN] * 8)[-1]
    state, expected = innermost(envs).save_state(), go(envs, onward)
    innermost(envs).start_next_from(state)
    assert np.array_equal(envs.reset().obs["obs"], seen) and np.array_equal(go(envs, onward[:3]), expected[:3])
    other.load_state_dict(envs.state_dict())
    assert np.array_equal(go(other, onward[3:]), expected[3:])
    assert place(envs.reset()) == [77, 235]


def test_the_room_is_a_gymnasium_environment_too_and_refuses_what_it_lacks():
    env = make("outrider/MontezumaRoom-v0", view="ram")
    assert env.observation_space.contains(env.reset(seed=0)[0]) and env.action_space.n == 8
    for settings in ({"kwargs": {"view": "rom"}}, {"kwargs": {"sticky": 0}}, {"backend": "envpool"}):
        with pytest.raises(outrider.InputError):
            outrider.make_envs("MontezumaRoom", 1, **settings)


def test_doorkeys_tests_agree_with_the_simulators_own_state():
    envs, rng, counts = outrider.make_envs("MiniGrid-DoorKey-5x5-v0", 1), np.random.default_rng(0), np.zeros(3)
    world = innermost(envs)._envs[0].unwrapped
    envs.reset()
    for action in rng.choice([0, 1, 2, 2, 3, 5], 1_500):
        step = envs.step(np.array([action]))
        key, door, goal = verdicts = [reached_or_died(goal, step, np.zeros(1))[0][0] for goal in sets.doorkey()]
        counts += verdicts
        assert goal == step.info["success"][0]
        if not step.last[0]:
            assert (key, door) == (bool(world.carrying), getattr(world.grid.get(*world.front_pos), "is_open", False))
    assert counts.all()


def test_the_order_goes_on_after_a_success_retries_after_a_timeout_and_starts_over_after_a_death():
    config = registry.configure("subgoals", settings={"goals": f"{LOCK}:SHORT", "allowance": 2})
    policy = Hierarchy(config, Spec({"obs": ObsSpec("vector", (1,))}, ActionSpec("discrete", (2,))))
    carry, start, told = policy.initial(1), Step.start({"obs": np.zeros((1, 1), np.float32)}), []
    for where, lives, first in [(0, 3, 1), (4, 3, 0), (2, 3, 0), (2, 3, 0), (3, 3, 0), (4, 2, 0), (2, 2, 0), (4, 3, 1)]:
        step = replace(
            start, first=np.array([first], bool), info={"place": np.array([where]), "lives": np.array([lives])}
        )
        decision = policy.act(carry, step, None)
        facts, carry = policy.explain(carry, step, decision).facts, decision.carry
        told.append((int(facts["sub-goal"][-1]), facts["attempt at it"]))
    assert told == [(2, 1), (2, 1), (4, 1), (4, 1), (4, 2), (2, 1), (4, 1), (2, 1)]


@pytest.mark.parametrize(("padding", "older"), [("zeros", [0, 0]), ("repeat", [3, 3])])
def test_a_controller_sees_no_frame_from_before_its_attempt(padding, older):
    config = registry.configure("subgoals", settings={"goals": "doorkey", "env.padding": padding})
    policy = Hierarchy(config, Spec({"obs": ObsSpec("image", (1, 1, 4), frames=4)}, ActionSpec("discrete", (2,))))
    stacks = np.tile(np.arange(1, 5, dtype=np.uint8), (2, 1, 1, 1))
    assert policy.seen({"obs": stacks}, np.array([1, 9]))["obs"].reshape(2, 4).tolist() == [
        [*older, 3, 4],
        [1, 2, 3, 4],
    ]


@pytest.mark.parametrize(("attempts", "successes", "is_mastered"), [(101, 90, 0), (101, 91, 1), (100, 100, 0)])
def test_mastery_needs_over_90_of_the_last_100_and_over_100_attempts(attempts, successes, is_mastered):
    record = SuccessWindow(MasterySettings())
    for attempt in range(attempts):
        record.add(attempt >= attempts - successes)
    assert record.shows_mastery == is_mastered


def planner_of(seed, followed, **settings):
    names = [goal.name for goal in sets.montezuma()]
    rng = np.random.default_rng(seed)
    return Planner(sets.montezuma_moves(), names, PlannerSettings(**settings), rng, followed.append)


def settle(planner, succeeds=lambda goal: True):
    """With stub controllers. Returns the number of episodes."""
    attempts = np.zeros(7)
    for episode in range(1, 5_000):
        for number in range(51):
            if (goal := planner.choose(0, None, number)) is None:
                break
            attempts[goal] += 1
            if not planner.observe_outcome(
                0, AttemptOutcome(goal, succeeds(goal), False, succeeds(goal) and attempts[goal] > 100, 0, None)
            ):
                break
        planner.end_episode(0)
        if planner.is_finished(False, False):
            return episode


def test_one_update_from_zero_tables():
    planner = planner_of(0, [])
    planner.learn(3, 100, None)
    assert (planner.tables.value[3], planner.tables.gain[3]) == (10, 45)


@pytest.mark.parametrize("seed", range(3))
def test_the_planner_settles_on_the_seven_sub_goals_in_order(seed):
    planner = planner_of(seed, followed := [])
    episodes = settle(planner)
    assert followed[-1] == list(range(7)) and sum(planner.tables.banned) == 25 and 1_000 < episodes < 1_300


def test_a_move_that_keeps_failing_is_banned_and_the_plan_stops_short():
    planner = planner_of(0, followed := [], ban_failures=20)
    assert settle(planner, succeeds=lambda goal: goal != 4) and followed[-1] == [0, 1, 2]


def test_an_episode_ends_if_another_has_changed_the_plan_under_it():
    moves = [SymbolicMove(0, 1, "a"), SymbolicMove(1, 2, "b"), SymbolicMove(0, 1, "b")]
    planner = Planner(moves, ["a", "b"], PlannerSettings(), np.random.default_rng(0), lambda order: None, env_count=2)
    planner.now.plan = [0, 1]
    assert planner.choose(0, None, 0) == 0
    planner.now.plan = [2, 1]
    assert [planner.choose(1, None, 0), planner.choose(0, None, 1), planner.choose(1, None, 1)] == [1, None, 1]


def test_the_plan_is_the_shortest_with_a_total_above_the_threshold_that_is_not_zero():
    moves = [SymbolicMove(0, 1), SymbolicMove(0, 1), SymbolicMove(1, 0)]
    assert shortest_plan(moves, {0: 0, 1: -3, 2: 9}, -5, 50) == [1]
    assert shortest_plan(moves, {0: 0, 1: -3, 2: 9}, 9, 50) == [0, 2, 0, 2]
    assert shortest_plan(moves, {0: 0, 1: -3, 2: 9}, 9, 3) is None
