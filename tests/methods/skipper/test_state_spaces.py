"""Skipper and LEAP beyond lava: the built-in state spaces, and the user's own."""

from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import outrider
from outrider import registry
from outrider.collection.collector import Collector, RandomPolicy
from outrider.methods.skipper.state_spaces import state_space
from tests.support import assert_same_run

EXAMPLE = Path(__file__).parents[3] / "examples" / "taxi.py"
TAXI = {"env": "Taxi-v4", "env.action_masks": False, "state_space": f"{EXAMPLE}:TaxiStates"}
CROSSING = {"env": "MiniGrid-LavaCrossingS9N2-v0"}
BRIEF = {
    "steps": 400,
    "env.max_episode_steps": 20,
    "eval": {"every": 0, "episodes": 2, "train_episodes": 0, "validation_episodes": 2},
    "log.tensorboard": False,
}
ORACLE = {"generator.kind": "oracle", "plan": {"optimal_plan": True, "optimal_policy": True}}
BUILT_IN = [
    ("minigrid", CROSSING),
    ("minigrid", {"env": "MiniGrid-DistShift1-v0"}),  # wider than it is high
    ("envpool", {"env": "ProcgenMaze"}),
    ("envpool", {"env": "ProcgenMaze", "env.kwargs": {"level": 1, "crop": False}}),
]


def train(method="skipper", out="run", **settings):
    return outrider.train(method, preset="smoke", out=out, quiet=True, **BRIEF | settings)


@pytest.mark.parametrize(("package", "settings"), BUILT_IN)
def test_the_oracle_foresees_every_step_of_the_real_environment(package, settings):
    pytest.importorskip(package)
    config = registry.configure("skipper", settings=settings)
    with closing(outrider.make_envs(config.env, 4)) as envs:
        space = state_space(config, envs.spec)
        seen = set()
        for before, decision, after, _ in Collector(
            envs, RandomPolicy(envs.spec.action), np.random.default_rng(0)
        ).moves(150):
            contexts, states = space.split(before.obs)
            foreseen, reward = space.move(contexts, states, decision.action)
            assert np.array_equal(foreseen, space.split(after.next_obs())[1])
            assert np.array_equal(space.is_terminal(contexts, foreseen), after.terminal)
            assert np.array_equal(reward > 0, after.reward > 0)
            seen.update(states.tolist())
    assert len(seen) > 10


@pytest.mark.parametrize(("package", "settings"), BUILT_IN[::2])
def test_the_oracles_plan_wins_and_is_filmed_and_an_untrained_policy_loses(package, settings):
    pytest.importorskip(package)
    train(steps=1, **ORACLE, **settings)
    assert outrider.evaluate("run", episodes=4, **{"env.max_episode_steps": 40})["eval"]["test"]["success_rate"] == 1
    assert Path(outrider.evaluate("run", episodes=1, video=True, **{"eval.max_steps": 2})["video"]).stat().st_size
    assert outrider.evaluate("run", episodes=2, **{"plan.optimal_policy": False})["eval"]["test"]["success_rate"] == 0


def test_leap_resumes_exactly_on_minigrid_and_plays_under_minigrids_own_wrapper():
    wrappers = pytest.importorskip("minigrid.wrappers")
    settings = CROSSING | {"env.minigrid.layouts": 3, "pretrain.steps": 200, "generator.kind": "salient"}
    for out, steps in (("whole", 800), ("parts", 400), ("parts", 800)):
        train("leap", out, steps=steps, hindsight={"balance": 0.5}, replay={"prioritised": False}, **settings)
    assert_same_run("whole", "parts")
    env = wrappers.FullyObsWrapper(gymnasium.make(CROSSING["env"]))
    assert outrider.load("whole").act(env.reset(seed=0)[0]) in range(3)


def test_the_example_trains_without_an_oracle_and_opens_only_when_trusted():
    result = train(**TAXI)
    assert result["updates"] > 0 and "oracle" not in result
    with pytest.raises(outrider.InputError, match="trust"):
        outrider.load("run")
    assert outrider.load("run", trust=[TAXI["state_space"]]).act(gymnasium.make("Taxi-v4").reset(seed=0)[0]) in range(6)


def test_the_examples_goal_is_where_taxi_ends():
    config = registry.configure("skipper", settings=TAXI)
    space = state_space(config, outrider.make_envs(config.env, 1).spec)
    outcomes = [ways[0] for by_action in gymnasium.make("Taxi-v4").unwrapped.P.values() for ways in by_action.values()]
    contexts, states = space.split({"obs": np.array([[after] for _, after, _, ends in outcomes if ends])})
    assert len(states) == 4 and np.array_equal(space.goal(contexts), states)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("goal = outrider.StateSpace.goal", "lacks goal"),
        ("move = print", "lacks is_terminal"),
        ("states = 124", "same number for each of its 25 cells"),
        ("classes = (2, 2)", "grids must be from 0 and below"),
        ("context_size = 2", r"contexts from split must be uint8 \(2, 2\)"),
        ("goal = lambda self, contexts: [0]", "states from goal must be int64"),
        ("split = lambda self, obs: (obs['obs'].astype('uint8') // 20 % 4, obs['obs'][:, 0] // 4)", "changed within"),
    ],
)
def test_a_state_space_that_breaks_its_contract_is_refused_before_training(change, message):
    Path("faulty.py").write_text(f"{EXAMPLE.read_text()}\nclass Faulty(TaxiStates):\n    {change}\n")
    with pytest.raises(outrider.InputError, match=message):
        train(**TAXI | {"state_space": "faulty.py:Faulty"})
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"state_space": "auto"}, "need a state space for Taxi-v4"),
        ({"state_space": "taxi.py"}, "file.py:Class"),
        ({"state_space": f"{EXAMPLE}:STANDS"}, "subclass of outrider.StateSpace"),
        ({"env.action_masks": True}, "action mask"),
        ({"hindsight.balance": 0.5}, "Turn one off"),
        ({"plan.optimal_plan": True}, "needs an oracle"),
        ({"generator.kind": "oracle"}, "needs an oracle"),
    ],
)
def test_settings_that_do_not_fit_the_state_space_are_refused(settings, message):
    with pytest.raises(outrider.InputError, match=message):
        train(**TAXI | settings)
