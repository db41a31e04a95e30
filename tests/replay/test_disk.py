from collections import Counter

import numpy as np
import pytest

import outrider
from outrider.collection.collector import Collector, RandomPolicy
from outrider.core import archive
from outrider.core.errors import DamagedFile
from outrider.replay.disk import DiskReplay, DiskSettings
from outrider.replay.shards import Shard, pack
from outrider.replay.trajectories import Trajectory, TrajectorySplitter
from outrider.runtime.checkpoints import Checkpoints
from tests import worlds
from tests.support import world


def named(name, length):
    """Its observations are (name, step), and each reward is its step."""
    obs = np.stack([np.full(length + 1, name), np.arange(length + 1)], axis=1)
    return Trajectory({"obs": obs}, {"action": np.zeros(length, int), "reward": np.arange(length, dtype=np.float32)})


def names(replay, count=400):
    return Counter(int(window.obs["obs"][0, 0]) for window in replay.sample(count, np.random.default_rng(0)))


def protected(folder, *trajectories):
    archive.write(folder / "shown.safetensors", pack(trajectories))
    return [Shard(folder / "shown.safetensors", pack(trajectories))]


@pytest.mark.parametrize(("length", "jitter"), [(1, 0), (2, 1), (9, 0)])
def test_pieces_share_one_observation_and_lose_no_transition(length, jitter):
    envs, rng = outrider.make_envs(world("Counter"), 3), np.random.default_rng(0)
    collector, cutter = Collector(envs, RandomPolicy(envs.spec.action), rng), TrajectorySplitter(3, length, jitter, rng)
    episodes, ended = {}, 0
    for steps in (1, 7, 2, 30):
        rollout = collector.collect(steps)
        ended += rollout.last.sum()
        for piece in cutter.add(
            rollout.obs, {"reward": rollout.reward}, rollout.last, rollout.terminal, rollout.final_obs
        ):
            episodes.setdefault(int(piece.obs["obs"][0, 0]), []).append(piece)
    whole = {name: pieces for name, pieces in episodes.items() if pieces[-1].last}
    assert len(whole) == ended > 20
    for name, pieces in whole.items():
        for piece in pieces:
            assert len(piece) <= length + jitter
            assert piece.obs["obs"].tolist() == [[name, piece.start + t] for t in range(len(piece) + 1)]
        rewards = np.concatenate([piece.steps["reward"] for piece in pieces])
        assert rewards.tolist() == list(range(1, worlds.Counter.length(name) + 1))
        assert [piece.terminal for piece in pieces] == [False] * (len(pieces) - 1) + [worlds.Counter.terminates(name)]


@pytest.mark.parametrize("memory", [0, 1])
def test_every_step_is_drawn_equally_often_from_disk_and_from_memory(tmp_path, memory):
    replay, lengths = DiskReplay(tmp_path, DiskSettings(memory_gigabytes=memory), window=4), [2, 4, 11]
    replay.add(pack([named(0, 2), named(1, 4)]))
    replay.add(pack([named(2, 11)]))
    seen = Counter()
    for window in replay.sample(4_400, np.random.default_rng(0)):
        (name, begin), end = window.obs["obs"][0].tolist(), int(window.obs["obs"][-1, 1])
        assert window.steps["reward"].tolist() == list(range(begin, end))
        assert (window.start, window.terminal, len(window) <= 4) == (begin, end == lengths[name], True)
        seen.update((name, step) for step in range(begin, end))
    assert len(seen) == 17
    assert all(700 < count < 900 for count in seen.values())


def test_without_overhang_windows_are_full(tmp_path):
    replay = DiskReplay(tmp_path, DiskSettings(overhang="none"), window=4)
    replay.add(pack([named(0, 7)]))
    windows = replay.sample(100, np.random.default_rng(0))
    assert {(window.start, len(window)) for window in windows} == {(0, 4), (1, 4), (2, 4), (3, 4)}


def test_the_oldest_go_first_the_protected_never_and_files_when_no_checkpoint_needs_them(tmp_path):
    shown = protected(tmp_path, named(99, 100))
    settings = DiskSettings(gigabytes=3.5e-9 * shown[0].size, memory_gigabytes=0)
    replay, checkpoints = DiskReplay(tmp_path / "chunks", settings, 100, shown), Checkpoints(tmp_path)
    for name in range(8):
        replay.add(pack([named(name, 100)]))
        checkpoints.save(name, name, replay.state_dict(), kept=2)
    assert set(names(replay)) == {5, 6, 7, 99}
    assert replay.size <= settings.gigabytes * 1e9
    assert len(list((tmp_path / "chunks").iterdir())) == 4

    newest = sorted((tmp_path / "chunks").iterdir())[-1]
    newest.write_bytes(newest.read_bytes()[:-9])
    with pytest.raises(DamagedFile, match="can no longer be read"):
        names(replay)
    replay.load_state_dict(checkpoints.load(print))
    assert set(names(replay)) == {4, 5, 6, 99}


def test_demonstrations_can_be_given_a_share(tmp_path):
    replay = DiskReplay(tmp_path, DiskSettings(demonstration_share=0.5), 4, protected(tmp_path, named(99, 3)))
    assert set(names(replay)) == {99}
    replay.add(pack([named(name, 3) for name in range(50)]))
    assert 160 < names(replay)[99] < 240
