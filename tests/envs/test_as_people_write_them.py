"""Environments in the forms that users bring. Most are a quiz: a cue of 0, 1 or 2, and 1 for the right answer."""

import json
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import outrider
from outrider import registry
from outrider.cli.main import main
from outrider.core.spec import MASK, Spec
from outrider.envs.action_spaces import ActionLayout
from outrider.envs.spaces import Translator
from outrider.envs.text import token_spec, tokens
from outrider.nets.text import TextEncoder
from outrider.ops.sampling import uniform_actions
from tests.support import assert_same_run, on_test_split, rows, tiny

CUE = spaces.Discrete(3)


class Quiz(gym.Env):
    def __init__(self, shows=CUE, show=int, takes=CUE, pay=lambda action, cue: action == cue):
        self.observation_space, self.show, self.action_space, self.pay = shows, show, takes, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.round = 0
        return self.ask(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = float(self.pay(action, self.cue))
        self.round += 1
        return self.ask(), reward, self.round == 5, False, {"round": self.round, "pair": np.ones(2)}

    def ask(self):
        self.cue = int(self.np_random.integers(3))
        return self.show(self.cue)


def learnt(env, steps=1_024, **settings):
    fast = {"ppo.lr": 1e-2, "ppo.gamma": 0.1, "ppo.rollout_steps": 16, "ppo.epochs": 2, "ppo.minibatches": 2}
    sizes = {"env.count": 16, "net.hidden": 32, "eval.greedy": True, "eval.episodes": 20}
    return on_test_split(tiny(env=env, steps=steps, **fast | sizes | settings))["return_mean"]


def first_obs(env, **settings):
    return {key: value[0] for key, value in outrider.make_envs(env, 1, **settings).reset().obs.items()}


LEAVES = st.sampled_from(
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [0, -2]]),
        spaces.MultiBinary(3),
        spaces.Box(2, 5, (2, 1)),
        spaces.Box(-1, 1, (), np.float64),
        spaces.Box(-1, 1, (1,), np.int64),
        spaces.Box(0, 1_000, (2,), np.int32),
        spaces.Box(0, 1, (2,), bool),
    ]
)


def nested(members):
    keyed = st.dictionaries(st.sampled_from(["a", "b", 3]), members, min_size=1)
    return st.lists(members, min_size=1, max_size=3).map(spaces.Tuple) | keyed.map(lambda d: spaces.Dict([*d.items()]))


@given(st.recursive(LEAVES, nested, max_leaves=5))
def test_every_action_lies_in_its_space_and_can_be_read_back_also_after_storing(space):
    made = Translator.of(CUE, space)
    translator = Translator.from_dict(json.loads(json.dumps(made.to_dict())))
    layout = translator.action_layout
    actions = uniform_actions(layout.spec, 8, None, np.random.default_rng(0))
    assert all(space.contains(layout.single(np.asarray(row))) for row in layout.executable(actions))
    assert np.allclose(layout.ours(layout.own(actions)), actions, atol=0.5 if "int32" in repr(space) else 1e-6)


def test_ppo_learns_both_halves_of_a_mixed_action():
    takes = spaces.Dict(strength=spaces.Box(0, 1, (1,)), choice=spaces.Discrete(3, start=1))

    def pay(action, cue):
        return action["choice"] == cue + 1 and (action["strength"][0] > 0.5) == (cue == 1)

    env = partial(Quiz, takes=takes, pay=pay)
    assert learnt(env, out="run") == 5 > learnt(partial(env, show=lambda cue: 0)) + 2
    assert pay(outrider.load("run").act(1), 1)


@pytest.mark.parametrize(
    ("space", "mask", "expected"),
    [
        (spaces.MultiDiscrete([3, 2]), (np.int8([1, 0, 1]), np.int8([0, 1])), "10101"),
        (spaces.MultiDiscrete([3, 2]), [[1, 0, 1], [0, 1]], "10101"),
        (spaces.MultiDiscrete([[1, 2], [2, 1]]), (([1], [0, 1]), ([1, 0], [1])), "101101"),
        (spaces.MultiBinary(3), np.int8([0, 1, 2]), "100111"),
        (spaces.Dict(b=CUE, a=spaces.MultiBinary(1)), {"a": np.int8([1]), "b": np.int8([0, 1, 1])}, "01101"),
        (spaces.Tuple([spaces.Box(0, 1), CUE, CUE]), (None, np.int8([0, 0, 1]), None), "0011111"),
    ],
)
def test_a_mask_is_read_in_each_of_gymnasiums_forms(space, mask, expected):
    assert "".join(map(str, ActionLayout.of(space).mask(mask).astype(int))) == expected


class MaskedMix(Quiz):
    def __init__(self):
        super().__init__(takes=spaces.Tuple([spaces.Box(0, 1), spaces.MultiDiscrete([3, 2])]), pay=self.obeyed)

    def action_masks(self):
        return None, (np.int8([1, 1, 1]) * (self.round < 5), np.int8([0, 1]))

    def obeyed(self, action, cue):
        assert action[1][1] == 1
        return action[1][0] == cue


@pytest.mark.parametrize("method", ["ppo", "amago"])
def test_a_mask_on_a_mixed_action_holds_and_the_run_resumes_exactly(method):
    own = {"ppo": {"ppo.rollout_steps": 8}, "amago": {"epoch.steps": 8, "epoch.updates": 1}}[method]
    settings = {"preset": "smoke", "env": MaskedMix, "env.count": 4, "eval.episodes": 2, "bonus": "dynamics"} | own
    settings |= {"quiet": True, "log.every": 32, "bonus.width": 8}
    outrider.train(method, out="whole", steps=64, **settings)
    for steps in (32, 64):
        outrider.train(method, out="parts", steps=steps, **settings)
    assert_same_run("whole", "parts")


@pytest.mark.parametrize(
    ("shows", "value", "expected"),
    [
        (spaces.Box(0, 2, (1,)), 2.0, [2]),
        (spaces.Discrete(2), True, [1]),
        (spaces.Discrete(3), np.array([2]), [2]),
        (spaces.MultiDiscrete([3, 3]), np.array([2.0, 1.0]), [2, 1]),
    ],
)
def test_scalars_bools_and_whole_floats_are_read(shows, value, expected):
    assert first_obs(partial(Quiz, shows, lambda cue: value))["obs"].tolist() == expected


def test_a_fraction_is_no_category():
    with pytest.raises(outrider.InputError, match="declares integers"):
        first_obs(partial(Quiz, CUE, lambda cue: 0.5))


def with_extras():
    extras = spaces.Dict(none=spaces.Box(0, 1, (0,)), hand=spaces.Sequence(CUE), time=spaces.Box(0, 1))
    shown = {"none": [], "hand": (1,), "time": [0.5]}
    return Quiz(spaces.Dict(cue=CUE, more=extras), lambda cue: {"cue": cue, "more": shown})


def test_entries_are_left_out_if_they_are_empty_or_on_request():
    with pytest.raises(outrider.InputError, match=r"--env\.drop more\.hand"):
        first_obs(with_extras)
    assert list(first_obs(with_extras, drop="more.hand")) == ["cue", "more.time"]
    assert list(first_obs(with_extras, drop="more")) == ["cue"]
    with pytest.raises(outrider.InputError, match="Did you mean 'cue'"):
        first_obs(with_extras, drop="cuee")


@pytest.mark.parametrize("shape", [(2, 9, 8, 3), (2, 3, 9, 8)])
def test_a_stack_of_colour_frames_is_an_image_with_the_oldest_frame_first(shape):
    stack = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    env = partial(Quiz, spaces.Box(0, 255, shape, np.uint8), lambda cue: stack)
    frames = stack if shape[-1] == 3 else stack.transpose(0, 2, 3, 1)
    image = first_obs(env)["obs"]
    assert np.array_equal(image, np.concatenate(list(frames), axis=-1))
    assert np.array_equal(Translator.of(env().observation_space, CUE).own_layout("obs", image[None])[0], stack)
    assert first_obs(env, colour_stacks="vector")["obs"].shape == shape


@pytest.mark.parametrize("method", ["ppo", "amago"])
def test_convolutions_read_a_picture_of_floats_as_they_read_its_bytes(method):
    config = registry.configure(method, "smoke", None, {"net.encoder" if method == "ppo" else "encoder": "impala"})
    picture = torch.randint(256, (2, 16, 16, 3), dtype=torch.uint8)
    features = []
    for obs in (picture, picture.permute(0, 3, 1, 2) / 255):
        space = spaces.Box(0, 255 if obs is picture else 1, obs.shape[1:], obs.numpy().dtype)
        spec = Translator.of(space, CUE).spec
        torch.manual_seed(0)
        policy = registry.find(method).make_policy(config, spec)
        features.append((policy.actor if method == "ppo" else policy).encoder({"obs": obs}))
    assert torch.allclose(*features, atol=1e-4)


def spoken():
    sentences = ["dog bites man", "man bites dog", "man bites man"]
    return Quiz(spaces.Dict(text=spaces.Text(20), blank=CUE), lambda cue: {"text": sentences[cue], "blank": 0})


def test_text_is_read_with_the_order_of_its_words():
    assert learnt(spoken, out="run") == 5
    assert outrider.load("run").act({"text": "man bites dog", "blank": 0}) == 1
    assert learnt(spoken, **{"env.drop": "text"}) < 3


def test_the_words_of_babyai_have_tokens_of_their_own_and_padding_adds_nothing():
    words = "go to the a red green blue purple yellow grey ball box key door pick up open put next and then after you"
    words += " on your left right in front of behind get fetch must , object"
    assert len({frozenset(pair) for pair in tokens(words, 40).tolist()}) == len(words.split()) + 1
    encoder = TextEncoder(token_spec(4))
    encoder(torch.from_numpy(tokens("go", 4)[None]))[0, 0].backward()
    assert encoder.places.grad[0].any() and not encoder.places.grad[1:].any()


def test_a_text_that_is_cut_is_a_warning_of_the_result():
    assert "Raise env.words" in tiny(env=spoken, **{"env.words": 2})["warnings"][0]


def test_a_mission_is_read_on_request():
    env = "MiniGrid-Fetch-5x5-N2-v0"
    assert "mission" not in first_obs(env)
    tiny(env=env, out="run", **{"env.mission": "read", "eval.max_steps": 5})
    agent = outrider.load("run")
    assert Spec.from_dict(agent.spec.to_dict()).obs["mission"].kind == "tokens"
    assert agent.act(gym.make(env).reset(seed=0)[0]) in range(7)


class OldBox:
    """As in the package `gym`, whose classes are not Gymnasium's."""

    low, high, shape, dtype = np.zeros(1), np.ones(1), (1,), np.float64


class Old:
    observation_space, action_space = type("Box", (OldBox,), {})(), CUE

    def seed(self, seed):
        self.rng = np.random.default_rng(seed)

    def reset(self):
        return self.rng.random(1)

    def step(self, action):
        return self.rng.random(1), 1.0, action > 0, {"TimeLimit.truncated": action == 2}


def test_an_environment_of_the_old_api_is_seeded_and_its_time_limit_is_no_termination():
    envs, again = (outrider.make_envs(Old, 3) for _ in range(2))
    assert np.array_equal(envs.reset().obs["obs"], again.reset().obs["obs"])
    step = envs.step(np.arange(3))
    assert (step.last.tolist(), step.terminal.tolist()) == ([False, True, True], [False, True, False])


WRAPPER = """import gymnasium
def times(env, factor):
    return gymnasium.wrappers.TransformReward(env, lambda reward: factor)
"""


def test_wrappers_apply_in_order_and_the_users_own_are_code_and_inputs():
    Path("own.py").write_text(WRAPPER)
    calls = "own.py:times(factor=9), ClipReward(0, max_reward=2),TimeLimit(3)"
    settings = {"out": "run", "env": "CartPole-v1", "env.wrappers": calls}
    assert on_test_split(tiny(**settings))["return_mean"] == 6
    with pytest.raises(outrider.InputError, match=r"--trust own\.py:times "):
        outrider.evaluate("run")
    assert on_test_split(outrider.evaluate("run", trust="own.py:times"))["return_mean"] == 6
    Path("own.py").write_text(WRAPPER.replace(": factor", ": -factor"))
    with pytest.raises(outrider.InputError, match="changed"):
        tiny(**settings)


def test_a_wrapper_keeps_the_preprocessing_of_atari():
    wrapper = partial(gym.wrappers.TransformObservation, func=np.ones_like, observation_space=None)
    frames = first_obs("ALE/Pong-v5", wrappers=[wrapper])["obs"]
    assert frames.shape == (84, 84, 4) and (frames[..., -1] == 1).all()


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"env.wrappers": "TimeLimt(3)"}, "Did you mean 'TimeLimit'"),
        ({"env.wrappers": "TimeLimit"}, "missing a required argument"),
        ({"env.wrappers": "TimeLimit(len('abc'))"}, "plain values"),
        ({"env.wrappers": "ClipAction"}, "does not fit"),
        ({"env.wrappers": "TimeLimit(3)", "env.backend": "batched"}, "--env.backend gymnasium"),
        ({"env": "Unheard-v0"}, "package:Unheard-v0"),
        ({"env": lambda split: Quiz(spaces.Discrete(3 + (split == "test")))}, "the test split"),
        ({"env": Quiz, "log.info": "pair"}, "single numbers"),
    ],
)
def test_what_cannot_work_is_refused_and_leaves_nothing(settings, reason):
    with pytest.raises(outrider.InputError, match=reason):
        tiny(out="run", **{"env": "CartPole-v1"} | settings)
    assert not list(Path().glob("run/*.safetensors"))


def test_the_users_own_quantity_is_in_the_metrics_the_result_and_the_report():
    result = tiny(env=Quiz, out="run", **{"log.info": "round,rounds", "eval.every": 16})
    assert on_test_split(result)["info"]["round"] == {"last": 5, "mean": 3, "sum": 15}
    assert rows("run")[-1]["episode/info/round/sum"] == rows("run")[-1]["validation/info/round/sum"] == 15
    assert "Did you mean 'round'" in result["warnings"][0]
    assert main(["report", "run", "--out", "report.html", "--score", "info.round.mean"]) == 0
    assert "Your own quantities" in Path("report.html").read_text()


def test_a_mask_among_the_observations_is_not_read_as_one():
    shows = spaces.Dict({"cue": CUE, MASK: spaces.MultiBinary(3)})
    envs = outrider.make_envs(partial(Quiz, shows, lambda cue: {"cue": cue, MASK: [0, 1, 0]}), 1)
    assert list(envs.spec.obs) == ["cue"] and envs.spec.masked
