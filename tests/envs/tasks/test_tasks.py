import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import outrider
from outrider.cli.main import main
from outrider.collection.collector import Collector, RandomPolicy
from outrider.core import archive
from outrider.envs import tasks
from outrider.envs.tasks import grids, mix
from outrider.envs.tasks.tmaze import DOWN, LEFT, RIGHT, UP
from outrider.envs.wrappers.common import innermost

SMALL = [name for name in tasks.TASKS if "Procgen" not in name]
LAKE = {"kwargs": {"size": 4}, "max_episode_steps": 10, "trial": 5}


def make(name, count=1, **settings):
    envs = outrider.make_envs(name, count, **settings)
    return envs, innermost(envs).task


def play(envs, actions):
    return [envs.step(np.full((envs.count, *envs.spec.action.shape), action)) for action in actions]


@pytest.mark.parametrize("name", SMALL)
def test_gymnasium_accepts_it(name):
    env = gymnasium.make(f"outrider/{name}-v0", split="test", render_mode=None if name == "MemoryMix" else "rgb_array")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        check_env(env.unwrapped, skip_render_check=name == "MemoryMix")
    assert env.reset(seed=0)[0] in env.observation_space


def test_they_are_listed(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["outrider", "list", "envs"])
    main()
    assert {*tasks.TASKS, "outrider/TMaze-v0", "CoinrunEasy-v0"} <= set(capsys.readouterr().out.split())


@pytest.mark.parametrize("name", SMALL)
def test_saved_state_continues_exactly(name, tmp_path):
    settings = {"feedback": True, "trial": {"attempts": 3, "boundary": "idle"}, "max_episode_steps": 4}
    settings["kwargs"] = {"hard": True, "slip_chance": 0.2} if name == "MetaFrozenLake" else {}
    (envs, _), (twin, _) = (make(name, 3, **settings) for _ in range(2))
    actions = np.random.default_rng(0).integers(2 if name == "DeepSea" else 4, size=50)
    envs.reset(), play(envs, actions[:19])
    archive.write(tmp_path / "state", envs.state_dict())
    twin.reset(), twin.load_state_dict(archive.read(tmp_path / "state"))
    ours, theirs = ([step.to_dict() for step in play(one, actions[19:])] for one in (envs, twin))
    np.testing.assert_equal(ours, theirs)
    assert any(step["last"].any() for step in ours)


@pytest.mark.parametrize(
    ("name", "layout", "size"),
    [("MetaFrozenLake", "holes", 3), ("DarkKeyToDoor", "layout", 2), ("InstructionMaze", "walls", 7)],
)
def test_layouts_recur_within_a_split_and_never_across(name, layout, size):
    seen = []
    for split in ("train", "validation", "test"):
        envs, task = make(name, 100, split=split, kwargs={"size": size})
        envs.reset()
        seen.append({row.tobytes() for row in getattr(task, layout)})
    assert all(1 < len(layouts) < 100 for layouts in seen)
    assert len(set().union(*seen)) == sum(map(len, seen))


@pytest.mark.parametrize(("name", "walk"), [("TMaze", [RIGHT] * 6), ("ActiveTMaze", [LEFT] + [RIGHT] * 7)])
def test_the_t_maze_pays_exactly_one_for_the_cued_turn(name, walk):
    envs, _ = make(name, 64, kwargs={"corridor": 6})
    steps = [envs.reset(), *play(envs, walk)]
    seen = np.array([step.obs["obs"] for step in steps])
    cue_at = walk.count(LEFT)
    cue = seen[cue_at, :, 1]
    assert set(cue) == {-1, 1}
    assert not np.delete(seen, cue_at, axis=0)[:-1].any()
    assert (seen[-1] == [1, 0]).all()
    is_obeyed = np.arange(64) % 2 == 0
    steps.append(envs.step(np.where((cue > 0) == is_obeyed, UP, DOWN)))
    assert sum(step.reward for step in steps).tolist() == is_obeyed.tolist()
    assert steps[-1].terminal.all()
    assert sum(step.reward for step in play(envs, [UP] * (len(walk) + 1))) == pytest.approx(-(len(walk) - cue_at) / 6)


def test_a_lake_trial_is_k_attempts_on_one_solvable_map():
    envs, task = make("MetaFrozenLake", 16, **LAKE)
    collector = Collector(envs, RandomPolicy(envs.spec.action), np.random.default_rng(0))
    done, trials = np.zeros(16), 0
    for _ in range(100):
        holes = task.holes.copy()
        _, _, step, episodes = collector.move()
        over = step.info["attempt_over"]
        done += over
        assert np.array_equal(step.terminal, done == 5)
        assert np.array_equal(holes[~step.last], task.holes[~step.last])
        assert all(len(episode["attempts"]) == 5 for episode in episodes)
        done[step.last], trials = 0, trials + len(episodes)
        assert np.allclose(step.obs["obs"][:, 2:], np.column_stack([over, done / 5]))
        assert not step.obs["obs"][over, :2].any()
    assert trials > 30
    assert all(grids.is_connected(holes, (0, 0), (3, 3)) for holes in task.holes)
    assert not grids.is_connected(np.eye(4, dtype=bool)[::-1], (0, 0), (3, 3))


@pytest.mark.parametrize(
    ("recover", "rewards", "ends"), [(False, [0] * 7 + [1], [0, 7]), (True, [-0.1] + [0] * 6 + [1], [7])]
)
def test_a_hole_ends_the_attempt_unless_the_agent_recovers(recover, rewards, ends):
    envs, task = make("MetaFrozenLake", kwargs={"size": 4, "recover": recover})
    envs.reset()
    task.holes[:], task.holes[0, 1, 0] = False, True
    steps = play(envs, [1, 0, 3, 3, 3, 1, 1, 1])
    assert [step.reward[0] for step in steps] == pytest.approx(rewards)
    assert np.flatnonzero([step.info["attempt_over"] for step in steps]).tolist() == ends


def test_the_hard_and_slippery_lakes_have_their_chances():
    envs, task = make("MetaFrozenLake", 600, kwargs={"hard": True, "slip_chance": 0.25})
    envs.reset()
    task.holes[:] = False
    (step,) = play(envs, [1])
    moved = task.place.any(axis=1)
    assert task.limit == 66
    assert np.array_equal(task.place[moved, 1] == 1, task.is_swapped[moved])
    shares = moved.mean(), task.is_swapped.mean(), task.broken[moved, 0, 0].mean()
    assert shares == pytest.approx((0.75, 0.5, 0.33), abs=0.06)
    assert 0.1 < (np.rint(step.obs["obs"][:, :2] * 5) != task.place).any(axis=1).mean() < 0.25


def test_the_door_pays_only_after_the_key_and_an_idle_step_follows():
    envs, task = make("DarkKeyToDoor", trial={"steps": 8})
    envs.reset()
    task.layout[0], task.place[0] = [(0, 0), (1, 0), (2, 0)], (0, 0)
    steps = play(envs, [3, 3, 4, 1, 3, 3, 3, 4])
    assert [step.reward[0] for step in steps] == [0, 1, 0, 1, 0, 0, 1, 0]
    assert [step.info["attempt"][0] for step in steps] == [0] * 5 + [1] * 3
    assert np.allclose([step.obs["obs"][0] for step in steps[3:5]], [[1 / 8, 0, 1, 4 / 50], [0, 0, 0, 0]])
    assert [step.terminal[0] for step in steps] == [False] * 7 + [True]


def test_a_player_with_memory_gets_the_best_returns_of_the_mix():
    envs, _ = make("MemoryMix", 900, reward_scales={"bandit": 100, "echo": 0.1})
    step = envs.reset()
    is_bandit, guess = ~step.obs["obs"].any(axis=1), step.obs["obs"].argmax(axis=1)
    raw, paid = np.zeros((2, 900))
    for _ in range(8):
        shown, step = step.obs["obs"], envs.step(guess)
        guess = np.where(shown.any(axis=1), shown.argmax(axis=1), guess + (is_bandit & (step.reward == 0)))
        raw, paid = raw + step.info["raw_reward"], paid + step.reward
    for name, scale in {"bandit": 100, "echo": 0.1, "recall": 1}.items():
        played = step.info[f"task/{name}"]
        assert raw[played].mean() == pytest.approx(mix.BEST[name], abs=0.2 if name == "bandit" else 0)
        assert np.allclose(paid[played], scale * raw[played])


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("MetaFrozenLak", {}, "Did you mean 'MetaFrozenLake'"),
        ("TMaze", {"kwargs": {"coridor": 3}}, "Did you mean 'corridor'"),
        ("InstructionMaze", {"kwargs": {"size": 8}}, "must be odd"),
        ("MemoryMix", {"reward_scales": {"eco": 2}}, "Did you mean 'echo'"),
        ("MemoryMix", {"reward_scales": {"echo": "much"}}, "a number above 0"),
        ("CartPole-v1", {"reward_scales": {"pole": 2}}, "no task of CartPole"),
        ("TMaze", {"trial": 0}, "needs an end"),
        ("TwoShotProcgen", {"kwargs": {"games": "coinrum"}}, "Did you mean 'coinrun'"),
        ("CoinrunEasy-v0", {"kwargs": {"num_levels": 0}}, "would mix the splits"),
        ("CoinrunEasy-v0", {"trial": 2}, "TwoShotProcgen"),
        ("CartPole-v1", {"trial": 2, "backend": "envpool"}, "cannot repeat a task"),
    ],
)
def test_bad_settings_are_refused(name, settings, message):
    with pytest.raises(outrider.InputError, match=message):
        outrider.make_envs(name, 1, **settings)
