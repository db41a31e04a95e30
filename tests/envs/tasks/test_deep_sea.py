import numpy as np
import pytest

import outrider
from outrider.envs.wrappers.common import innermost


def test_only_the_path_that_always_goes_right_pays_and_it_differs_by_mapping():
    envs = outrider.make_envs("DeepSea", 7, kwargs={"size": 6})
    goes_right = innermost(envs).task.goes_right
    step = envs.reset()
    returns = np.zeros(7)
    for row in range(6):
        cells = step.obs["obs"].argmax(1)
        assert (cells // 6 == row).all() and (step.obs["obs"].sum(1) == 1).all()
        step = envs.step(goes_right.ravel()[cells] ^ (np.arange(7) == row))  # slot n goes left once, in row n
        returns += step.reward
    assert step.terminal.all() and step.info["success"].tolist() == [False] * 6 + [True]
    assert returns == pytest.approx([-0.01 * 5 / 6] * 6 + [0.99])
    other = outrider.make_envs("DeepSea", 1, kwargs={"size": 6, "mapping": 1})
    assert 0.2 < goes_right.mean() < 0.8 and (innermost(other).task.goes_right != goes_right).any()


def test_rnd_finds_the_treasure_and_a_constant_bonus_behind_the_gate_does_not():
    def success(**settings):
        small = {"env.kwargs.size": 12, "steps": 60_000, "ppo.entropy_coef": 0.01}
        small["eval"] = {"every": 0, "episodes": 32}
        return outrider.train("rnd", preset="deepsea", quiet=True, **small | settings)["eval"]["test"]["success_rate"]

    assert success() > 0.5
    assert success(bonus={"kind": "constant", "gate": True}) == 0
