"""Which method trains on which space. All else is refused before training, with the reason."""

from pathlib import Path
from typing import NamedTuple

import pytest

import outrider
from outrider import registry
from tests.one_update import one_update
from tests.support import on_test_split, world
from tests.worlds import ACTION_SPACES, OBSERVATION_SPACES, AnySpace

OBSERVATIONS = ("box", "discrete", "multi_discrete", "multi_binary", "image", "channels_first", "dict", "tuple")
OBSERVATIONS += ("text",)
ACTIONS = ("discrete", "multi_discrete", "multi_binary", "box", "tuple", "mixed")
UNREADABLE = "is not supported"


class Takes(NamedTuple):
    observations: tuple[str, ...] = ()
    actions: tuple[str, ...] = ()
    refusal: str = UNREADABLE


TAKES = {
    "ppo": Takes(OBSERVATIONS, ACTIONS),
    "rnd": Takes(OBSERVATIONS, ACTIONS),
    "dqn": Takes(OBSERVATIONS, ("discrete",), "needs Discrete actions"),
    "sac": Takes(OBSERVATIONS, ("box",), "needs Box actions"),
    "bc": Takes(OBSERVATIONS, ACTIONS),
    "amago": Takes(OBSERVATIONS, ACTIONS),
    "subgoals": Takes(OBSERVATIONS, ("discrete", "box"), "needs Discrete or Box actions"),
    "finetune": Takes(OBSERVATIONS, ACTIONS),
    "skipper": Takes(refusal="need a state space"),
    "leap": Takes(refusal="need a state space"),
    "borel": Takes(OBSERVATIONS, ACTIONS[:-1], "neither takes mixed actions"),
    "varibad": Takes(OBSERVATIONS, ACTIONS[:-1], "neither takes mixed actions"),
    "deckard": Takes(refusal="has no items"),
}


def cases():
    """Every observation with one action that the method takes, and every action with one observation."""
    for method in registry.METHODS:
        action = (TAKES[method].actions or ACTIONS)[0]
        pairs = [(name, action) for name in OBSERVATION_SPACES] + [("box", name) for name in ACTION_SPACES]
        yield from ((method, *pair) for pair in dict.fromkeys(pairs))


def train(method, observation, action):
    return one_update(
        method, out="run", env=world("AnySpace"), **{"env.kwargs": {"observation": observation, "action": action}}
    )


@pytest.mark.parametrize(("method", "observation", "action"), list(cases()))
def test_a_method_trains_on_the_spaces_that_it_takes_and_refuses_the_rest(method, observation, action):
    takes = TAKES[method]
    if observation in takes.observations and action in takes.actions:
        result = train(method, observation, action)
        assert result["updates"] > 0 and on_test_split(result)["return_mean"] == 6
        env = AnySpace(observation, action)
        env.step(outrider.load("run", trust=[world("NEVER")]).act(env.reset(seed=0)[0]))
    else:
        is_readable = observation in OBSERVATIONS and action in ACTIONS
        reason = takes.refusal if is_readable else f"{UNREADABLE}|{takes.refusal}"
        with pytest.raises(outrider.InputError, match=reason):
            train(method, observation, action)
        assert not Path("run").exists()
