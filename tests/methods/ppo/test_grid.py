import numpy as np
import pytest

from outrider.methods.ppo import grid


def test_one_visit_lowers_the_chance_of_the_action_taken():
    tables = grid.Tables.blank()
    grid.learn(tables, grid.VARIANTS["AB"], np.array([[5, 5, 0, 4, 5]]))
    assert tables.policy[5, 5] == pytest.approx([0.1682, 0.2773, 0.2773, 0.2773], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "prefix", "covered"), [("RND", "rnd", 376), ("AB", "ab", 277), ("AB-RND", "ab_rnd", 321)]
)
def test_the_originals_trace_is_reproduced(reference_data, name, prefix, covered):
    trace = np.load(reference_data / "rnd-action-balance" / "grid_trace.npz")
    tables = grid.replay(grid.VARIANTS[name], trace[f"{prefix}_actions"])
    for table in ("policy", "counts", "value"):
        assert np.abs(getattr(tables, table) - trace[f"{prefix}_{table}"]).max() < 1e-12
    assert tables.counts.any(-1).sum() == covered


def test_the_bonuses_explore_better_than_their_controls():
    rng = np.random.default_rng(0)

    def coverage(name, steps, runs):
        return np.mean([grid.find_unknown_states(grid.VARIANTS[name], steps, rng)[0][-1] for _ in range(runs)])

    def steps(name):
        return np.mean([grid.steps_to_goal(grid.VARIANTS[name], goal, rng) for goal in grid.GOALS * 100])

    assert coverage("AB-RND", 20_000, 30) > coverage("random", 20_000, 30) + 0.015
    assert coverage("AB", 2_000, 100) > coverage("RND", 2_000, 100) + 0.008
    assert steps("AB-RND") < 0.9 * steps("random")
