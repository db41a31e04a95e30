"""Reading and writing the data of BOReL's own code, and of PEARL's."""

import bz2
import gzip
import hashlib
import json
import lzma
import pickle
import shutil
import types
import zlib
from collections import OrderedDict
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import torch

import outrider
from outrider import datasets
from outrider.cli.main import main
from outrider.core import ram
from outrider.core.errors import InputError
from outrider.data.dataset import Dataset
from outrider.data.formats.inert_pickle import plain, read_pickle
from outrider.methods.borel.trial_logs import TrialLogs

GRID = "borel/batch_data/GridNavi-v2/data"


def digests(folder):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*") if path.is_file()}


def writable_copy(folder):
    copy = Path(shutil.copytree(folder, "copy", copy_function=shutil.copyfile))
    for inner in (copy, *copy.iterdir()):
        inner.chmod(0o755)
    return copy


class Trap:
    def __reduce__(self):
        return Path("sprung").touch, ()


@pytest.mark.parametrize("number", range(4))
def test_the_originals_datasets_load_and_stay_unchanged(reference_data, number, capfd):
    expected = json.loads((reference_data / "borel/expected.json").read_text())["datasets"][number]
    source = reference_data / "borel" / expected["path"]
    before = digests(source)
    assert main(["data", "info", str(source), "--json"]) == 0
    info, trials = json.loads(capfd.readouterr().out), sum(task["num_trajectories"] for task in expected["tasks"])
    assert (info["tasks"], info["trajectories"]) == (expected["task_count"], trials)
    assert info["steps"] == trials * expected["trajectory_len"]
    assert info["reward_sum"] == pytest.approx(expected["reward_sum"], abs=1e-3)

    assert main(["data", "import", str(source), "ours"]) == 0
    dataset = Dataset("ours")
    everything = TrialLogs.read(dataset)
    for task in expected["tasks"]:
        logs, probe = everything[everything.task == dataset.tasks.index(task["goal"])], task["probe"]
        np.testing.assert_allclose(logs.reward.sum(1), task["trajectory_returns"], atol=1e-3)
        assert logs.terminal.sum() == task["terminal_sum"]
        trial, t = probe["trajectory"], probe["t"]
        np.testing.assert_allclose(logs.obs[trial, t : t + 2], [probe["obs"], probe["next_obs"]], atol=1e-5)
        action = logs.action[trial, t]
        np.testing.assert_allclose(action if action.ndim else np.eye(5)[action], probe["actions"], atol=1e-5)
    assert digests(source) == before


def test_flat_to_time_first_to_flat_is_the_identity(reference_data):
    datasets.import_data(reference_data / GRID, "first")
    assert main(["data", "export", "first", "cubes", "--format", "borel-3d"]) == 0
    assert np.load("cubes/goal_2.0_4.0/obs.npy").shape == (60, 5, 3)
    datasets.import_data("cubes", "second")
    datasets.export_borel("second", "flat")
    (ours,) = Path("flat").glob("seed_*_goal_2.0_4.0")
    for path in (reference_data / GRID / "seed_10_goal_2_4").glob("*.npy"):
        np.testing.assert_allclose(np.load(ours / path.name), np.load(path), atol=1e-7, strict=True)


def test_sizes_may_differ_but_a_broken_trial_is_named(reference_data):
    folder = writable_copy(reference_data / GRID)

    def cut(rows):
        for path in (folder / "seed_12_goal_4_3").glob("*.npy"):
            np.save(path, np.load(path)[:rows])

    cut(120)
    assert datasets.info(folder)["trajectories"] == 17
    result = outrider.train("borel", preset="smoke", dataset=folder, out="run", steps=100, pictures=0, quiet=True)
    assert result["env_steps"] == 0 and not Path("run/stages/collect").exists()
    cut(100)
    with pytest.raises(InputError, match="seed_12_goal_4_3 has 100 rows"):
        datasets.info(folder)


def test_a_trained_vae_is_imported_and_used(reference_data):
    Path("theirs/models").mkdir(parents=True)
    Path("theirs/online_config.json").write_text('{"env_name": "GridNavi-v2"}')
    with np.load(reference_data / "borel/vae_golden.npz") as file:
        for part in ("encoder", "reward_decoder"):
            prefix = f"grid/{part}."
            state = {name.removeprefix(prefix): torch.tensor(file[name]) for name in file if name.startswith(prefix)}
            torch.save(state, f"theirs/models/{part}100.pt")
            torch.save({name: 0 * tensor for name, tensor in state.items()}, f"theirs/models/{part}20.pt")
        weight = file["grid/encoder.fc_mu.weight"]
    assert datasets.import_data("theirs", "vae")["epoch"] == 100
    settings = {"dataset": reference_data / f"{GRID}_bamdp", "pretrained": "vae", "steps": 100, "pictures": 0}
    outrider.train("borel", preset="smoke", out="run", quiet=True, **settings)
    assert np.array_equal(outrider.load("run").policy.encoder.mean.weight.detach(), weight)
    torch.save({"weight": Trap()}, "theirs/models/encoder101.pt")
    with pytest.raises(InputError, match="more than weights"):
        datasets.info("theirs")
    assert not Path("sprung").exists()
    for tensor in (torch.tensor(1.0), torch.full((2,), torch.nan), torch.zeros(1).expand(10**6, 10**6)):
        torch.save({"fc_mu.bias": tensor}, "theirs/models/encoder101.pt")
        with pytest.raises(InputError, match=r"encoder101\.pt is damaged.*finite numbers"):
            datasets.info("theirs")


@pytest.mark.parametrize("protocol", [0, 2, 4, 5])
def test_a_pickle_is_read_without_running_it(protocol):
    array = np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3))
    content = {"trap": Trap(), "inner": types.SimpleNamespace(a=array, b=np.float64(1.5)), "map": OrderedDict(c=2)}
    Path("file").write_bytes(zlib.compress(pickle.dumps(content, protocol)))
    read = read_pickle(Path("file"))
    assert np.array_equal(plain(plain(read["inner"])["a"]), array) and plain(plain(read["inner"])["b"]) == 1.5
    assert plain(read["map"]) == {"c": 2} and not Path("sprung").exists()
    Path("file").write_bytes(pickle.dumps(content, protocol)[:-30])
    with pytest.raises(InputError, match="damaged"):
        read_pickle(Path("file"))


def test_a_pearl_snapshot_is_cut_into_trials():
    class Buffer:  # local, so that cloudpickle writes the class and its code into the file
        def __init__(self, task):
            rows = np.arange(30.0)[:, None] * (np.arange(30) < 23)[:, None]
            self._observations, self._next_obs, self._actions = rows, rows + 1, rows / 100
            self._rewards, self._terminals = np.full((30, 1), task + 1.0), (rows == 5).astype(np.uint8)
            self._size = self._top = 23
            self.trap = Trap()

    buffers = types.SimpleNamespace(task_buffers={np.int64(task): Buffer(task) for task in (0, 2)})
    Path("extra_snapshot_itr9.cpkl").write_bytes(b"an older one")
    Path("extra_snapshot_itr10.cpkl").write_bytes(cloudpickle.dumps({"algorithm": {"replay_buffer": buffers}}))
    Path("tasks.pkl").write_bytes(pickle.dumps({"tasks": [{"velocity": np.float64(v)} for v in (0.5, 1, 1.5)]}))
    assert main(["data", "import", ".", "ours", "--attempts", "2", "--attempt-steps", "4"]) == 0
    logs = TrialLogs.read(Dataset("ours"))
    # Rows 4 and 5 are a short episode, and row 22 the start of one.
    assert logs.obs[0].T.tolist() == [[0, 1, 2, 3, 4, 7, 8, 9, 10], [0, 0, 0, 0, 1, 0, 0, 0, 1]]
    assert Dataset("ours").tasks == [[0.5], [1.5]] and logs.reward.sum(1).tolist() == [8, 8, 24, 24]
    assert datasets.info(".", attempts=1, attempt_steps=4, rows="6:14")["steps"] == 16
    assert not Path("sprung").exists()
    with pytest.raises(InputError, match="3 episodes of 200 steps"):
        datasets.info(".")


def test_pearls_buffers_of_one_task_each_are_read():
    Path("tasks.pkl").write_bytes(pickle.dumps([{"goal": np.array([1.0, task])} for task in range(2)]))
    for task in range(2):
        obs = np.tile(np.arange(5.0)[:, None, None], (1, 3, 2))
        arrays = {"obs": obs[:-1], "next_obs": obs[1:], "actions": obs[1:] / 9, "rewards": obs[1:, :, :1]}
        np.save(f"borel_buffer_task_{task}.npy", arrays | {"terminals": np.zeros((4, 3, 1))})
    info = datasets.info(".")
    assert [info[key] for key in ("tasks", "trajectories", "steps", "reward_sum")] == [2, 6, 24, 60]


@pytest.mark.parametrize("module", [zlib, gzip, bz2, lzma])
def test_a_compressed_pickle_is_unpacked_only_as_far_as_memory_allows(module, monkeypatch):
    Path("file").write_bytes(packed := module.compress(pickle.dumps(np.zeros(10_000))))
    assert plain(read_pickle(Path("file"))).shape == (10_000,)
    Path("cut").write_bytes(packed[:-2])
    with pytest.raises(InputError, match="cut short"):
        read_pickle(Path("cut"))
    monkeypatch.setattr(ram, "available_bytes", lambda: 100_000)
    with pytest.raises(InputError, match="free memory"):
        read_pickle(Path("file"))


@pytest.mark.parametrize(
    "key", [pickle.TUPLE1 * 200_000, (pickle.DUP + pickle.TUPLE2) * 200], ids=["deep", "with shared parts"]
)
def test_a_key_of_nested_tuples_neither_crashes_nor_hangs(key):
    Path("file").write_bytes(pickle.EMPTY_DICT + pickle.NONE + key + pickle.NONE + pickle.SETITEM + pickle.STOP)
    assert len(repr(read_pickle(Path("file")))) < 200


def test_a_claimed_length_is_not_allocated():
    Path("file").write_bytes(pickle.BYTEARRAY8 + (1 << 50).to_bytes(8, "little") + pickle.STOP)
    with pytest.raises(InputError, match="EOFError"):
        read_pickle(Path("file"))


def doubled(times):
    """A list of 2 ** times numbers, whose pickle is tiny."""
    return [doubled(times - 1)] * 2 if times else 1.0


@pytest.mark.parametrize(
    ("change", "goal", "message"),
    [
        ({"_size": 10**12}, 1, "claims 1000000000000 rows"),
        ({"_size": -1}, 1, "claims -1 rows"),
        ({"_top": np.inf}, 1, "no buffers of tasks"),
        ({"_rewards": doubled(60)}, 1, "list instead"),
        ({"_rewards": np.full((4, 1), 1e300)}, 1, "rewards holds something other than finite"),
        ({"_actions": np.zeros((4, 0))}, 1, "actions has the shape"),
        ({}, np.nan, "must be finite"),
        ({}, [], "must be finite"),
        ({}, doubled(60), "no list of tasks"),
    ],
    ids=range(9),
)
def test_a_misshapen_snapshot_is_refused(change, goal, message):
    buffer = dict.fromkeys(["_observations", "_actions", "_rewards", "_next_obs", "_terminals"], np.zeros((4, 1)))
    buffers = {"task_buffers": {0: buffer | {"_size": 4, "_top": 0} | change}}
    Path("BUFFERS.PKL").write_bytes(pickle.dumps({"replay_buffer": buffers}))
    Path("tasks.pkl").write_bytes(pickle.dumps([{"goal": goal}]))
    with pytest.raises(InputError, match=message):
        datasets.import_data("BUFFERS.PKL", "ours", attempts=2, attempt_steps=2)
    assert not Path("ours").exists()


@pytest.mark.parametrize(
    ("name", "steps", "message"),
    [
        *(("goal_1_2", steps, "which is no count") for steps in ("2", -2, 1.5, [2], 10**30)),
        ("goal_nan_2", 2, "must be finite"),
        ("goal_1", 2, "other sizes"),
    ],
)
def test_a_folders_odd_name_or_settings_are_refused(name, steps, message):
    for folder in (Path("data/goal_0_0"), Path("data", name)):
        folder.mkdir(parents=True)
        (folder / "online_config.json").write_text(json.dumps({"max_rollouts_per_task": 2, "max_episode_steps": steps}))
        for part in ("obs", "actions", "rewards", "next_obs", "terminals"):
            np.save(folder / f"{part}.npy", np.zeros((4, 1)))
    with pytest.raises(InputError, match=message):
        datasets.info("data")
