"""A replay as d3rlpy dumps it: arrays for each episode."""

import h5py
import numpy as np
import pytest

from outrider import datasets
from outrider.data.dataset import Dataset


@pytest.mark.parametrize("parts", [[""], ["_0", "_1"]])
def test_episodes_come_in_the_order_of_their_numbers_with_their_ends(parts):
    with h5py.File("replay.h5", "w") as file:
        file.update(num_episodes=12, version="2.1", columns=["observations", "actions", "rewards", "terminated"])
        for episode in range(12):
            file.update({f"observations_{episode}{part}": np.full((3, 2), episode, np.float32) for part in parts})
            file[f"actions_{episode}"] = np.array([[0], [1], [2]], np.int32)
            file[f"rewards_{episode}"] = np.full((3, 1), episode, np.float32)
            file[f"terminated_{episode}"] = episode % 2 == 0
    info = datasets.import_data("replay.h5", "data")
    columns = Dataset("data").columns
    assert (
        info["episodes"] == 12 and len(info["columns"]["obs"]) == len(parts) and info["actions"].startswith("discrete")
    )
    assert columns["reward"].tolist() == np.repeat(range(12), [3, 2] * 6).tolist()  # as d3rlpy, it drops a cut-off step
    assert columns["reward"][columns["terminal"]].tolist() == [0, 2, 4, 6, 8, 10]
