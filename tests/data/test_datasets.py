import json
import os
import random
import shutil
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

import outrider
from outrider import datasets
from outrider.cli.main import main
from outrider.core.spec import ActionSpec, ObsSpec, Spec
from outrider.data.dataset import Dataset, file_name
from outrider.data.dataset_writer import Trial, new_dataset
from outrider.replay.batches import n_step_batch
from tests.replay.test_ring import PaintedCounter
from tests.support import BRIEF, rows, world
from tests.worlds import ACTION_SPACES, OBSERVATION_SPACES, AnySpace, Counter

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
SMOKE = {"preset": "smoke", "quiet": True, "steps": 100}


@pytest.fixture(autouse=True)
def _own_minari_root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


@pytest.fixture
def cartpole():
    datasets.record("random", "data", env="CartPole-v1", episodes=5)
    return Path("data")


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_recording_holds_whole_episodes_with_their_final_observations_and_stacks():
    info = datasets.record("random", "data", env=PaintedCounter, episodes=21, **{"env.frames": 3, "eval.count": 4})
    dataset = Dataset("data")
    batch = n_step_batch(dataset, np.arange(dataset.size), 0.5)
    (name, t), [reached] = batch.obs["count"].astype(int).T, batch.n_step_targets
    assert info["episodes"] == len(set(name)) == 21 and info["steps"] == Counter.length(np.unique(name)).sum()
    assert np.array_equal(reached.obs["count"].T, [name, t + 1]) and np.array_equal(reached.reward, t + 1)
    assert np.array_equal(reached.discount == 0, (t + 1 == Counter.length(name)) & Counter.terminates(name))
    assert np.array_equal(reached.obs["picture"][..., :4], batch.obs["picture"][..., 2:])
    assert dataset.obs["picture"].shape[1:] == (2, 2, 2) and not batch.obs["picture"][t == 0, ..., :4].any()


@pytest.mark.parametrize("method", ["ppo", "dqn"])
def test_a_run_records_every_step_however_often_it_is_resumed(method):
    settings = SMOKE | {"record": True, "env": "CartPole-v1", "steps": 2000, "eval.every": 0, "eval.episodes": 1}
    result = outrider.train(method, out="whole", **settings)
    outrider.train(method, out="extended", **settings | {"steps": 1000})
    outrider.resume("extended", steps=2000, quiet=True)
    assert contents("whole/dataset") == contents("extended/dataset")
    assert datasets.info("whole/dataset")["steps"] == result["env_steps"]
    assert Dataset("whole/dataset").columns["terminal"].sum() == rows("whole")[-1]["episode/count"]


def test_trials_tasks_and_explicit_next_observations_are_kept():
    spec = Spec({"../Obs": ObsSpec("vector", (1,))}, ActionSpec("discrete", (2,)))
    obs, zeros = {"../Obs": np.arange(5.0)[:, None]}, np.zeros(4, int)
    with new_dataset(Path("data"), spec) as writer:
        for task in ([1, 2], "b", [1, 2]):
            ends, jumps = np.array([0, 1, 0, 0]), {"../Obs": np.full((4, 1), 9.0)}
            writer.add(Trial(obs, zeros, np.ones(4), zeros, episode_end=ends, task=task, next_obs=jumps))
        writer.publish()
    dataset, info = Dataset("data"), datasets.info("data")
    assert [info[name] for name in ("steps", "episodes", "trajectories", "tasks", "reward_sum")] == [12, 6, 3, 2, 12]
    assert [dataset.tasks[task] for task in dataset.task] == [[1, 2], "b", [1, 2]]
    assert (dataset.next_observations(np.arange(12))["../Obs"] == 9).all() and "/" not in file_name("../Obs")


def test_recorded_trials_mark_their_attempts():
    info = datasets.record("random", "data", env=world("Counter"), episodes=4, **{"env.trial.attempts": 3})
    assert (info["trajectories"], info["episodes"]) == (4, 12)
    datasets.export_minari("data", "there")
    assert datasets.import_minari("there", "back")["episodes"] == 12


def edit(change):
    return lambda path: np.save(path, change(np.load(path)), allow_pickle=True)


def put(row, value):
    def change(array):
        array[row] = value
        return array

    return edit(change)


@pytest.mark.parametrize(
    ("name", "damage", "fault"),
    [
        ("obs.obs.npy", lambda path: path.write_bytes(path.read_bytes()[:-9]), "it is truncated"),
        ("reward.npy", lambda path: path.write_bytes(b""), "it is truncated"),
        ("action.npy", Path.unlink, "it is missing"),
        ("obs.obs.npy", edit(lambda array: array[:, :3]), r"its shape is \(\d+, 3\)"),
        ("reward.npy", edit(lambda array: array[1:]), "its shape is"),
        ("action.npy", edit(lambda array: array / 2), "its type is float64"),
        ("reward.npy", edit(lambda array: array.astype(object)), "it is no plain .npy array"),
        ("obs.obs.npy", put(7, np.nan), "row 7 holds NaN"),
        ("reward.npy", put(3, np.inf), "row 3 holds inf"),
        ("action.npy", put(2, 5), "row 2 holds 5, which is outside its range"),
        ("last.npy", put(-1, False), "it must mark the final step"),
        ("dataset.json", lambda path: path.write_text(path.read_text()[:99]), ""),
        ("dataset.json", lambda path: path.write_text('{"format": 1}'), "KeyError"),
    ],
)
def test_a_damaged_dataset_is_refused_with_the_file_and_the_fault(cartpole, name, damage, fault):
    damage(cartpole / name)
    with pytest.raises(outrider.InputError, match=f"data/{name} is damaged: {fault}"):
        outrider.train("dqn", dataset=cartpole, **SMOKE)
    assert not list(Path("runs").iterdir())


def places(node):
    for key in range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ():
        yield node, key
        yield from places(node[key])


def test_a_fuzzed_dataset_trains_or_is_refused_in_words(cartpole, monkeypatch):
    monkeypatch.setattr("outrider.training.offline.UPDATES_PER_ITERATION", 1)
    rng, whole, refused = random.Random(0), contents(cartpole), 0
    strange = [None, -1, 0, 2**70, 0.5, "", "x", [], [[]], [-1], {}, {"id": 3}, True]
    for number in range(int(os.environ.get("FUZZ_CASES", 60))):
        if number % 3:
            node, key = rng.choice(list(places(header := json.loads(whole["dataset.json"]))))
            node[key] = rng.choice(strange)
            name, content = "dataset.json", json.dumps(header).encode()
        else:
            content = bytearray(whole[name := rng.choice(sorted(whole))])
            content[rng.randrange(min(len(content), 300))] = rng.randrange(256)
        (cartpole / name).write_bytes(content)
        try:
            datasets.info(cartpole)
            outrider.train("bc", dataset=cartpole, out=f"run{number}", **SMOKE | BRIEF | {"steps": 1})
        except outrider.OutriderError:
            refused += 1
        (cartpole / name).write_bytes(whole[name])
    assert 0.2 * number < refused < number


def test_reading_never_changes_a_dataset_and_a_changed_one_is_noticed(cartpole):
    before = contents(cartpole), [path.stat().st_mtime_ns for path in cartpole.iterdir()]
    outrider.train("dqn", dataset=cartpole, out="run", **SMOKE | {"env.reward": "sign", "net.normalise": True})
    datasets.export_minari(cartpole, "exported")
    assert before == (contents(cartpole), [path.stat().st_mtime_ns for path in cartpole.iterdir()])
    put(0, 2.0)(cartpole / "reward.npy")
    with pytest.raises(outrider.InputError, match=r"have changed since: the file data \(dataset\)"):
        outrider.resume("run", steps=200)


def test_a_datasets_own_environment_is_used_unless_it_is_code(cartpole, capsys):
    assert outrider.train("bc", dataset=cartpole, **SMOKE)["eval"]["test"]["episodes"] == 8
    with pytest.raises(outrider.InputError, match=r"The dataset takes observations .* but Acrobot-v1 gives"):
        outrider.train("bc", dataset=cartpole, env="Acrobot-v1", **SMOKE)
    Path("trap.py").write_text("open('ran', 'w')")
    header = json.loads((cartpole / "dataset.json").read_text())
    (cartpole / "dataset.json").write_text(json.dumps(header | {"env": {"id": "trap.py:make"}}))
    result = outrider.train("bc", dataset=cartpole, out="unscored", **SMOKE | {"quiet": False})
    assert result["eval"] == {} and "is code" in capsys.readouterr().out and not Path("ran").exists()
    assert outrider.evaluate("unscored", env="CartPole-v1", episodes=2)["eval"]["test"]["episodes"] == 2


def write_with_minari(env, name, /, **options):
    def batched(space, values):
        return gym.vector.utils.concatenate(space, values, gym.vector.utils.create_empty_array(space, len(values)))

    env.action_space.seed(0)
    episodes = []
    for seed in range(3):
        observations, actions, results = [env.reset(seed=seed)[0]], [], []
        while not results or not any(results[-1][1:]):
            actions.append(env.action_space.sample())
            observation, *result, _ = env.step(actions[-1])
            observations.append(observation)
            results.append(result)
        rewards, terminations, truncations = map(np.array, zip(*results, strict=True))
        infos = {"speed": {"x": np.arange(len(observations)) / 3}, "note": ["text"] * len(observations)}
        arrays = batched(env.observation_space, observations), batched(env.action_space, actions)
        episodes.append(EpisodeBuffer(None, None, None, *arrays, rewards + 0.1, terminations, truncations, infos))
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    return minari.create_dataset_from_buffers(name, episodes, jpeg_encoding=False, **spaces, **options)


@pytest.mark.parametrize(
    ("observation", "action"),
    [("box", name) for name in ACTION_SPACES if name != "text"]
    + [(name, "discrete") for name in OBSERVATION_SPACES if name not in ("text", "sequence", "box")],
)
def test_minaris_own_dataset_imports_trains_and_exports_with_equal_arrays(observation, action):
    original = write_with_minari(AnySpace(observation, action), "tests/original-v0")
    assert datasets.import_minari("tests/original-v0", "ours")["left_out"] == ["infos/note"]
    assert outrider.train("bc", dataset="ours", **SMOKE, net={"hidden": 4}, bc={"batch_size": 2})["updates"] == 100
    datasets.export_minari("ours", "tests/again-v0")
    again = minari.load_dataset("tests/again-v0")
    assert (again.observation_space, again.action_space) == (original.observation_space, original.action_space)
    for ours, theirs in zip(again, original, strict=True):
        np.testing.assert_equal(vars(ours), vars(theirs) | {"infos": {"speed": theirs.infos["speed"]}}, strict=True)


def test_the_command_line_takes_minaris_mujoco_data_through_training_and_back(capfd):
    original = write_with_minari(gym.make("Hopper-v5"), "hopper-v0", env="Hopper-v5", author="Tests")
    assert main(["data", "import", "minari/hopper-v0", "ours"]) == 0
    assert main(["train", "sac", "--preset", "smoke", "--env", "", "--dataset", "ours", "--steps", "100"]) == 0
    assert "sac on Hopper-v5" in capfd.readouterr().out
    assert main(["data", "export", "ours", "--out", "exported", "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["steps"] == original.total_steps
    again = minari.MinariDataset("exported/data")
    assert again[2].observations.dtype == np.float64 and np.array_equal(again[2].observations, original[2].observations)
    assert again.env_spec == original.env_spec and again.storage.metadata["author"] == {"Tests"}
    assert main(["data", "export", "ours", "exported"]) == 2 and "already exists" in capfd.readouterr().err


def test_recorded_images_are_exported_losslessly():
    datasets.record(
        "random", "data", env=world("AnySpace"), episodes=1, **{"env.kwargs.observation": "image", "env.frames": 2}
    )
    datasets.export_minari("data", "pictures-v0")
    exported = minari.load_dataset("pictures-v0")[0].observations
    assert np.array_equal(exported[:-1], Dataset("data").observations(np.arange(6))["obs"])


def test_a_bad_minari_dataset_is_refused_and_leaves_nothing():
    write_with_minari(AnySpace(), "good-v0")
    for name in ("cut", "spaceless"):
        shutil.copytree("minari/good-v0", name)
    Path("cut/data/main_data.hdf5").write_bytes(Path("cut/data/main_data.hdf5").read_bytes()[:999])
    Path("spaceless/data/metadata.json").write_text('{"env_spec": "{}"}')
    poisoned = gym.wrappers.TransformReward(AnySpace(), lambda reward: np.nan)
    write_with_minari(poisoned, "nan-v0")
    faults = {
        "cut": "cannot read",
        "spaceless": "does not state its spaces",
        "nan-v0": "holds NaN",
        "no-v0": "no Minari",
    }
    for source, fault in faults.items():
        with pytest.raises(outrider.InputError, match=fault):
            datasets.import_minari(source, "out/ours")
        assert not list(Path().glob("out/*"))


@pytest.mark.parametrize("action", [name for name in ACTION_SPACES if name != "text"])
def test_an_exported_recording_has_the_environments_own_choices_and_their_start(action):
    env = AnySpace("discrete", action)
    kwargs = {"env.kwargs": {"observation": "discrete", "action": action}}
    datasets.record("random", "data", env=world("AnySpace"), episodes=3, **kwargs)
    datasets.export_minari("data", "there-v0")
    exported = minari.load_dataset("there-v0")
    assert (exported.observation_space, exported.action_space) == (env.observation_space, env.action_space)
    assert np.array_equal(exported[0].observations[:-1], Dataset("data").obs["obs"][:6, 0].astype(int) - 2)
    datasets.import_minari("there-v0", "back")
    assert np.array_equal(Dataset("back").columns["action"], Dataset("data").columns["action"])


def test_minaris_choices_may_be_a_column_of_whole_floats():
    spaces = {"observation_space": gym.spaces.Discrete(4), "action_space": gym.spaces.Discrete(3, start=-1)}
    for name, actions in (("whole-v0", [[-1.0], [1.0]]), ("half-v0", [[0.5], [1.0]])):
        episode = EpisodeBuffer(None, None, None, np.arange(3.0), np.array(actions), [1, 1], [False, True], [False] * 2)
        minari.create_dataset_from_buffers(name, [episode], **spaces)
    datasets.import_minari("whole-v0", "data")
    assert Dataset("data").columns["action"].tolist() == [0, 2]
    with pytest.raises(outrider.InputError, match="actions must be whole numbers"):
        datasets.import_minari("half-v0", "other")


def test_minaris_text_is_imported_and_exported_as_tokens():
    episode = EpisodeBuffer(
        None, None, None, ["go", "stop", "go"], np.array([0, 1]), [1, 1], [False, True], [False] * 2
    )
    spaces = {"observation_space": gym.spaces.Text(5), "action_space": gym.spaces.Discrete(2)}
    minari.create_dataset_from_buffers("text-v0", [episode], **spaces)
    datasets.import_minari("text-v0", "data")
    datasets.export_minari("data", "tokens-v0")
    first, second, third = minari.load_dataset("tokens-v0")[0].observations
    assert np.array_equal(first, third) and not np.array_equal(first, second)
